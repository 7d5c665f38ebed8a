//! What `submit` runs.

use parking_lot::Mutex;
use registry_core::{DeviceError, Dispatch};
use registry_shaders::Resource;

use super::call::{Call, Program};
use super::graph::Replay;
use super::{Buffer, CudaDevice};
use crate::driver::Current;

/// An op or a graph that is ready to run on a [`CudaDevice`].
pub struct Kernel {
    /// Arguments are patched in place, so threads take turns to queue one kernel.
    body: Mutex<Body>,
    binds_faults: bool,
}

enum Body {
    Direct {
        program: Program,
        /// Room for the scratch buffers, which are held only while the launches are queued.
        scratch: Vec<Buffer>,
    },
    Graph(Replay),
}

/// Whether any of `calls` can raise a fault.
pub(super) fn binds_faults(calls: &[Call]) -> bool {
    calls.iter().flat_map(Call::resources).any(|resource| resource == Resource::Faults)
}

impl Kernel {
    pub(super) fn direct(program: Program) -> Self {
        let binds_faults = binds_faults(&program.calls);
        let scratch = Vec::with_capacity(program.scratch.len());
        Self { body: Mutex::new(Body::Direct { program, scratch }), binds_faults }
    }

    pub(super) fn graph(replay: Replay, binds_faults: bool) -> Self {
        Self { body: Mutex::new(Body::Graph(replay)), binds_faults }
    }

    #[inline]
    pub(super) fn run(
        &self,
        device: &CudaDevice,
        current: &Current<'_>,
        dispatch: &Dispatch<'_, CudaDevice>,
    ) -> Result<(), DeviceError> {
        let address_of = |resource, scratch: &[Buffer]| match resource {
            Resource::Input(at) => dispatch.inputs()[at].buffer().address(),
            Resource::Output(at) => dispatch.outputs()[at].buffer().address(),
            Resource::Scratch(at) => scratch[at].address(),
            Resource::Faults => device.faults.address(),
        };
        let launch = |program: &mut Program, scratch: &mut Vec<Buffer>| {
            for &bytes in &program.scratch {
                scratch.push(device.heap.alloc(bytes)?);
            }
            program.calls.iter_mut().try_for_each(|call| {
                call.point(|resource| address_of(resource, scratch));
                call.set_scalars(dispatch.scalars());
                call.launch(current)
            })
        };
        let queued = match &mut *self.body.lock() {
            Body::Direct { program, scratch } => {
                let queued = launch(program, scratch);
                scratch.clear();
                queued
            }
            Body::Graph(replay) => replay.launch(current, |resource| address_of(resource, &[])),
        };
        if self.binds_faults {
            device.faults.arm();
        }
        queued
    }
}
