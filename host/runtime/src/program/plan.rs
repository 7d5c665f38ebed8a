//! A program with its kernels prepared and its buffers assigned, ready to queue.

use std::sync::Arc;

use parking_lot::Mutex;
use registry_core::ext::{self, GraphSpec, Slot};
use registry_core::loader::{BufferView, Launch};
use registry_core::{DeviceError, OpSpec, OperandSpec, Prepared};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::cache::SharedKernel;
use super::fuse::fuse;
use super::schedule::schedule;
use super::{Program, Val};
use crate::device::Storage;
use crate::tensor::layout::Layout;
use crate::{Device, Result, Tensor};

/// What an op gives: usually one tensor, which then needs no allocation.
pub type Outputs = SmallVec<[Tensor; 1]>;

/// The most dispatches in one call of `submit`.
const BATCH: usize = 1024;
/// No device holds a buffer of 16 TiB, so no backend is asked to plan for one.
const BEYOND_ANY_MEMORY: u64 = 1 << 44;

pub struct Plan {
    /// Buffers are numbered in this order: the caller's, `result_slots`, `scratch_slots`.
    inputs: usize,
    result_slots: Vec<Slot>,
    scratch_slots: Vec<Slot>,
    /// A graph's scratch buffers, which it keeps. A single op takes new ones each time.
    scratch: Option<Mutex<Vec<Arc<Storage>>>>,
    kernels: Vec<Specialised>,
    steps: Vec<ext::Step>,
    results: Vec<(usize, Layout)>,
}

/// A kernel, and the layouts that this plan runs it on.
struct Specialised {
    kernel: SharedKernel,
    spec: OpSpec,
}

impl Plan {
    /// Plans `program`. Its first inputs are state, one for each new value in `state`.
    pub fn new(
        device: &Device,
        mut program: Program,
        state: Vec<Val>,
        mut results: Vec<Val>,
    ) -> Result<Self> {
        let kept: Vec<_> = state.iter().chain(&results).map(|val| val.value).collect();
        fuse(&mut program, &kept);
        let mut schedule = schedule(&mut program, state, &mut results);

        let sizes = schedule.slots.iter().map(|slot| (slot.len * slot.dtype.size()) as u64);
        if let Some(requested) = sizes.max().filter(|&bytes| bytes >= BEYOND_ANY_MEMORY) {
            return Err(device.error(DeviceError::OutOfMemory { requested, free: None }));
        }

        let mut kernels = Vec::new();
        let mut known = FxHashMap::default();
        let mut steps = Vec::with_capacity(program.steps.len());
        for step in &program.steps {
            let mut planned = ext::Step::default();
            let spec = program.spec(step);
            planned.op = match known.get(&spec) {
                Some(&position) => position,
                None => {
                    let kernel = device.kernels().prepare(device, &program.request(step))?;
                    known.insert(spec.clone(), kernels.len());
                    kernels.push(Specialised { kernel, spec });
                    kernels.len() - 1
                }
            };
            planned.inputs =
                step.inputs.iter().map(|input| schedule.slot_of[input.value]).collect();
            planned.outputs =
                step.outputs.iter().map(|output| schedule.slot_of[output.value]).collect();
            planned.scalars.clone_from(&step.scalars);
            steps.push(planned);
        }
        let scratch_slots = schedule.slots.split_off(schedule.scratch);
        Ok(Self {
            inputs: program.inputs.len(),
            result_slots: schedule.slots.split_off(program.inputs.len()),
            scratch_slots,
            scratch: None,
            kernels,
            steps,
            results: results
                .into_iter()
                .map(|val| (schedule.slot_of[val.value], val.layout))
                .collect(),
        })
    }

    /// Whether there is nothing to run.
    pub fn is_view(&self) -> bool {
        self.steps.is_empty()
    }

    /// How many dispatches a run takes.
    pub fn dispatches(&self) -> usize {
        self.steps.len()
    }

    /// Readies the plan for many runs on buffers like `inputs`: as one kernel if the backend has
    /// the `graph` extension, else with scratch buffers of its own.
    pub fn into_graph(mut self, device: &Device, inputs: Vec<Slot>) -> Result<Self> {
        if self.steps.len() > 1 {
            let graph = self.graph_spec(inputs);
            match device.handle().compile(&graph) {
                Ok(kernel) => return Ok(self.replaced_by(&graph, Arc::new(Prepared::new(kernel)))),
                Err(DeviceError::Unsupported(why)) => {
                    log::debug!("{}: a graph runs step by step: {why}", device.id())
                }
                Err(error) => return Err(device.error(error)),
            }
        }
        let scratch = self.scratch_slots.iter().map(|slot| device.alloc(slot.dtype, slot.len));
        self.scratch = Some(Mutex::new(scratch.collect::<Result<_>>()?));
        Ok(self)
    }

    /// The plan as the `graph` extension takes it.
    fn graph_spec(&self, inputs: Vec<Slot>) -> GraphSpec {
        let mut graph = GraphSpec::default();
        graph.slots = [inputs, self.result_slots.clone(), self.scratch_slots.clone()].concat();
        let (mut read, mut written) =
            (vec![false; graph.slots.len()], vec![false; graph.slots.len()]);
        for step in &self.steps {
            step.inputs.iter().for_each(|&slot| read[slot] = true);
            step.outputs.iter().for_each(|&slot| written[slot] = true);
        }
        graph.inputs = (0..self.inputs).filter(|&slot| read[slot] || written[slot]).collect();
        graph.outputs =
            (0..self.inputs + self.result_slots.len()).filter(|&slot| written[slot]).collect();
        graph.ops = self.kernels.iter().map(|kernel| kernel.spec.clone()).collect();
        graph.steps.clone_from(&self.steps);
        // The backend owns every slot that isn't listed, and shouldn't allocate the unused ones.
        for (slot, kind) in graph.slots.iter_mut().enumerate() {
            if !read[slot] && !written[slot] {
                kind.len = 0;
            }
        }
        graph
    }

    fn replaced_by(self, graph: &GraphSpec, kernel: SharedKernel) -> Self {
        let flat = |&slot: &usize| {
            OperandSpec::contiguous(graph.slots[slot].dtype, &[graph.slots[slot].len])
        };
        let spec = OpSpec::new(
            "graph",
            graph.inputs.iter().map(flat).collect(),
            graph.outputs.iter().map(flat).collect(),
        );
        let mut step = ext::Step::default();
        (step.inputs, step.outputs) = (graph.inputs.clone(), graph.outputs.clone());
        Self {
            scratch_slots: Vec::new(),
            kernels: vec![Specialised { kernel, spec }],
            steps: vec![step],
            ..self
        }
    }

    /// Queues the work. `inputs` are buffers of `device` like those that the plan was made for, and
    /// nothing else refers to those that are state.
    pub fn run(&self, device: &Device, inputs: &[&Arc<Storage>]) -> Result<Outputs> {
        let mut made = SmallVec::<[Arc<Storage>; 2]>::new();
        let temporary = if self.scratch.is_none() { &self.scratch_slots[..] } else { &[] };
        for slot in self.result_slots.iter().chain(temporary) {
            made.push(device.alloc(slot.dtype, slot.len)?);
        }
        // Held until everything is queued, so that two replays don't interleave.
        let scratch = self.scratch.as_ref().map(Mutex::lock);
        let owned = scratch.as_ref().map_or(&[][..], |scratch| &scratch[..]);
        let storage = |slot: usize| match slot.checked_sub(inputs.len()) {
            None => inputs[slot],
            Some(slot) => made.get(slot).unwrap_or_else(|| &owned[slot - made.len()]),
        };

        for steps in self.steps.chunks(BATCH) {
            let mut views = SmallVec::<[BufferView<'_>; 8]>::new();
            for step in steps {
                let spec = &self.kernels[step.op].spec;
                let operands = step
                    .inputs
                    .iter()
                    .zip(&spec.inputs)
                    .chain(step.outputs.iter().zip(&spec.outputs));
                for (&slot, operand) in operands {
                    views.push(storage(slot).buffer.view(
                        operand.offset,
                        &operand.shape,
                        &operand.strides,
                    ));
                }
            }
            let mut rest = &views[..];
            let mut launches = SmallVec::<[Launch<'_>; 2]>::new();
            for step in steps {
                let (inputs, after) = rest.split_at(step.inputs.len());
                let (outputs, after) = after.split_at(step.outputs.len());
                rest = after;
                launches.push(self.kernels[step.op].kernel.kernel.launch(
                    inputs,
                    outputs,
                    &step.scalars,
                ));
            }
            // SAFETY: the kernels were prepared on this device for exactly these layouts, dtypes
            // and buffer lengths, and the schedule lets an output share only the input it names.
            unsafe { device.handle().submit(&launches) }.map_err(|error| device.error(error))?;
        }
        let results = self.results.iter();
        Ok(results
            .map(|(slot, layout)| Tensor::stored(Arc::clone(storage(*slot)), layout.clone()))
            .collect())
    }
}
