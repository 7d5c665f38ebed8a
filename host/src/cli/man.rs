//! `registry-host man`.

use std::path::PathBuf;
use std::{fs, io, iter};

use clap::{Args, CommandFactory};
use serde_json::json;

use super::{Cli, Context, Failure, Outcome};

#[derive(Args)]
pub(super) struct Man {
    /// Where to put the pages, such as ~/.local/share/man/man1
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Man {
    pub(super) fn run(self, context: &mut Context) -> Outcome {
        let files = self.write().map_err(|error| {
            Failure::failed(format!("can't write to {}: {error}", self.folder.display()))
        })?;
        if context.json {
            context.out.json(&json!({"files": files}));
        } else {
            files.iter().for_each(|file| context.out.line(file));
        }
        Ok(())
    }

    /// Writes a page for the command and one for each subcommand, and gives their paths.
    fn write(&self) -> io::Result<Vec<String>> {
        fs::create_dir_all(&self.folder)?;
        let mut command = Cli::command().disable_help_subcommand(true);
        command.build();
        let source = concat!("registry-host ", env!("CARGO_PKG_VERSION"));
        let write = |command: &clap::Command| {
            let page = clap_mangen::Man::new(command.clone()).source(source);
            Ok(page.generate_to(&self.folder)?.display().to_string())
        };
        iter::once(&command).chain(command.get_subcommands()).map(write).collect()
    }
}
