//! Why a node gave no outputs.

use registry_core::DeviceError;
use registry_runtime::{Device, Error};

pub(crate) type Result<T, E = Stop> = std::result::Result<T, E>;

#[derive(Debug)]
pub(crate) enum Stop {
    /// It can't be recorded, as when it needs the values of data. The host has to drive it.
    Dynamic,
    /// The node is valid, but can't run here.
    Unsupported(String),
    /// The node breaks its operator's rules.
    Invalid(String),
    /// A library op failed.
    Failed(Error),
    /// A node inside it failed, and the error names that node.
    Named(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(crate) fn invalid<T>(problem: impl Into<String>) -> Result<T> {
    Err(Stop::Invalid(problem.into()))
}

pub(crate) fn unsupported<T>(problem: impl Into<String>) -> Result<T> {
    Err(Stop::Unsupported(problem.into()))
}

/// The error for work that `device` can't do.
pub(crate) fn refusal(device: &Device, text: String) -> Error {
    Error::device(device.id(), DeviceError::Unsupported(text))
}

/// The error for a model of which `device` can't run these parts.
pub(crate) fn refusal_of_all(device: &Device, parts: &[String]) -> Error {
    refusal(device, format!("these parts of the model can't run:\n  {}", parts.join("\n  ")))
}

impl Stop {
    /// The library's error for this, which says that it happened at `place`.
    pub fn at(self, place: &str, device: &Device) -> Error {
        let refuse = |problem| refusal(device, format!("{place}: {problem}"));
        match self {
            Self::Dynamic => refuse("it depends on data, so it can't be part of a graph".into()),
            Self::Unsupported(problem) => refuse(problem),
            Self::Invalid(problem) => Error::argument(place, problem),
            Self::Named(error) => error,
            Self::Failed(error) => match error {
                Error::Shape { .. } => Error::shape(place, error.to_string()),
                Error::Argument { .. } => Error::argument(place, error.to_string()),
                Error::DType { .. } => refuse(error.to_string()),
                Error::MissingDType { dtype, .. } => refuse(format!("the device has no {dtype}")),
                Error::Device { error: DeviceError::Unsupported(problem), .. } => refuse(problem),
                other => other,
            },
        }
    }
}
