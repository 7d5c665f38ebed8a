//! Dispatches primitives straight to a backend, with none of the op library in between.

use registry_core::loader::{Buffer, BufferView, DeviceHandle};
use registry_core::{DType, DeviceError, OpSpec, OperandSpec, Primitive};

use super::array::Array;
use super::layout::Layout;

/// A buffer and a view that lies within it.
pub struct Stored {
    buffer: Buffer,
    view: OperandSpec,
}

/// Where a primitive writes.
pub enum Output<'a> {
    /// A contiguous buffer that no input shares.
    To(&'a Stored),
    /// The buffer of the input at this position, which is contiguous and is no other input's.
    InPlace(usize),
}

impl Stored {
    pub fn alloc(
        device: &DeviceHandle,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Self, DeviceError> {
        let view = OperandSpec::contiguous(dtype, shape);
        Ok(Self { buffer: device.alloc(dtype, view.buffer_len)?, view })
    }

    pub fn upload(
        device: &DeviceHandle,
        array: &Array,
        layout: Layout,
    ) -> Result<Self, DeviceError> {
        let (stored, view) = layout.place(array);
        let buffer = device.alloc(array.dtype, view.buffer_len)?;
        buffer.write(0, &stored.to_bytes())?;
        Ok(Self { buffer, view })
    }

    /// Views the start of the buffer as a contiguous `shape`.
    pub fn narrow(&mut self, shape: &[usize]) {
        self.view = OperandSpec::contiguous(self.view.dtype, shape);
        assert!(self.view.len() <= self.buffer.capacity());
        self.view.buffer_len = self.buffer.capacity();
    }

    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    /// What a contiguous view holds.
    pub fn read(&self) -> Result<Array, DeviceError> {
        let mut bytes = vec![0; self.view.len() * self.view.dtype.size()];
        self.buffer.read(0, &mut bytes)?;
        Ok(Array::from_bytes(self.view.dtype, &self.view.shape, &bytes))
    }

    fn operand(&self) -> BufferView<'_> {
        self.buffer.view(self.view.offset, &self.view.shape, &self.view.strides)
    }
}

/// Prepares a primitive, queues it `times` times in one call, and drops the kernel at once.
///
/// The operands are `device`'s, and have the shapes and dtypes that `Primitive` documents.
pub fn dispatch(
    device: &DeviceHandle,
    primitive: &Primitive,
    inputs: &[&Stored],
    output: Output<'_>,
    scalars: &[u64],
    times: usize,
) -> Result<(), DeviceError> {
    let (output, in_place) = match output {
        Output::To(stored) => (stored, None),
        Output::InPlace(at) => (inputs[at], Some(at)),
    };
    let mut written = output.view.clone();
    written.in_place = in_place;
    let read = inputs.iter().map(|input| input.view.clone()).collect();
    let kernel = device.prepare(&OpSpec::of_primitive(primitive.clone(), read, written))?.kernel;
    let inputs: Vec<_> = inputs.iter().map(|input| input.operand()).collect();
    let outputs = [output.operand()];
    let launches: Vec<_> = (0..times).map(|_| kernel.launch(&inputs, &outputs, scalars)).collect();
    // SAFETY: the op spec was made from these very operands, whose views lie within their buffers,
    // and the suite's cases are well-formed primitives on one device.
    unsafe { device.submit(&launches) }
}
