//! Why a call of an op is refused.

use registry_core::{DType, DeviceError};

/// The result of building or compiling a module.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a module can't be built or compiled. The first three hold the op's name, then the problem.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The shapes don't suit the op.
    #[error("{0}: {1}")]
    Shape(String, String),
    /// The dtypes don't suit the op.
    #[error("{0}: {1}")]
    DType(String, String),
    /// An attribute or an input is missing, unknown or out of range.
    #[error("{0}: {1}")]
    Argument(String, String),
    /// The backend doesn't compute with this dtype.
    #[error("the backend has no {0}")]
    MissingDType(DType),
    /// The backend failed, or declined what can't be decomposed.
    #[error(transparent)]
    Backend(#[from] DeviceError),
}
