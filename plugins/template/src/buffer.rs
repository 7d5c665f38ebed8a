//! Device memory, and strided access to it.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use registry_core::{DType, DeviceError, Operand, expr};

const _: () = assert!(cfg!(target_endian = "little"), "elements are read as little-endian");

/// Packed elements of one dtype.
///
/// Threads share buffers, and an output may overwrite an input. Atomic bytes allow both with no
/// lock and no `unsafe`.
pub struct Buffer {
    dtype: DType,
    bytes: Vec<AtomicU8>,
}

impl Buffer {
    pub fn new(dtype: DType, len: usize) -> Result<Self, DeviceError> {
        let size = len * dtype.size();
        let mut bytes = Vec::new();
        // A plain allocation that fails would abort the application.
        bytes
            .try_reserve_exact(size)
            .map_err(|_| DeviceError::OutOfMemory { requested: size as u64, free: None })?;
        bytes.resize_with(size, AtomicU8::default);
        Ok(Self { dtype, bytes })
    }

    pub fn write(&self, offset: usize, data: &[u8]) {
        for (cell, &byte) in self.bytes[offset..].iter().zip(data) {
            cell.store(byte, Relaxed);
        }
    }

    pub fn read(&self, offset: usize, into: &mut [u8]) {
        for (cell, byte) in self.bytes[offset..].iter().zip(into) {
            *byte = cell.load(Relaxed);
        }
    }
}

/// An operand of a dispatch: a buffer with an offset, a shape and strides.
pub type View<'a> = Operand<'a, Buffer>;

pub fn dtype(view: &View) -> DType {
    view.buffer().dtype
}

/// The raw bits of the element at `index`.
pub fn get(view: &View, index: &[usize]) -> u64 {
    let size = dtype(view).size();
    let cells = &view.buffer().bytes[position(view, index) * size..][..size];
    cells.iter().rev().fold(0, |bits, cell| bits << 8 | u64::from(cell.load(Relaxed)))
}

/// The element at `index` of an operand of any integer dtype.
pub fn get_integer(view: &View, index: &[usize]) -> i64 {
    expr::cast(dtype(view), DType::I64, get(view, index)) as i64
}

/// Stores raw bits in the element at `index`.
pub fn set(view: &View, index: &[usize], bits: u64) {
    let size = dtype(view).size();
    view.buffer().write(position(view, index) * size, &bits.to_le_bytes()[..size]);
}

fn position(view: &View, index: &[usize]) -> usize {
    let steps = index.iter().zip(view.strides()).map(|(&at, &stride)| at as isize * stride);
    view.offset().wrapping_add_signed(steps.sum())
}

/// Calls `visit` with each index of `shape`, in row-major order.
pub fn for_each_index(shape: &[usize], mut visit: impl FnMut(&[usize])) {
    let mut index = vec![0; shape.len()];
    for _ in 0..shape.iter().product() {
        visit(&index);
        advance(&mut index, shape);
    }
}

/// Moves `index` to the next element of `shape`.
pub fn advance(index: &mut [usize], shape: &[usize]) {
    for (at, &extent) in index.iter_mut().zip(shape).rev() {
        *at += 1;
        if *at < extent {
            return;
        }
        *at = 0;
    }
}
