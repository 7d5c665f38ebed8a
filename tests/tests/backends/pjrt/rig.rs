//! Opens devices of the real plugin, and runs op specs on them.

use std::path::Path;
use std::sync::LazyLock;

use bytemuck::Pod;
use registry_core::expr::{Expr, Node};
use registry_core::loader::{Buffer, DeviceHandle, FactoryHandle, Kernel};
use registry_core::{
    DType, DeviceError, Driver, HostConfig, OpSpec, OpenRequest, OperandSpec, Primitive,
};
use registry_tests::{dependency, plugin};

pub static FACTORY: LazyLock<FactoryHandle> = LazyLock::new(|| {
    // SAFETY: the file is our own plugin.
    unsafe { FactoryHandle::load(&plugin("pjrt"), &HostConfig::default()) }.unwrap()
});

pub struct Rig(pub DeviceHandle);

pub fn request(library: &Path, index: u32) -> OpenRequest {
    let mut request = OpenRequest::default();
    request.driver = Driver::new("test");
    request.driver.path = Some(library.to_owned());
    request.identity.index = Some(index);
    request
}

pub fn cpu_request() -> OpenRequest {
    // Not the first device, which alone works without a portable executable.
    request(&dependency("pjrt/xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so"), 1)
}

impl Rig {
    pub fn open(request: &OpenRequest) -> Self {
        Self(FACTORY.open(request).unwrap())
    }

    pub fn cpu() -> Self {
        Self::open(&cpu_request())
    }

    pub fn upload<T: Pod>(&self, dtype: DType, data: &[T]) -> Buffer {
        let buffer = self.0.alloc(dtype, size_of_val(data) / dtype.size()).unwrap();
        buffer.write(0, bytemuck::cast_slice(data)).unwrap();
        buffer
    }

    /// Dispatches a kernel on operands of the layouts in `op`.
    pub fn launch(
        &self,
        kernel: &Kernel,
        op: &OpSpec,
        inputs: &[&Buffer],
        outputs: &[&Buffer],
        scalars: &[u64],
    ) -> Result<(), DeviceError> {
        let operands = inputs.iter().chain(outputs).zip(op.inputs.iter().chain(&op.outputs));
        let views: Vec<_> = operands
            .map(|(buffer, spec)| buffer.view(spec.offset, &spec.shape, &spec.strides))
            .collect();
        let (inputs, outputs) = views.split_at(inputs.len());
        // SAFETY: the buffers are this device's, and laid out as the kernel's op says.
        unsafe { self.0.submit(&[kernel.launch(inputs, outputs, scalars)]) }
    }

    pub fn submit(
        &self,
        op: &OpSpec,
        inputs: &[&Buffer],
        output: &Buffer,
        scalars: &[u64],
    ) -> Result<(), DeviceError> {
        self.launch(&self.0.prepare(op)?.kernel, op, inputs, &[output], scalars)
    }

    /// The output of `op`, in a new buffer.
    pub fn run<T: Pod>(&self, op: &OpSpec, inputs: &[&Buffer]) -> Vec<T> {
        let output = self.0.alloc(op.outputs[0].dtype, op.outputs[0].buffer_len).unwrap();
        self.submit(op, inputs, &output, &[]).unwrap();
        read(&output)
    }

    pub fn compiled(&self) -> u64 {
        self.0.sample().unwrap().kernels_compiled.unwrap()
    }
}

pub fn read<T: Pod>(buffer: &Buffer) -> Vec<T> {
    let mut data = vec![T::zeroed(); buffer.capacity() * buffer.dtype().size() / size_of::<T>()];
    buffer.read(0, bytemuck::cast_slice_mut(&mut data)).unwrap();
    data
}

pub fn dense(dtype: DType, shape: &[usize]) -> OperandSpec {
    OperandSpec::contiguous(dtype, shape)
}

pub fn map(nodes: &[Node], inputs: Vec<OperandSpec>, output: OperandSpec) -> OpSpec {
    OpSpec::of_primitive(Primitive::Map { expr: Expr { nodes: nodes.to_vec() } }, inputs, output)
}

/// A repeatable stream of numbers.
pub struct Seeded(pub u64);

impl Seeded {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 ^ (self.0 >> 29)).wrapping_mul(0xbf58476d1ce4e5b9).rotate_left(31)
    }

    pub fn below(&mut self, end: usize) -> usize {
        (self.bits() % end as u64) as usize
    }

    /// Numbers in `-1..1`.
    pub fn floats(&mut self, count: usize) -> Vec<f32> {
        (0..count).map(|_| self.below(1 << 24) as f32 / (1 << 23) as f32 - 1.0).collect()
    }
}

#[track_caller]
pub fn assert_close(got: &[f32], expected: &[f64]) {
    assert_eq!(got.len(), expected.len());
    for (at, (&got, &expected)) in got.iter().zip(expected).enumerate() {
        let error = (f64::from(got) - expected).abs();
        assert!(error <= 1e-5 * expected.abs().max(1.0), "element {at}: {got}, not {expected}");
    }
}
