//! `registry-host schema`.

use clap::Args;
use schemars::generate::SchemaSettings;

use super::{Context, Outcome};
use crate::Report;

#[derive(Args)]
pub(super) struct Schema {}

impl Schema {
    pub(super) fn run(self, context: &mut Context) -> Outcome {
        let generator = SchemaSettings::draft2020_12().for_serialize().into_generator();
        context.out.json(&generator.into_root_schema_for::<Report>());
        Ok(())
    }
}
