//! Turns steps that write buffers into one pure function. A single op is a graph of one step.

use std::sync::Arc;

use registry_core::ext::{GraphSpec, Slot};
use registry_core::{DType, DeviceError, OpSpec};

use super::expr::Operand;
use super::module::{Module, Type, Word};
use super::value::Value;
use super::{Target, op, view};

/// A buffer of a dispatch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    Input(usize),
    Output(usize),
}

/// A module, and how to call it.
///
/// Its arguments are `arguments`, then the fault flag if it `raises`, then its `words` as one `i64`
/// buffer if it has any. Its results are `results`, then the new fault flag if it `raises`.
#[derive(Debug)]
pub struct Program {
    pub text: Arc<str>,
    /// An argument that is also an output is donated.
    pub arguments: Vec<Port>,
    /// The output of the dispatch that each result becomes, and its length.
    pub results: Vec<(usize, usize)>,
    pub raises: bool,
    pub words: Vec<Word>,
    pub wants_tuning: bool,
}

impl Program {
    /// The program of a primitive or a claimed op.
    pub fn of_op(op: &OpSpec, target: Target) -> Result<Self, DeviceError> {
        op::check_claimed(op, target)?;
        let module = Module::new(target);
        let operands = op.inputs.iter().chain(&op.outputs);
        let slots: Vec<_> = operands.map(|view| Slot::new(view.dtype, view.buffer_len)).collect();
        let inputs: Vec<_> = (0..op.inputs.len()).collect();
        let output = op.outputs[0].in_place.unwrap_or(inputs.len());
        let mut memory = Memory::new(&module, &slots, &inputs, &[output]);
        memory.run(op, &inputs, output)?;
        Ok(memory.finish())
    }

    /// The program of a graph whose steps refer to `ops`, all of which are claimed.
    pub fn of_graph(
        graph: &GraphSpec,
        ops: &[OpSpec],
        target: Target,
    ) -> Result<Self, DeviceError> {
        let module = Module::new(target);
        let mut memory = Memory::new(&module, &graph.slots, &graph.inputs, &graph.outputs);
        for step in &graph.steps {
            let op = &ops[step.op];
            module.fix_scalars(&step.scalars);
            // A graph is compiled for many runs, where a lone product may be one of many shapes.
            if op.name == "matmul" && super::linalg::is_worth_tuning(op) {
                module.ask_for_tuning();
            }
            memory.run(op, &step.inputs, step.outputs[0])?;
        }
        Ok(memory.finish())
    }

    /// How many tensors `@main` returns.
    pub fn result_count(&self) -> usize {
        self.results.len() + usize::from(self.raises)
    }
}

/// What a slot holds at one point of a program.
struct Contents<'m> {
    slot: Slot,
    /// The caller's buffer. A scratch slot has none.
    port: Option<Port>,
    /// What it held at the start, once something has needed that.
    initial: Option<Value<'m>>,
    /// The writes that still show, each shorter than the one before. They stay apart, so that
    /// reusing a large slot for a small value costs nothing.
    writes: Vec<Value<'m>>,
    /// Whether a later step may do arithmetic on any of it as it is.
    is_opaque: bool,
}

/// The slots of a program that is being written.
pub(super) struct Memory<'m> {
    module: &'m Module,
    slots: Vec<Contents<'m>>,
}

impl<'m> Memory<'m> {
    pub fn new(module: &'m Module, slots: &[Slot], inputs: &[usize], outputs: &[usize]) -> Self {
        let empty = |&slot| Contents {
            slot,
            port: None,
            initial: None,
            writes: Vec::new(),
            is_opaque: true,
        };
        let mut slots: Vec<_> = slots.iter().map(empty).collect();
        for (position, &slot) in inputs.iter().enumerate() {
            slots[slot].port = Some(Port::Input(position));
        }
        for (position, &slot) in outputs.iter().enumerate() {
            slots[slot].port = Some(Port::Output(position));
        }
        Self { module, slots }
    }

    fn run(&mut self, op: &OpSpec, inputs: &[usize], output: usize) -> Result<(), DeviceError> {
        let value = op::lower(self.module, op, |position, spec| {
            let value = view::load(self.read(inputs[position], view::reach(spec)), spec);
            Operand { value, is_opaque: self.slots[inputs[position]].is_opaque }
        })?;
        self.write(output, value);
        // A product may take in a bias, which changes no more than the order of its sum.
        let contents = &mut self.slots[output];
        contents.is_opaque =
            matches!(op.name.as_str(), "matmul" | "conv2d") && contents.writes.len() == 1;
        Ok(())
    }

    /// A flat value that holds at least the first `len` elements of a slot.
    pub fn read(&mut self, slot: usize, len: usize) -> Value<'m> {
        let (module, contents) = (self.module, &mut self.slots[slot]);
        let Slot { dtype, len: whole, .. } = contents.slot;
        let covering = contents.writes.iter().rposition(|write| write.count() >= len);
        let (base, later) = match covering {
            Some(at) => (contents.writes[at], &contents.writes[at + 1..]),
            None => {
                let initial = contents.initial.get_or_insert_with(|| match contents.port {
                    Some(_) => module.declare(Type::new(dtype, &[whole])),
                    None => module.bits(dtype, 0).splat(&[whole]),
                });
                (*initial, &contents.writes[..])
            }
        };
        later
            .iter()
            .fold(base, |under, &write| under.overwrite(&[module.bits(DType::I64, 0)], write))
    }

    /// Writes `value` from the start of a slot.
    pub fn write(&mut self, slot: usize, value: Value<'m>) {
        let writes = &mut self.slots[slot].writes;
        writes.retain(|write| write.count() > value.count());
        writes.push(value.flatten());
    }

    pub fn finish(mut self) -> Program {
        let (mut ports, mut arguments) = (Vec::new(), Vec::new());
        let (mut outputs, mut results) = (Vec::new(), Vec::new());
        for slot in 0..self.slots.len() {
            let Contents { slot: Slot { len, .. }, port: Some(port), .. } = self.slots[slot] else {
                continue;
            };
            let mut alias = None;
            if let (Port::Output(position), false) = (port, self.slots[slot].writes.is_empty()) {
                alias = Some(results.len());
                results.push(self.read(slot, len));
                outputs.push((position, len));
            }
            if let Some(initial) = self.slots[slot].initial {
                ports.push(port);
                arguments.push((initial, alias));
            }
        }
        let faults = self.module.faults();
        if let Some(faults) = faults {
            let flag = self.module.declare(Type::new(DType::U32, &[1]));
            arguments.push((flag, None));
            results.push(flag | faults.flatten());
        }
        let (text, words) = self.module.finish(&arguments, &results);
        Program {
            text: text.into(),
            arguments: ports,
            results: outputs,
            raises: faults.is_some(),
            words,
            wants_tuning: self.module.wants_tuning(),
        }
    }
}
