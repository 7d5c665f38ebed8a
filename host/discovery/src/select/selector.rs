//! The selector language.

use std::fmt;

use registry_core::{BackendEntry, DeviceType};

use crate::identity;
use crate::scope::Scope;

/// One item of a comma-separated selector.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Term {
    /// The best route.
    Auto,
    /// The best GPU.
    Gpu,
    /// Every route.
    All,
    /// A kind, a driver or an entry: `pjrt`, `pjrt.cpu` or `pjrt.cpu:0`.
    Named {
        /// The backend.
        kind: String,
        /// Its driver.
        label: Option<String>,
        /// The device's number.
        index: Option<u32>,
    },
    /// The device with this UUID.
    Uuid(String),
    /// The card at this address.
    Pci(String),
}

const FORMS: &str = "use auto, gpu, a kind (cuda), an id (wgpu:0), a UUID or a PCI address";

impl Term {
    /// Reads one item, or says what is wrong with it.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        match text.as_str() {
            "" => return Err(format!("an item is empty; {FORMS}")),
            "auto" => return Ok(Self::Auto),
            "gpu" => return Ok(Self::Gpu),
            "all" => return Ok(Self::All),
            _ => {}
        }
        identity::uuid(&text)
            .map(Self::Uuid)
            .or_else(|| identity::pci_address(&text).map(Self::Pci))
            .or_else(|| Self::named(&text))
            .ok_or_else(|| FORMS.to_owned())
    }

    fn named(text: &str) -> Option<Self> {
        let word = |word: &str| {
            let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
            (!word.is_empty() && word.chars().all(allowed)).then(|| word.to_owned())
        };
        let (stem, index) = match text.split_once(':') {
            Some((stem, index)) => (stem, Some(word(index)?.parse().ok()?)),
            None => (text, None),
        };
        let (kind, label) = match stem.split_once('.') {
            Some((kind, label)) => (kind, Some(word(label)?)),
            None => (stem, None),
        };
        // These would otherwise pass for backends that are not installed.
        if matches!(kind, "auto" | "gpu" | "all") || kind.len() < 8 && kind.parse::<u32>().is_ok() {
            return None;
        }
        Some(Self::Named { kind: word(kind)?, label, index })
    }

    /// The drivers that could answer it.
    pub fn scope(&self) -> Scope {
        match self {
            Self::Named { kind, label, .. } => {
                Scope::Backend { kind: kind.clone(), label: label.clone() }
            }
            _ => Scope::Everything,
        }
    }

    /// Whether it leaves the choice of hardware to the host.
    pub fn is_open(&self) -> bool {
        matches!(self, Self::Auto | Self::Gpu)
    }

    /// Whether it means `entry`, ready or not.
    pub fn matches(&self, entry: &BackendEntry) -> bool {
        match self {
            Self::All => true,
            Self::Auto => entry.device_type != Some(DeviceType::Software),
            Self::Gpu => is_gpu(entry),
            Self::Named { kind, label: None, index: None } => entry.kind == *kind,
            Self::Named { index: None, .. } => identity::stem(entry) == self.to_string(),
            Self::Named { .. } => entry.id == self.to_string(),
            Self::Uuid(uid) => entry.device_uid.as_ref() == Some(uid),
            Self::Pci(pci) => entry.pci.as_ref() == Some(pci),
        }
    }

    /// Whether `entry` is a backend or driver that listed nothing, and might have had a match.
    pub fn might_be_behind(&self, entry: &BackendEntry) -> bool {
        // An `@` marks one card, or a second file of a kind, and neither speaks for the backend.
        let whole = entry.device_index.is_none() && !entry.id.contains('@');
        let related = match self {
            Self::Named { kind, label, .. } => {
                let stem = identity::stem(entry);
                stem == kind
                    || label.as_ref().is_some_and(|label| stem == format!("{kind}.{label}"))
            }
            _ => true,
        };
        !entry.is_ready() && whole && related
    }
}

pub(super) fn is_gpu(entry: &BackendEntry) -> bool {
    use DeviceType::{DiscreteGpu, IntegratedGpu, VirtualGpu};
    matches!(entry.device_type, Some(DiscreteGpu | IntegratedGpu | VirtualGpu))
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Gpu => f.write_str("gpu"),
            Self::All => f.write_str("all"),
            Self::Uuid(text) | Self::Pci(text) => f.write_str(text),
            Self::Named { kind, label, index } => {
                f.write_str(kind)?;
                label.iter().try_for_each(|label| write!(f, ".{label}"))?;
                index.iter().try_for_each(|index| write!(f, ":{index}"))
            }
        }
    }
}
