//! Recording the ops that a graph's function runs, into a module.

mod labels;
mod trace;
mod variable;

pub(crate) use labels::Labels;
pub(crate) use trace::{Recorded, Trace, is_recording};
pub(crate) use variable::Variable;
