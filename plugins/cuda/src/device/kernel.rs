//! What `submit` runs.

use registry_core::sync::Mutex;
use registry_core::{DeviceError, Dispatch};
use registry_shaders::Resource;

use super::call::Program;
use super::graph::Replay;
use super::prepare::Accepted;
use super::{Buffer, CudaDevice};
use crate::driver::Current;

/// An op or a graph that is ready to run on a [`CudaDevice`].
pub struct Kernel {
    /// Arguments are patched in place, so threads take turns to queue one kernel.
    body: Mutex<Body>,
    binds_faults: bool,
}

enum Body {
    /// An op that has yet to run. It may never, if it was prepared for a graph.
    Waiting(Accepted),
    Direct {
        program: Program,
        /// Room for the scratch buffers, which are held only while the launches are queued.
        scratch: Vec<Buffer>,
    },
    Graph(Replay),
}

impl Kernel {
    pub(super) fn new(op: Accepted) -> Self {
        Self { binds_faults: op.binds_faults(), body: Mutex::new(Body::Waiting(op)) }
    }

    /// A kernel that launches nothing.
    pub(super) fn idle() -> Self {
        Self::new(Accepted::Compiled(Program::default()))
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
        let mut body = self.body.lock();
        let queued = loop {
            match &mut *body {
                Body::Waiting(op) => {
                    let programs =
                        device.compiler.programs(&device.queue, std::slice::from_ref(op));
                    *body = Body::Direct { program: programs?.remove(0), scratch: Vec::new() };
                }
                Body::Direct { program, scratch } => {
                    let queued = launch(program, scratch);
                    scratch.clear();
                    break queued;
                }
                Body::Graph(replay) => break replay.launch(current, |it| address_of(it, &[])),
            }
        };
        drop(body);
        if self.binds_faults {
            device.faults.arm();
        }
        queued
    }
}
