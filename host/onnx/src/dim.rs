//! The lengths that a model declares.

use std::fmt;

/// The length of one axis of a model's input or output.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(untagged)]
pub enum Dim {
    /// This length.
    Fixed(usize),
    /// A length that may differ between runs, such as `batch`.
    Named(String),
    /// Any length.
    Any,
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(length) => length.fmt(f),
            Self::Named(name) => f.pad(name),
            Self::Any => f.pad("?"),
        }
    }
}
