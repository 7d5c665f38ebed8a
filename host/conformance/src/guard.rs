//! A device that wraps another, to catch unwritten outputs and writes past the end of a buffer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use registry_core::ext::{Extensions, GraphSpec, Graphs, Pooled};
use registry_core::loader::{Buffer, BufferView, DeviceHandle, Kernel};
use registry_core::sync::Mutex;
use registry_core::{DType, Device, DeviceError, Dispatch, OpSpec, Operand, Prepared};

use super::array::{Array, Value};
use super::case::{Outcome, Problem};
use super::layout::spoiler;

type Result<T> = std::result::Result<T, DeviceError>;

/// Elements that follow a guarded buffer.
const GUARD_LEN: usize = 64;

pub struct Wrapper {
    pub inner: DeviceHandle,
    /// Whether to decline every op but the primitives.
    pub primitives_only: bool,
    /// Where guarded buffers are recorded. Without it, buffers are left as the backend makes them.
    pub ledger: Option<Arc<Ledger>>,
    /// Set once the backend has been handed any work.
    pub dispatched: Arc<AtomicBool>,
}

/// The guarded buffers that have been made since the last check.
#[derive(Default)]
pub struct Ledger {
    buffers: Mutex<Vec<Arc<Padded>>>,
    serial: AtomicUsize,
}

pub struct Padded {
    inner: Buffer,
    len: usize,
    guard: Mutex<Vec<u8>>,
}

/// A finite value that differs from one buffer to the next, so that copying a guard shows too.
fn poison(dtype: DType, serial: usize) -> Value {
    match dtype {
        DType::Bool => Value::Int(serial as i64 % 2),
        _ if dtype.is_float() => Value::of(dtype, -16384.0 - 128.0 * (serial % 97) as f64),
        _ => Value::Int(0x6b6b_6b80 + serial as i64 % 97).cast(dtype),
    }
}

fn repeated(dtype: DType, value: Value, count: usize) -> Vec<u8> {
    Array::new(dtype, &[], vec![value]).to_bytes().repeat(count)
}

impl Ledger {
    /// Forgets the recorded buffers without reading them.
    pub fn clear(&self) {
        self.buffers.lock().clear();
    }

    /// Checks the guard of each recorded buffer, and forgets them.
    pub fn verify(&self) -> Outcome {
        let buffers = std::mem::take(&mut *self.buffers.lock());
        for buffer in buffers {
            let (dtype, len, guard) = (buffer.inner.dtype(), buffer.len, buffer.guard.lock());
            let mut found = vec![0; guard.len()];
            buffer.inner.read(len * dtype.size(), &mut found)?;
            let decode = |bytes| Array::from_bytes(dtype, &[GUARD_LEN], bytes).items;
            let (before, after) = (decode(&guard), decode(&found));
            let kept =
                |at: usize| before[at] == after[at] || before[at].is_nan() && after[at].is_nan();
            if let Some(at) = (0..GUARD_LEN).find(|&at| !kept(at)) {
                return Err(Problem::wrong(format!(
                    "a kernel wrote {} to element {} of a buffer of {len} {dtype}, past its end",
                    after[at],
                    len + at
                )));
            }
        }
        Ok(())
    }
}

fn views<'a>(operands: &[Operand<'a, Arc<Padded>>]) -> Vec<BufferView<'a>> {
    let view = |operand: &Operand<'a, Arc<Padded>>| {
        operand.buffer().inner.view(operand.offset(), operand.shape(), operand.strides())
    };
    operands.iter().map(view).collect()
}

impl Device for Wrapper {
    type Buffer = Arc<Padded>;
    type Kernel = Kernel;

    fn alloc(&self, dtype: DType, len: usize) -> Result<Self::Buffer> {
        let Some(ledger) = &self.ledger else {
            let inner = self.inner.alloc(dtype, len)?;
            return Ok(Arc::new(Padded { inner, len, guard: Mutex::default() }));
        };
        let inner = self.inner.alloc(dtype, len + GUARD_LEN)?;
        let poison = poison(dtype, ledger.serial.fetch_add(1, Relaxed));
        inner.write(0, &repeated(dtype, poison, len + GUARD_LEN))?;
        let guard = Mutex::new(repeated(dtype, poison, GUARD_LEN));
        let buffer = Arc::new(Padded { inner, len, guard });
        ledger.buffers.lock().push(buffer.clone());
        Ok(buffer)
    }

    fn write(&self, buffer: &Self::Buffer, offset: usize, data: &[u8]) -> Result<()> {
        let dtype = buffer.inner.dtype();
        if self.ledger.is_none() || data.len() != buffer.len * dtype.size() {
            return buffer.inner.write(offset, data);
        }
        // An upload is followed by NaN, which shows a read past its end even if multiplied by zero.
        let mut guard = buffer.guard.lock();
        *guard = repeated(dtype, spoiler(dtype), GUARD_LEN);
        buffer.inner.write(0, &[data, &guard].concat())
    }

    fn read(&self, buffer: &Self::Buffer, offset: usize, into: &mut [u8]) -> Result<()> {
        buffer.inner.read(offset, into)
    }

    fn prepare(&self, op: &OpSpec) -> Result<Prepared<Kernel>> {
        if self.primitives_only && op.primitive.is_none() {
            return Err(op.unclaimed());
        }
        let mut padded = op.clone();
        if self.ledger.is_some() {
            for operand in padded.inputs.iter_mut().chain(&mut padded.outputs) {
                operand.buffer_len += GUARD_LEN;
            }
        }
        self.inner.prepare(&padded)
    }

    fn submit(&self, dispatches: &[Dispatch<'_, Self>]) -> Result<()> {
        self.dispatched.store(true, Relaxed);
        let operands: Vec<_> =
            dispatches.iter().map(|each| (views(each.inputs()), views(each.outputs()))).collect();
        let launches: Vec<_> = std::iter::zip(dispatches, &operands)
            .map(|(each, (inputs, outputs))| each.kernel().launch(inputs, outputs, each.scalars()))
            .collect();
        // SAFETY: the host validated these dispatches, and each buffer and kernel stands for one
        // of `inner` whose op spec differs only by the guards that the buffers really have.
        unsafe { self.inner.submit(&launches) }
    }

    fn wait(&self, timeout: Option<Duration>) -> Result<bool> {
        self.inner.wait(timeout)
    }

    fn notify(&self, done: Box<dyn FnOnce() + Send>) {
        self.inner.notify(done);
    }

    fn extensions(&self) -> Extensions<Self> {
        let extensions = Extensions::new().pool();
        // A compiled graph takes whole buffers and makes its own, so it can't be guarded.
        let has_graphs = self.ledger.is_none() && self.inner.extensions().contains(&"graph");
        if has_graphs { extensions.graph() } else { extensions }
    }
}

impl Graphs for Wrapper {
    fn compile(&self, graph: &GraphSpec) -> Result<Kernel> {
        self.inner.compile(graph)
    }
}

impl Pooled for Wrapper {
    fn trim(&self) -> Result<()> {
        self.inner.trim()
    }
}
