//! The `graph` extension: a list of ops as one CUDA graph.

use registry_core::ext::{GraphSpec, Graphs, Step};
use registry_core::{Device, DeviceError};
use registry_shaders::Resource;
use registry_support::ScratchShare;

use super::call::{Call, Place};
use super::prepare::Accepted;
use super::{Buffer, CudaDevice, Kernel};
use crate::driver::{Current, Graph, GraphBuilder, Node};

/// An instantiated graph, and what it runs on.
pub struct Replay {
    /// Declared first, so that it is destroyed before the modules that `nodes` keep loaded.
    graph: Graph,
    nodes: Vec<KernelNode>,
    scratch: ScratchShare<Buffer>,
    _buffers: Vec<Buffer>,
}

struct KernelNode {
    call: Call,
    node: Node,
    /// Whether the driver has yet to be told the call's addresses.
    stale: bool,
}

impl Replay {
    /// Points the nodes whose buffers have changed, then queues the graph.
    pub fn launch(
        &mut self,
        current: &Current<'_>,
        address_of: impl Fn(Resource) -> u64,
    ) -> Result<(), DeviceError> {
        let scratch = self.scratch.buffers();
        let address_of = |resource| match resource {
            Resource::Scratch(at) => scratch[at].1.address(),
            other => address_of(other),
        };
        for KernelNode { call, node, stale } in &mut self.nodes {
            *stale |= call.point(address_of);
            if *stale {
                // SAFETY: the call was added to this graph as this node.
                unsafe { call.update(current, &mut self.graph, *node)? };
                *stale = false;
            }
        }
        self.graph.launch(current)
    }
}

impl Graphs for CudaDevice {
    fn compile(&self, spec: &GraphSpec) -> Result<Kernel, DeviceError> {
        let current = self.queue.enter()?;
        let mut builder = GraphBuilder::new(&current)?;
        let ops = spec.ops.iter().map(|op| self.compiler.accept(&self.queue, op));
        let ops = ops.collect::<Result<Vec<_>, _>>()?;
        let programs = self.compiler.programs(&self.queue, &ops)?;

        let mut buffers = Vec::new();
        let mut keep = |buffer: Buffer| {
            let place = Place::Fixed(buffer.address());
            buffers.push(buffer);
            place
        };
        let mut slots = Vec::new();
        for (open, slot) in open_slots(spec).into_iter().zip(&spec.slots) {
            slots.push(match open {
                Some(operand) => Place::Open(operand),
                None => keep(self.alloc(slot.dtype, slot.len)?),
            });
        }
        let sizes = programs.iter().map(|program| &program.scratch[..]);
        let scratch = self.graph_scratch.share(sizes, |bytes| self.heap.alloc(bytes))?;
        let place_of = |step: &Step, resource| match resource {
            Resource::Input(at) => slots[step.inputs[at]],
            Resource::Output(at) => slots[step.outputs[at]],
            Resource::Scratch(_) => Place::Open(resource),
            Resource::Faults => Place::Fixed(self.faults.address()),
        };

        // One chain: the driver launches a straight line fastest, and steps can share scratch.
        let mut nodes = Vec::new();
        for step in &spec.steps {
            for mut call in programs[step.op].calls.iter().cloned() {
                call.rebind(|resource| place_of(step, resource));
                call.set_scalars(&step.scalars);
                let node = call.add_to(&current, &mut builder, programs[step.op].awaits)?;
                nodes.push(KernelNode { call, node, stale: false });
            }
        }
        if nodes.is_empty() {
            return Ok(Kernel::idle());
        }
        let replay = Replay { graph: builder.finish(&current)?, nodes, scratch, _buffers: buffers };
        Ok(Kernel::graph(replay, ops.iter().any(Accepted::binds_faults)))
    }
}

/// For each slot, the operand of a replay that holds it, if the caller supplies it.
fn open_slots(spec: &GraphSpec) -> Vec<Option<Resource>> {
    let mut open = vec![None; spec.slots.len()];
    for (at, &slot) in spec.inputs.iter().enumerate() {
        open[slot] = Some(Resource::Input(at));
    }
    for (at, &slot) in spec.outputs.iter().enumerate() {
        open[slot] = Some(Resource::Output(at));
    }
    open
}
