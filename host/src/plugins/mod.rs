//! Plugin files: where they are, what they say about themselves, and loading one.
//!
//! Only [`load`] runs a file's code.

pub(crate) mod catalog;
pub(crate) mod directories;
pub(crate) mod inspect;
pub(crate) mod load;
pub(crate) mod permissions;

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Where a backend's code is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Origin {
    /// In the application, under this kind.
    Linked(String),
    /// In a plugin file.
    File { path: PathBuf, stamp: inspect::Stamp },
}

impl Origin {
    /// What an entry's `plugin` says.
    pub(crate) fn file(&self) -> Option<String> {
        match self {
            Self::Linked(_) => None,
            Self::File { path, .. } => Some(path.display().to_string()),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Linked(kind) => write!(f, "the linked {kind} backend"),
            Self::File { path, .. } => path.display().fmt(f),
        }
    }
}
