//! `registry-host completions`.

use clap::{Args, CommandFactory};
use clap_complete::Shell;
use serde_json::json;

use super::{Cli, Context, Outcome};

#[derive(Args)]
#[command(after_help = "For example, in ~/.bashrc: eval \"$(registry-host completions bash)\"")]
pub(super) struct Completions {
    /// The shell that will read the script
    shell: Shell,
}

impl Completions {
    pub(super) fn run(self, context: &mut Context) -> Outcome {
        let (mut command, mut script) = (Cli::command(), Vec::new());
        let name = command.get_name().to_owned();
        clap_complete::generate(self.shell, &mut command, name, &mut script);
        // For bash, clap_complete 4.6 spells our hyphen in two ways, and then completes no flags.
        let script =
            String::from_utf8_lossy(&script).replace("registry__subcmd__host", "registry__host");
        if context.json {
            context.out.json(&json!({"shell": self.shell.to_string(), "script": script}));
        } else {
            context.out.raw(&script);
        }
        Ok(())
    }
}
