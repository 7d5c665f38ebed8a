//! From a shader to the steps that a batch runs.

mod allocate;
mod batch;
mod exits;
mod flow;
mod fuse;
mod node;
mod select;
mod tidy;
mod uniformity;

use std::ops::Range;

use registry_wgsl::{Error, Shader};
use registry_wgsl_lower::{Builtin, Options, Symbol, lower};

use crate::handlers::{InstructionSet, warp};
use crate::step::{Handler, Place, Slot, Step};
use allocate::{Allocation, allocate};
pub(crate) use batch::{Batch, LANES};
use flow::Flow;
pub(crate) use node::Given;
use node::{Action, Form, Function, Node, Reach, Work};
use uniformity::Uniformity;

/// The most bytes of registers that one thread has.
const MAX_REGISTER_BYTES: u64 = 1 << 30;

/// A compiled entry point. Any number of [`Launch`](crate::Launch)es may run it at once.
pub struct Kernel {
    pub(crate) batch: Batch,
    /// The registers that the machine fills, and whether each is wide.
    pub(crate) given: Vec<(Given, Slot, bool)>,
    /// The steps whose results are the same for every batch, and which a thread runs once.
    pub(crate) prologue: Vec<Step>,
    pub(crate) steps: Vec<Step>,
    pub(crate) blocks: Vec<Block>,
    pub(crate) register_bytes: usize,
    pub(crate) regions: Vec<Symbol>,
    pub(crate) tables: Vec<Vec<u8>>,
    pub(crate) has_loops: bool,
}

/// A basic block.
pub(crate) struct Block {
    pub steps: Range<usize>,
    /// The steps of the lanes that its branch sends to the later of two blocks.
    pub parting: Range<usize>,
    pub exit: Exit,
}

/// Where the lanes go after a block. The numbers are those of blocks.
#[derive(Clone, Copy)]
pub(crate) enum Exit {
    Next,
    Jump(usize),
    /// All jump if this uniform register has this value.
    UniformBranch(Slot, bool, usize),
    /// The block's last step has split the lanes. Those that left wait at the later block.
    Branch {
        staying: usize,
        leaving: usize,
    },
}

impl Kernel {
    /// Compiles a shader whose bindings are all in group 0, for the instruction set `arch`.
    ///
    /// Lowering recurses, so call this inside [`with_setup`](registry_wgsl::with_setup).
    pub fn compile(shader: &Shader<'_>, arch: pulp::Arch) -> Result<Self, Error> {
        let set = InstructionSet(arch);
        let options = Options {
            machine: "the CPU",
            trusted: false,
            clears_workgroup: false,
            has_reduce: true,
        };
        let program = lower(shader, options)?;
        let mut function = select::select(&program, set)?;
        tidy::remove_dead_nodes(&mut function);
        tidy::merge_jumps(&mut function);
        tidy::split_conditions(&mut function, true);
        tidy::flatten_branches(&mut function, set);
        tidy::split_conditions(&mut function, false);
        exits::copy_at_exits(&mut function);
        let flow = Flow::of(&function);
        let batch = Batch::new(&program, &function, &flow);
        let analyse = |function: &Function, flow: &Flow| {
            let varies =
                function.registers.iter().map(|it| it.given.is_some_and(|it| batch.varies(it)));
            Uniformity::of(function, flow, varies.collect())
        };
        let varies = analyse(&function, &flow).varies;
        fuse::fuse(&mut function, &varies, set);
        let flow = Flow::of(&function);
        let uniformity = analyse(&function, &flow);
        let is_fixed = fixed_registers(&function, &flow, &uniformity);
        let allocate =
            |batch: Batch| allocate(&function, &flow, &uniformity, &is_fixed, batch.warps());
        let batch = batch.narrowed(allocate(batch).bytes);
        let allocation = allocate(batch);
        if allocation.bytes > MAX_REGISTER_BYTES {
            let message = format!(
                "a workgroup's values take {} bytes at a time; the limit is {MAX_REGISTER_BYTES}",
                allocation.bytes
            );
            return Err(shader.error(shader.entry_span(), message));
        }
        let used =
            function.registers.iter().enumerate().filter(|(at, _)| flow.ranges[*at].is_some());
        let given = used.filter_map(|(at, it)| Some((it.given?, allocation.slots[at], it.is_wide)));
        let mut kernel = Self {
            batch,
            given: given.collect(),
            prologue: Vec::new(),
            steps: Vec::new(),
            blocks: Vec::new(),
            register_bytes: allocation.bytes as usize,
            regions: function.regions.clone(),
            tables: program.tables,
            has_loops: flow.has_loops(),
        };
        Emitter { set, function: &function, uniformity, is_fixed, allocation }
            .emit(&flow, &mut kernel);
        Ok(kernel)
    }
}

/// The registers that no step of a batch writes: the given ones, and those of the prologue.
fn fixed_registers(function: &Function, flow: &Flow, uniformity: &Uniformity) -> Vec<bool> {
    let mut is_fixed: Vec<bool> = function.registers.iter().map(|it| it.given.is_some()).collect();
    for node in &function.nodes {
        let never_changes = |&input: &usize| {
            let given = function.registers[input].given;
            is_fixed[input] && !matches!(given, Some(Given::Builtin(Builtin::WorkgroupId(_))))
        };
        if let Some(result) = node.result.filter(|&result| !uniformity.varies[result])
            && flow.ranges[result].is_some_and(|range| range.writers == 1)
            && node.reach() == Reach::Nothing
            && node.inputs.iter().all(never_changes)
        {
            is_fixed[result] = true;
        }
    }
    is_fixed
}

struct Emitter<'a> {
    set: InstructionSet,
    function: &'a Function,
    uniformity: Uniformity,
    is_fixed: Vec<bool>,
    allocation: Allocation,
}

impl Emitter<'_> {
    fn emit(&self, flow: &Flow, kernel: &mut Kernel) {
        let nodes = &self.function.nodes;
        // A label starts a block, and a jump ends one.
        let mut block_at = Vec::with_capacity(nodes.len());
        let mut number = 0;
        for node in nodes {
            number += usize::from(matches!(node.action, Action::Label(_)));
            block_at.push(number);
            number += usize::from(node.target().is_some());
        }
        let (mut start, mut parting) = (0, Vec::new());
        for node in nodes {
            let target = flow.target(node).map_or(0, |position| block_at[position]);
            let exit = match node.action {
                Action::Run(_) | Action::Move | Action::Part => {
                    let is_early = node.result.is_some_and(|result| self.is_fixed[result]);
                    let steps = match node.action {
                        _ if is_early => &mut kernel.prologue,
                        Action::Part => &mut parting,
                        _ => &mut kernel.steps,
                    };
                    self.steps(node, steps);
                    continue;
                }
                Action::Label(_) => Exit::Next,
                Action::Jump(_) => Exit::Jump(target),
                Action::JumpIf { value, split, .. }
                    if node.inputs.iter().any(|&it| self.uniformity.varies[it]) =>
                {
                    let (next, mut step) = (kernel.blocks.len() + 1, self.step(node, split));
                    step.place.offset = if value == (target >= next) { 0 } else { u32::MAX };
                    kernel.steps.push(step);
                    Exit::Branch { staying: target.min(next), leaving: target.max(next) }
                }
                Action::JumpIf { value, .. } => {
                    Exit::UniformBranch(self.allocation.slots[node.inputs[0]], value, target)
                }
            };
            let steps = start..kernel.steps.len();
            kernel.steps.append(&mut parting);
            start = kernel.steps.len();
            kernel.blocks.push(Block { parting: steps.end..start, steps, exit });
        }
        let steps = start..kernel.steps.len();
        kernel.blocks.push(Block { steps, parting: 0..0, exit: Exit::Next });
    }

    fn step(&self, node: &Node, handler: Handler) -> Step {
        let slot = |&register: &usize| self.allocation.slots[register];
        Step {
            handler,
            result: node.result.as_ref().map(slot).unwrap_or_default(),
            inputs: std::array::from_fn(|at| node.inputs.get(at).map(slot).unwrap_or_default()),
            place: if let Action::Run(work) = node.action { work.place } else { Place::default() },
            is_uniform: node.result.is_some_and(|result| !self.uniformity.varies[result]),
        }
    }

    fn steps(&self, node: &Node, steps: &mut Vec<Step>) {
        let is_wide = node.result.is_some_and(|result| self.function.registers[result].is_wide);
        let is_masked = node.result.is_some_and(|result| self.uniformity.is_masked[result]);
        let copy = if is_masked { warp::masked_copy } else { warp::copy };
        let mut step = self.step(node, copy(self.set, is_wide));
        let mut action = node.action;
        if let Action::Run(work @ Work { form: Some(Form::Select), .. }) = &mut action
            && !self.uniformity.varies[node.inputs[2]]
        {
            work.handler = warp::copy_either(self.set);
        }
        match action {
            Action::Run(work) if is_masked => {
                let spare = self.allocation.spare[usize::from(is_wide)];
                steps.push(Step { handler: work.handler, result: spare, ..step });
                step.inputs[0] = spare;
            }
            Action::Run(work) => {
                step.handler = work.uniform.filter(|_| step.is_uniform).unwrap_or(work.handler);
            }
            _ if step.inputs[0] == step.result => return,
            _ => {}
        }
        steps.push(step);
    }
}
