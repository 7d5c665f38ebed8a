//! `registry-host inspect`.

mod model;
mod weights;

use std::path::PathBuf;

use clap::Args;
use registry_core::loader::Metadata;
use registry_discovery::faults::presentable;
use registry_discovery::plugins::inspect;
use registry_discovery::table::{Cell, Style, Table};
use serde::Serialize;

use super::args::{DeviceArgs, is_model};
use super::failure::FAILED;
use super::output::Output;
use super::{Context, Failure, Outcome};
use crate::Reason;

#[derive(Args)]
#[command(
    after_help = "For a model it exits 1 if the device can't run some nodes, and 2 if the file is damaged. \
    For a plugin it checks the file's headers, metadata and permissions, and exits 1 if the \
    host would refuse it. A missing library or a changed layout shows only when `list` loads it."
)]
pub(super) struct Inspect {
    /// A model (.onnx), a file of tensors (.safetensors, its .index.json, .npz, .npy) or a plugin file
    file: PathBuf,
    #[command(flatten)]
    device: DeviceArgs,
}

#[derive(Serialize)]
struct Inspection {
    path: String,
    #[serde(flatten)]
    metadata: Option<Metadata>,
    loadable: bool,
    reason: Option<Reason>,
}

impl Inspect {
    pub(super) fn run(self, context: &mut Context) -> Outcome {
        if is_model(&self.file) {
            let device = context.registry.open_with(self.device.query(), &self.device.options())?;
            return model::inspect(context, &self.file, &device);
        }
        if weights::is_weights(&self.file) {
            return weights::inspect(context, &self.file);
        }
        let path = self
            .file
            .symlink_metadata()
            .and_then(|_| std::path::absolute(&self.file))
            .map_err(|error| Failure::usage(format!("{}: {error}", self.file.display())))?;
        let (reason, metadata) = match inspect::library(&path) {
            Ok(library) => (library.admit(&path).err(), library.metadata),
            Err(reason) => (Some(reason), None),
        };
        let inspection = Inspection {
            path: path.display().to_string(),
            metadata,
            loadable: reason.is_none(),
            reason: reason.as_ref().map(presentable),
        };
        if context.json {
            context.out.json(&inspection);
        } else {
            inspection.print(&mut context.out);
        }
        if inspection.loadable { Ok(()) } else { Err(Failure::silent(FAILED)) }
    }
}

impl Inspection {
    fn print(&self, out: &mut Output) {
        let mut table = Table::default();
        let mut row = |name, value: Cell| table.row([Cell::new(Style::Dim, name), value]);
        row("file", Cell::from(&self.path));
        if let Some(metadata) = &self.metadata {
            row("kind", Cell::from(&metadata.kind));
            row("version", Cell::from(&metadata.version));
            row("description", Cell::from(&metadata.description));
            row("interface", format!("{} (registry-core {})", metadata.abi, metadata.core).into());
            if let Some(symbol) = &metadata.adopts {
                row("adopts", format!("libraries that export {symbol}").into());
            }
        }
        match &self.reason {
            None => row("loadable", Cell::new(Style::Good, "yes")),
            Some(reason) => {
                row("loadable", Cell::new(Style::Bad, format!("no: {reason}")));
                row("fix", reason.remedy.as_deref().unwrap_or_default().into());
            }
        }
        out.table(&table);
    }
}
