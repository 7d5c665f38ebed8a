//! Text, lists and named values, to and from C.

use std::ffi::c_char;

use pjrt_sys as sys;
use registry_core::json::{Map, Value};

/// The value of an option of a client.
#[derive(Clone, Debug, PartialEq)]
pub enum Setting {
    Bool(bool),
    Int(i64),
    Ints(Vec<i64>),
    Float(f32),
    Text(String),
}

impl Setting {
    /// A C value that points into `name` and `self`.
    pub(super) fn named(&self, name: &str) -> sys::PJRT_NamedValue {
        // These sit in an array, so unlike argument structs they can't be padded.
        let mut named = sys::PJRT_NamedValue::new();
        (named.name, named.name_size) = (name.as_ptr().cast(), name.len());
        let value = &mut named.__bindgen_anon_1;
        (named.type_, named.value_size) = match self {
            Self::Bool(flag) => {
                value.bool_value = *flag;
                (sys::PJRT_NamedValue_Type_PJRT_NamedValue_kBool, 1)
            }
            Self::Int(number) => {
                value.int64_value = *number;
                (sys::PJRT_NamedValue_Type_PJRT_NamedValue_kInt64, 1)
            }
            Self::Ints(numbers) => {
                value.int64_array_value = numbers.as_ptr();
                (sys::PJRT_NamedValue_Type_PJRT_NamedValue_kInt64List, numbers.len())
            }
            Self::Float(number) => {
                value.float_value = *number;
                (sys::PJRT_NamedValue_Type_PJRT_NamedValue_kFloat, 1)
            }
            Self::Text(text) => {
                value.string_value = text.as_ptr().cast();
                (sys::PJRT_NamedValue_Type_PJRT_NamedValue_kString, text.len())
            }
        };
        named
    }
}

/// # Safety
///
/// `start` is null, or begins `len` items that outlive the slice.
pub(super) unsafe fn list<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}

/// # Safety
///
/// As for [`list`].
pub(super) unsafe fn text(start: *const c_char, len: usize) -> String {
    // SAFETY: the caller's promise.
    String::from_utf8_lossy(unsafe { list(start.cast(), len) }).into_owned()
}

/// # Safety
///
/// As for [`list`], and each value holds what its type says.
pub(super) unsafe fn attributes(
    start: *const sys::PJRT_NamedValue,
    len: usize,
) -> Map<String, Value> {
    let read = |named: &sys::PJRT_NamedValue| {
        let (value, size) = (named.__bindgen_anon_1, named.value_size);
        // SAFETY: the type says which member of the union is set.
        unsafe {
            let value = match named.type_ {
                sys::PJRT_NamedValue_Type_PJRT_NamedValue_kString => {
                    text(value.string_value, size).into()
                }
                sys::PJRT_NamedValue_Type_PJRT_NamedValue_kInt64List => {
                    list(value.int64_array_value, size).into()
                }
                sys::PJRT_NamedValue_Type_PJRT_NamedValue_kInt64 => value.int64_value.into(),
                sys::PJRT_NamedValue_Type_PJRT_NamedValue_kFloat => value.float_value.into(),
                sys::PJRT_NamedValue_Type_PJRT_NamedValue_kBool => value.bool_value.into(),
                _ => Value::Null,
            };
            (text(named.name, named.name_size), value)
        }
    };
    // SAFETY: the caller's promise.
    unsafe { list(start, len) }.iter().map(read).collect()
}
