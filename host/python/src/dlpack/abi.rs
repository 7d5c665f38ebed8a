//! The structures of `dlpack.h`, and the capsules that carry them.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use registry_host::DType;

use super::{Place, packed_strides};
use crate::process::{self, Local};

pub const CPU: i32 = 1;
pub const CUDA: i32 = 2;
pub const CUDA_HOST: i32 = 3;
pub const CUDA_MANAGED: i32 = 13;
pub const VERSION: (u32, u32) = (1, 0);

const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;
/// More axes than any library has.
const MOST_AXES: usize = 64;
/// Each dtype's `DLDataTypeCode`.
const CODES: [(DType, u8); DType::ALL.len()] = [
    (DType::I8, 0),
    (DType::I32, 0),
    (DType::I64, 0),
    (DType::U8, 1),
    (DType::U32, 1),
    (DType::F16, 2),
    (DType::F32, 2),
    (DType::F64, 2),
    (DType::BF16, 4),
    (DType::Bool, 6),
];

/// What a capsule says about an array. `address` is that of the first element.
pub struct Array {
    pub address: u64,
    pub place: Place,
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
    /// Whether its producer forbids writing to it. A legacy capsule can't say so.
    pub read_only: bool,
}

#[repr(C)]
struct DLTensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *mut i64,
    strides: *mut i64,
    byte_offset: u64,
}

/// `DLManagedTensor`.
#[repr(C)]
struct Legacy {
    tensor: DLTensor,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    major: u32,
    minor: u32,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    tensor: DLTensor,
}

trait Managed: Sized + 'static {
    /// The capsule's name, before and after a consumer has taken over the duty to delete.
    const FRESH: &'static CStr;
    const USED: &'static CStr;

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)>;
    fn tensor(&self) -> PyResult<&DLTensor>;
    fn flags(&self) -> u64;
}

impl Managed for Legacy {
    const FRESH: &'static CStr = c"dltensor";
    const USED: &'static CStr = c"used_dltensor";

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }

    fn tensor(&self) -> PyResult<&DLTensor> {
        Ok(&self.tensor)
    }

    fn flags(&self) -> u64 {
        0
    }
}

impl Managed for Versioned {
    const FRESH: &'static CStr = c"dltensor_versioned";
    const USED: &'static CStr = c"used_dltensor_versioned";

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }

    fn tensor(&self) -> PyResult<&DLTensor> {
        let other = || PyBufferError::new_err(format!("DLPack {} is not version 1", self.major));
        (self.major == VERSION.0).then_some(&self.tensor).ok_or_else(other)
    }

    fn flags(&self) -> u64 {
        self.flags
    }
}

/// One of our exports. The consumer's pointer to `managed` is also one to the whole.
#[repr(C)]
struct Export<M> {
    managed: M,
    _shape_and_strides: Vec<i64>,
    owner: Local<Box<dyn Send>>,
}

/// Any thread may call it, with or without the GIL.
unsafe extern "C" fn delete_export<M>(managed: *mut M) {
    // SAFETY: `seal` leaked this box, and DLPack has it deleted once.
    let mut owner = Some(unsafe { Box::from_raw(managed.cast::<Export<M>>()) }.owner);
    // Dropping a tensor can wait for the device, which may be waiting for Python.
    process::unless_exiting(|| {
        // A thread that Python doesn't know has no GIL to release, and asking could upset a fork.
        // SAFETY: this only reads a thread-local, and the interpreter has not begun to shut down.
        if !unsafe { ffi::PyGILState_GetThisThreadState() }.is_null() {
            Python::try_attach(|py| py.detach(|| owner = None));
        }
    });
    drop(owner);
}

unsafe extern "C" fn delete_if_unused<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes a capsule of `seal`. Under its first name, it still owns the export.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::FRESH.as_ptr()) == 1 {
            delete_export::<M>(ffi::PyCapsule_GetPointer(capsule, M::FRESH.as_ptr()).cast());
        }
    }
}

/// A capsule of `array`, whose memory `owner` keeps allocated.
pub fn capsule<'py>(
    py: Python<'py>,
    array: &Array,
    owner: Box<dyn Send>,
    versioned: bool,
    copied: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let unknown = || PyBufferError::new_err(format!("DLPack has no {}", array.dtype));
    let (_, code) = *CODES.iter().find(|(dtype, _)| *dtype == array.dtype).ok_or_else(unknown)?;
    let extents = array.shape.iter().map(|&extent| extent as i64);
    let mut numbers: Vec<i64> = extents.chain(array.strides.iter().map(|&by| by as i64)).collect();
    let tensor = DLTensor {
        // Consumers have been known to ignore `byte_offset`.
        data: array.address as *mut c_void,
        device_type: array.place.0,
        device_id: array.place.1,
        ndim: array.shape.len() as i32,
        code,
        bits: 8 * array.dtype.size() as u8,
        lanes: 1,
        shape: numbers.as_mut_ptr(),
        strides: numbers.as_mut_ptr().wrapping_add(array.shape.len()),
        byte_offset: 0,
    };
    let context = std::ptr::null_mut();
    if !versioned {
        return seal(py, Legacy { tensor, context, deleter: Some(delete_export) }, numbers, owner);
    }
    let (major, minor) = VERSION;
    let flags = if copied { IS_COPIED } else { 0 } | if array.read_only { READ_ONLY } else { 0 };
    let managed = Versioned { major, minor, context, deleter: Some(delete_export), flags, tensor };
    seal(py, managed, numbers, owner)
}

fn seal<M: Managed>(
    py: Python<'_>,
    managed: M,
    numbers: Vec<i64>,
    owner: Box<dyn Send>,
) -> PyResult<Bound<'_, PyAny>> {
    let export = Export { managed, _shape_and_strides: numbers, owner: Local::new(owner) };
    let pointer = NonNull::from(Box::leak(Box::new(export))).cast::<c_void>();
    // SAFETY: the pointer is valid until the capsule or its consumer deletes it. Without a capsule,
    // nothing else has it.
    unsafe {
        PyCapsule::new_with_pointer_and_destructor(
            py,
            pointer,
            M::FRESH,
            Some(delete_if_unused::<M>),
        )
        .map(Bound::into_any)
        .inspect_err(|_| delete_export::<M>(pointer.as_ptr().cast()))
    }
}

/// Another library's array, which dropping this gives back.
struct Loan<M: Managed>(NonNull<M>);

// SAFETY: DLPack lets any thread call a deleter.
unsafe impl<M: Managed> Send for Loan<M> {}

impl<M: Managed> Drop for Loan<M> {
    fn drop(&mut self) {
        // SAFETY: we own the tensor, and this is its one deletion.
        process::unless_exiting(|| unsafe {
            if let Some(delete) = self.0.as_ref().deleter() {
                delete(self.0.as_ptr());
            }
        });
    }
}

/// Takes over a capsule's array. Its memory stays allocated until the box is dropped.
pub fn consume(capsule: &Bound<'_, PyAny>) -> PyResult<(Array, Box<dyn Send>)> {
    let neither = || PyTypeError::new_err(format!("{capsule:?} is not an unused DLPack capsule"));
    let taken = consume_as::<Versioned>(capsule).or_else(|| consume_as::<Legacy>(capsule));
    taken.ok_or_else(neither)?
}

fn consume_as<M: Managed>(capsule: &Bound<'_, PyAny>) -> Option<PyResult<(Array, Box<dyn Send>)>> {
    let capsule = capsule.as_ptr();
    // SAFETY: a capsule of this name holds an `M`, and renaming it makes that ours.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::FRESH.as_ptr()) != 1 {
            return None;
        }
        let managed =
            NonNull::new(ffi::PyCapsule_GetPointer(capsule, M::FRESH.as_ptr()))?.cast::<M>();
        ffi::PyCapsule_SetName(capsule, M::USED.as_ptr());
        let loan: Box<dyn Send> = Box::new(Loan(managed));
        let managed = managed.as_ref();
        let array = managed.tensor().and_then(|tensor| tensor.read(managed.flags()));
        Some(array.map(|array| (array, loan)))
    }
}

impl DLTensor {
    /// # Safety
    ///
    /// `shape` and `strides` are null, or have `ndim` items.
    unsafe fn read(&self, flags: u64) -> PyResult<Array> {
        let Self { code, bits, lanes, ndim, .. } = *self;
        let known =
            |(dtype, own): &&(DType, u8)| (*own, dtype.size() * 8, 1) == (code, bits.into(), lanes);
        let Some(&(dtype, _)) = CODES.iter().find(known) else {
            let kinds = ["int", "uint", "float", "handle", "bfloat", "complex", "bool"];
            let kind = kinds.get(usize::from(code)).unwrap_or(&"float");
            let lanes = if lanes == 1 { String::new() } else { format!("x{lanes}") };
            let problem =
                format!("a Tensor can't hold {kind}{bits}{lanes}: convert the array first");
            return Err(PyBufferError::new_err(problem));
        };
        let malformed = || PyBufferError::new_err("the DLPack capsule has no valid shape");
        let rank =
            usize::try_from(ndim).ok().filter(|&rank| rank <= MOST_AXES).ok_or_else(malformed)?;
        let list = |start: *mut i64| match rank {
            0 => Some(&[][..]),
            // SAFETY: the caller vouches for a pointer that isn't null.
            _ => (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start, rank) }),
        };
        let extents = list(self.shape).ok_or_else(malformed)?.iter();
        let shape: Option<Vec<usize>> = extents.map(|&extent| extent.try_into().ok()).collect();
        let shape = shape.ok_or_else(malformed)?;
        // CuPy divides a negative stride by the element's size as if it were unsigned. Addresses
        // wrap, so it still means the same step in bytes.
        let size = dtype.size() as isize;
        let signed = |&by: &i64| (by as isize).wrapping_mul(size) / size;
        let strides = list(self.strides).map(|list| list.iter().map(signed).collect());
        Ok(Array {
            address: (self.data as u64).wrapping_add(self.byte_offset),
            place: (self.device_type, self.device_id),
            dtype,
            strides: strides.unwrap_or_else(|| packed_strides(&shape)),
            shape,
            read_only: flags & READ_ONLY != 0,
        })
    }
}
