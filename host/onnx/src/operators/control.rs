//! Branches and loops. A subgraph is recorded in place where that is possible, and driven otherwise.

use registry_runtime::Tensor;

use super::tensors::{axis_of, flipped, moved, picked, stacked};
use super::{Call, Operator, Outputs, operator};
use crate::stop::{Result, invalid, unsupported};
use crate::value::Value;
use crate::{Dim, ElementType};

pub(super) const OPERATORS: &[Operator] = &[
    operator("If", "then_branch else_branch", branch),
    operator("Loop", "body", repeat).exact(),
    operator(
        "Scan",
        "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
        scan,
    )
    .exact()
    .since(9),
    // An optional that holds a tensor is that tensor, and an empty one is an input that is left out.
    operator("OptionalHasElement", "", |c| {
        Ok(vec![Value::host(ElementType::BOOL, 0, [c.optional(0).is_some().into()])])
    })
    .exact(),
    operator("OptionalGetElement", "", |c| c.values(0)).exact(),
];

fn branch(c: &Call<'_>) -> Outputs {
    let [then, otherwise] = ["then_branch", "else_branch"];
    let (taken, other) = if c.integer(0)? != 0 { (then, otherwise) } else { (otherwise, then) };
    let outputs = c.subgraph(taken, Vec::new());
    // Real data could take either branch.
    if c.is_imagined() { outputs.or(c.subgraph(other, Vec::new())) } else { outputs }
}

/// The state of a loop, and what its passes have given so far.
struct Passes {
    state: Vec<Value>,
    gathered: Vec<(ElementType, Vec<Tensor>)>,
}

impl Passes {
    /// The state as the next pass's inputs. On the host, each new value would compile the body again.
    fn state(&self, c: &Call<'_>) -> Outputs {
        self.state.iter().map(|it| Ok(Value::device(it.element, it.tensor(c.device())?))).collect()
    }

    fn add(&mut self, c: &Call<'_>, mut outputs: Vec<Value>) -> Result<()> {
        if outputs.len() < self.state.len() {
            return invalid("its body has fewer outputs than it has state");
        }
        let slices = outputs.split_off(self.state.len());
        self.state = outputs;
        if self.gathered.is_empty() {
            self.gathered = slices.iter().map(|slice| (slice.element, Vec::new())).collect();
        }
        for ((_, all), slice) in self.gathered.iter_mut().zip(slices) {
            all.push(slice.tensor(c.device())?);
        }
        Ok(())
    }

    /// The last state, then `arrange` of each stack of slices.
    fn finish(
        mut self,
        c: &Call<'_>,
        arrange: impl Fn(usize, Tensor) -> Result<Tensor>,
    ) -> Outputs {
        let kept = self.state.len();
        if self.gathered.is_empty() {
            // With no pass, only the body's declarations say what a slice would have been.
            let graph = c.graph("body")?;
            let declared = &graph.outputs
                [graph.outputs.len().saturating_sub(c.node.outputs.len().saturating_sub(kept))..];
            for (position, output) in declared.iter().enumerate() {
                let Some(element) = output.element else {
                    return unsupported(
                        "it makes no pass, and its body doesn't declare its outputs' types",
                    );
                };
                let length = |dim: &Dim| if let Dim::Fixed(length) = dim { *length } else { 0 };
                let shape: Vec<usize> =
                    [0].into_iter().chain(output.shape.iter().flatten().map(length)).collect();
                self.state.push(Value::device(
                    element,
                    arrange(position, c.device().zeros(c.held(element)?, shape)?)?,
                ));
            }
        }
        for (position, (element, slices)) in self.gathered.iter().enumerate() {
            self.state.push(Value::device(*element, arrange(position, stacked(slices, 0)?)?));
        }
        Ok(self.state)
    }
}

fn repeat(c: &Call<'_>) -> Outputs {
    c.driven()?;
    let (most, mut goes_on) =
        (c.maybe_integer(0)?.unwrap_or(i64::MAX), c.maybe_integer(1)? != Some(0));
    let mut passes = Passes { state: c.values(2)?, gathered: Vec::new() };
    for pass in 0..if c.is_imagined() { 1 } else { most } {
        if !goes_on {
            break;
        }
        let number = Value::host(ElementType::I64, 0, [pass]).tensor(c.device())?;
        let counters =
            vec![Value::device(ElementType::I64, number), Value::host(ElementType::BOOL, 0, [1])];
        let mut outputs = c.subgraph("body", [counters, passes.state(c)?].concat())?.into_iter();
        let Some(condition) = outputs.next() else { return invalid("its body gives no condition") };
        // A loop that has a count and no condition of its own ignores its body's.
        if (c.optional(1).is_some() || c.optional(0).is_none()) && !c.is_imagined() {
            goes_on = condition.integers()? != [0];
        }
        passes.add(c, outputs.collect())?;
    }
    passes.finish(c, |_, stack| Ok(stack))
}

fn scan(c: &Call<'_>) -> Outputs {
    let Some(kept) = c.inputs.len().checked_sub(c.positive("num_scan_inputs", None)?) else {
        return invalid("it has fewer inputs than `num_scan_inputs`");
    };
    let entry = |name, at: usize| {
        Result::<_>::Ok(c.ints(name)?.and_then(|list| list.get(at).copied()).unwrap_or(0))
    };
    let mut sequences = Vec::new();
    for (at, value) in c.values(kept)?.into_iter().enumerate() {
        let x = moved(
            &value.tensor(c.device())?,
            axis_of(entry("scan_input_axes", at)?, value.shape().len())?,
            0,
        )?;
        sequences.push((
            value.element,
            if entry("scan_input_directions", at)? != 0 { flipped(&x, 0)? } else { x },
        ));
    }
    let steps = sequences[0].1.shape()[0];
    if sequences.iter().any(|(_, x)| x.shape()[0] != steps) {
        return invalid("its sequences differ in length");
    }
    c.unrolled(steps)?;
    let mut passes = Passes { state: c.values(0)?[..kept].to_vec(), gathered: Vec::new() };
    for step in 0..steps {
        let mut inputs = passes.state(c)?;
        for (element, x) in &sequences {
            inputs.push(Value::device(*element, picked(x, 0, step)?));
        }
        passes.add(c, c.subgraph("body", inputs)?)?;
    }
    passes.finish(c, |at, stack| {
        let stack =
            if entry("scan_output_directions", at)? != 0 { flipped(&stack, 0)? } else { stack };
        moved(&stack, 0, axis_of(entry("scan_output_axes", at)?, stack.shape().len())?)
    })
}
