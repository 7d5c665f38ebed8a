//! `registry-host list`.

use clap::Args;
use registry_discovery::listing::render;

use super::output::Output;
use super::{Context, Outcome};
use crate::Report;

#[derive(Args)]
pub(super) struct List {}

impl List {
    pub(super) fn run(self, context: &mut Context) -> Outcome {
        let report = context.registry.report();
        if context.json {
            context.out.json(&report);
        } else {
            print(&mut context.out, &report);
        }
        Ok(())
    }
}

pub(super) fn print(out: &mut Output, report: &Report) {
    out.raw(&render(report, out.has_colour()));
}
