//! The open device. It finishes each call before it returns, so it needs no queue.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use registry_core::{
    DType, Device, DeviceError, Dispatch, Faults, OpSpec, Place, Prepared, Primitive, Reducer,
    UpdateMode,
};

use crate::buffer::Buffer;
use crate::expression::Program;
use crate::{cumsum, primitives};

#[derive(Default)]
pub struct Interpreter {
    /// The faults that kernels have raised since the last read or wait.
    faults: AtomicU32,
}

/// An op that is ready to run. On real hardware this holds compiled code.
pub enum Kernel {
    Map(Program),
    Reduce(Program, Reducer),
    Gather { axis: usize },
    Update(UpdateMode, Place),
    Cumsum { exclusive: bool },
}

impl Interpreter {
    fn report_faults(&self) -> Result<(), DeviceError> {
        Faults(self.faults.swap(0, Relaxed)).into_result()
    }
}

impl Device for Interpreter {
    type Buffer = Buffer;
    type Kernel = Kernel;

    fn alloc(&self, dtype: DType, len: usize) -> Result<Buffer, DeviceError> {
        Buffer::new(dtype, len)
    }

    fn write(&self, buffer: &Buffer, offset: usize, data: &[u8]) -> Result<(), DeviceError> {
        buffer.write(offset, data);
        Ok(())
    }

    fn read(&self, buffer: &Buffer, offset: usize, into: &mut [u8]) -> Result<(), DeviceError> {
        buffer.read(offset, into);
        self.report_faults()
    }

    fn prepare(&self, op: &OpSpec) -> Result<Prepared<Kernel>, DeviceError> {
        let program = |expr| Program::new(expr, &op.input_types());
        let kernel = match &op.primitive {
            Some(Primitive::Map { expr }) => Kernel::Map(program(expr)?),
            Some(Primitive::Reduce { expr, reducer, .. }) => {
                Kernel::Reduce(program(expr)?, *reducer)
            }
            Some(Primitive::Gather { axis }) => Kernel::Gather { axis: *axis },
            Some(Primitive::Update { mode, place }) => Kernel::Update(*mode, place.clone()),
            None if op.name == cumsum::name() => return cumsum::prepare(op),
            // Claim `matmul` or another library op here to run it faster. The host decomposes
            // whatever is declined.
            None => return Err(op.unclaimed()),
        };
        // These kernels read shapes and strides from each dispatch, so one serves every size.
        Ok(Prepared::new(kernel).any_layout())
    }

    fn submit(&self, dispatches: &[Dispatch<'_, Self>]) -> Result<(), DeviceError> {
        for dispatch in dispatches {
            self.faults.fetch_or(run(dispatch).0, Relaxed);
        }
        Ok(())
    }

    fn wait(&self, _timeout: Option<Duration>) -> Result<bool, DeviceError> {
        self.report_faults().map(|()| true)
    }
}

fn run(dispatch: &Dispatch<'_, Interpreter>) -> Faults {
    let (inputs, scalars, output) = (dispatch.inputs(), dispatch.scalars(), &dispatch.outputs()[0]);
    match dispatch.kernel() {
        Kernel::Map(program) => primitives::map(program, inputs, scalars, output),
        Kernel::Reduce(program, reducer) => {
            primitives::reduce(program, *reducer, inputs, scalars, output)
        }
        Kernel::Gather { axis } => primitives::gather(*axis, inputs, output),
        Kernel::Update(mode, place) => primitives::update(*mode, place, inputs, output),
        Kernel::Cumsum { exclusive } => {
            cumsum::run(*exclusive, &inputs[0], output);
            Faults::default()
        }
    }
}
