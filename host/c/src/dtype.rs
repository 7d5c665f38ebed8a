//! The numbers that stand for dtypes.

use registry_host::DType;

use crate::error::{Failure, Result};

/// The type of a tensor's elements: an RH_DTYPE_ code. A later release may add codes.
pub type rh_dtype = i32;

/// float.
pub const RH_DTYPE_F32: rh_dtype = 1;
/// IEEE 754 half precision, in a uint16_t.
pub const RH_DTYPE_F16: rh_dtype = 2;
/// The upper half of a float, in a uint16_t.
pub const RH_DTYPE_BF16: rh_dtype = 3;
/// double.
pub const RH_DTYPE_F64: rh_dtype = 4;
/// int32_t.
pub const RH_DTYPE_I32: rh_dtype = 5;
/// int64_t.
pub const RH_DTYPE_I64: rh_dtype = 6;
/// uint32_t.
pub const RH_DTYPE_U32: rh_dtype = 7;
/// uint8_t.
pub const RH_DTYPE_U8: rh_dtype = 8;
/// One byte. Any but 0 is uploaded as 1.
pub const RH_DTYPE_BOOL: rh_dtype = 9;
/// int8_t.
pub const RH_DTYPE_I8: rh_dtype = 10;

/// cbindgen:ignore
const CODES: [(rh_dtype, DType); DType::ALL.len()] = [
    (RH_DTYPE_F32, DType::F32),
    (RH_DTYPE_F16, DType::F16),
    (RH_DTYPE_BF16, DType::BF16),
    (RH_DTYPE_F64, DType::F64),
    (RH_DTYPE_I32, DType::I32),
    (RH_DTYPE_I64, DType::I64),
    (RH_DTYPE_U32, DType::U32),
    (RH_DTYPE_U8, DType::U8),
    (RH_DTYPE_BOOL, DType::Bool),
    (RH_DTYPE_I8, DType::I8),
];

pub(crate) fn from_code(code: rh_dtype) -> Result<DType> {
    let found = CODES.iter().find(|(known, _)| *known == code).map(|(_, dtype)| *dtype);
    found.ok_or_else(|| Failure::argument(format!("`dtype` is {code}, which is no RH_DTYPE_ code")))
}

pub(crate) fn to_code(dtype: DType) -> Result<rh_dtype> {
    let found = CODES.iter().find(|(_, known)| *known == dtype).map(|(code, _)| *code);
    found.ok_or_else(|| Failure::internal(&format!("{dtype} has no code")))
}
