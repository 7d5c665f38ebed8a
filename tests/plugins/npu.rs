//! An accelerator that runs no primitive: only `f32` matmul, and precompiled models.
//!
//! A model is `NPU1` and then little-endian `f32` coefficients, highest power first. `npu.model`
//! evaluates that polynomial at each element of its input.

use std::sync::Mutex;
use std::time::Duration;

use registry_core::{
    BackendEntry, BackendFactory, BackendInfo, DType, Device, DeviceError, DeviceType, Dispatch,
    Driver, Execution, HostServices, OpSpec, OpenRequest, Operand, Prepared, Reason,
};

struct Npu;

registry_core::export_plugin!(Npu);

impl BackendFactory for Npu {
    type Device = Self;

    const INFO: BackendInfo = BackendInfo::new("npu", "1.0.0");

    fn new(_: &HostServices) -> Result<Self, Reason> {
        Ok(Self)
    }

    fn discover(&self, _: &Driver) -> Result<Vec<BackendEntry>, Reason> {
        let mut entry = BackendEntry::ready(0, "Matrix engine", DeviceType::Accelerator);
        entry.execution = Some(Execution::Partial);
        entry.dtypes = vec![DType::F32];
        entry.own_ops = vec!["npu.model".to_owned()];
        Ok(vec![entry])
    }

    fn open(&self, _: &OpenRequest) -> Result<Self, Reason> {
        Ok(Self)
    }
}

type Buffer = Mutex<Vec<u8>>;

enum Kernel {
    Matmul,
    Polynomial(Vec<f32>),
}

impl Device for Npu {
    type Buffer = Buffer;
    type Kernel = Kernel;

    fn alloc(&self, dtype: DType, len: usize) -> Result<Buffer, DeviceError> {
        match dtype.size() * len {
            bytes if bytes <= 1 << 30 => Ok(Mutex::new(vec![0; bytes])),
            bytes => Err(DeviceError::OutOfMemory { requested: bytes as u64, free: None }),
        }
    }

    fn write(&self, buffer: &Buffer, offset: usize, data: &[u8]) -> Result<(), DeviceError> {
        buffer.lock().unwrap()[offset..][..data.len()].copy_from_slice(data);
        Ok(())
    }

    fn read(&self, buffer: &Buffer, offset: usize, into: &mut [u8]) -> Result<(), DeviceError> {
        into.copy_from_slice(&buffer.lock().unwrap()[offset..][..into.len()]);
        Ok(())
    }

    fn prepare(&self, op: &OpSpec) -> Result<Prepared<Kernel>, DeviceError> {
        op.only_attrs(&[])?;
        let floats = op.inputs.iter().all(|input| input.dtype == DType::F32);
        match (op.name.as_str(), &op.inputs[..]) {
            ("matmul", _) if floats => Ok(Prepared::new(Kernel::Matmul).any_layout()),
            ("npu.model", [x]) if floats => {
                let model = op.attachment.as_deref().and_then(load).ok_or_else(|| {
                    DeviceError::Invalid("npu.model needs an NPU1 model as its attachment".into())
                })?;
                Ok(Prepared::new(model).output(DType::F32, &x.shape))
            }
            _ => Err(op.unclaimed()),
        }
    }

    fn submit(&self, dispatches: &[Dispatch<'_, Self>]) -> Result<(), DeviceError> {
        for dispatch in dispatches {
            let inputs = dispatch.inputs();
            let results: Vec<f32> = match dispatch.kernel() {
                Kernel::Matmul => matmul(&inputs[0], &inputs[1]),
                Kernel::Polynomial(terms) => {
                    let at = |x| terms.iter().fold(0.0, |sum, term| sum * x + term);
                    elements(&inputs[0]).into_iter().map(at).collect()
                }
            };
            self.write(dispatch.outputs()[0].buffer(), 0, bytemuck::cast_slice(&results))?;
        }
        Ok(())
    }

    fn wait(&self, _: Option<Duration>) -> Result<bool, DeviceError> {
        Ok(true)
    }
}

fn load(model: &[u8]) -> Option<Kernel> {
    let (terms, rest) = model.strip_prefix(b"NPU1")?.as_chunks();
    let terms = terms.iter().copied().map(f32::from_le_bytes).collect();
    rest.is_empty().then_some(Kernel::Polynomial(terms))
}

/// The operand's elements in row-major order.
fn elements(x: &Operand<'_, Buffer>) -> Vec<f32> {
    let mut positions = vec![x.offset() as isize];
    for (&extent, &stride) in x.shape().iter().zip(x.strides()) {
        let along = |start| (0..extent as isize).map(move |step| start + step * stride);
        positions = positions.into_iter().flat_map(along).collect();
    }
    let bytes = x.buffer().lock().unwrap();
    positions.iter().map(|&at| f32::from_ne_bytes(bytes.as_chunks().0[at as usize])).collect()
}

fn matmul(a: &Operand<'_, Buffer>, b: &Operand<'_, Buffer>) -> Vec<f32> {
    let (&[.., m, k], &[.., n]) = (a.shape(), b.shape()) else { panic!("not matrices") };
    let mut product = Vec::new();
    for (a, b) in elements(a).chunks(m * k).zip(elements(b).chunks(k * n)) {
        for row in a.chunks(k) {
            product.extend((0..n).map(|column| {
                (0..k).map(|i| f64::from(row[i]) * f64::from(b[i * n + column])).sum::<f64>() as f32
            }));
        }
    }
    product
}
