//! Which drivers a question needs.

use registry_core::Driver;

/// Which drivers to probe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// All of them.
    Everything,
    /// Those of one backend, or only those with a label.
    Backend {
        /// The backend.
        kind: String,
        /// The label, as ids spell it.
        label: Option<String>,
    },
}

impl Scope {
    pub(crate) fn kind(kind: &str) -> Self {
        Self::Backend { kind: kind.to_owned(), label: None }
    }

    pub(crate) fn has_kind(&self, wanted: &str) -> bool {
        match self {
            Self::Everything => true,
            Self::Backend { kind, .. } => kind == wanted,
        }
    }

    pub(crate) fn has_driver(&self, kind: &str, driver: &Driver) -> bool {
        match self {
            Self::Backend { label: Some(label), .. } => {
                let its_own = driver.label.as_deref().map(self::label);
                self.has_kind(kind) && its_own.as_ref() == Some(label)
            }
            _ => self.has_kind(kind),
        }
    }
}

/// A driver's label as ids and selectors spell it.
pub(crate) fn label(text: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' };
    text.chars().take(64).map(plain).collect::<String>().to_ascii_lowercase()
}
