//! What a compiled graph runs, for a person to read.

use std::fmt;

use registry_ir::Role;
use rustc_hash::{FxHashMap, FxHashSet};

use super::scratch::bytes;
use super::specialise::{Binding, Specialised};
use crate::device::Device;
use crate::size;

/// What a graph runs for one signature, and in how much memory. It prints as a table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// The graph's ops as text, after constants have been folded and patterns rewritten.
    pub module: String,
    /// The kernels that it launches, in order.
    pub steps: Vec<Step>,
    /// The bytes of the captured and folded constants that it reads.
    pub constant_bytes: usize,
    /// The bytes of the state that it updates.
    pub state_bytes: usize,
    /// The bytes of the results of one run.
    pub result_bytes: usize,
    /// The bytes that it needs for values that matter only during a run.
    pub scratch_bytes: usize,
    /// The bytes of scratch memory that the graph holds on the device now, for all its signatures.
    pub shared_scratch_bytes: usize,
}

/// One kernel launch of a graph.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    /// The id of the device that runs it.
    pub device: String,
    /// The name of the backend's kernel or of the primitive.
    pub kernel: String,
    /// Whether it is a kernel of the backend's own, and not a primitive.
    pub native: bool,
    /// The ops that are fused into it, in whole or in part. A copy that keeps state apart has none.
    pub ops: Vec<String>,
    /// The dtype and shape of each output, such as `f32[8, 64]`.
    pub outputs: Vec<String>,
    /// The bytes that it writes.
    pub bytes: usize,
}

impl Explanation {
    pub(super) fn new(
        device: &Device,
        specialised: &Specialised,
        shared_scratch_bytes: usize,
    ) -> Self {
        let (module, schedule) =
            (specialised.executable.module(), &specialised.executable.schedule);
        let names: FxHashMap<usize, &str> =
            module.nodes.iter().map(|node| (node.outputs[0].index(), node.name())).collect();
        let steps = schedule.summaries().map(|step| Step {
            device: device.id().to_owned(),
            kernel: step.kernel.to_owned(),
            native: step.claimed,
            ops: step.origins.iter().map(|&origin| names[&(origin as usize)].to_owned()).collect(),
            outputs: step.outputs.iter().map(ToString::to_string).collect(),
            bytes: step.outputs.iter().map(|output| output.bytes()).sum(),
        });
        let mut counted = FxHashSet::default();
        let constants = specialised.bindings.iter().filter_map(|binding| match binding {
            Binding::Constant(storage) if counted.insert(std::sync::Arc::as_ptr(storage)) => {
                Some(storage.bytes())
            }
            _ => None,
        });
        let state = module.inputs.iter().filter(|input| input.role == Role::State);
        Self {
            module: module.to_string(),
            steps: steps.collect(),
            constant_bytes: constants.sum(),
            state_bytes: state.map(|input| module.type_of(input.value).bytes()).sum(),
            result_bytes: bytes(&schedule.fresh),
            scratch_bytes: bytes(&schedule.temporaries) + bytes(&schedule.scratch),
            shared_scratch_bytes,
        }
    }

    /// Writes the steps as a table, with the columns `extra` between the number and the rest.
    pub(super) fn write_table(
        &self,
        f: &mut fmt::Formatter<'_>,
        headings: &[&str],
        extra: impl Fn(usize) -> Vec<String>,
    ) -> fmt::Result {
        let fixed = ["DEVICE", "KERNEL", "OUTPUT", "OPS"];
        let heading =
            ["STEP"].iter().chain(headings).chain(&fixed).map(|&it| it.to_owned()).collect();
        let rows = self.steps.iter().enumerate().map(|(position, step)| {
            let kernel = format!("{}{}", step.kernel, if step.native { " (native)" } else { "" });
            let rest = [step.device.clone(), kernel, step.outputs.join(", "), step.label()];
            [position.to_string()].into_iter().chain(extra(position)).chain(rest).collect()
        });
        let rows: Vec<Vec<String>> = [heading].into_iter().chain(rows).collect();
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        let widths: Vec<usize> = (0..rows[0].len()).filter_map(width).collect();
        for row in &rows {
            let cell = |(column, (text, &width)): (usize, (&String, &usize))| match column
                <= headings.len()
            {
                true => format!("{text:>width$}"),
                false => format!("{text:width$}"),
            };
            let cells: Vec<String> = row.iter().zip(&widths).enumerate().map(cell).collect();
            writeln!(f, "{}", cells.join("  ").trim_end())?;
        }
        Ok(())
    }
}

impl Step {
    /// Its ops in one phrase.
    pub(super) fn label(&self) -> String {
        if self.ops.is_empty() { "copy".to_owned() } else { self.ops.join(" + ") }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n", self.module)?;
        self.write_table(f, &[], |_| Vec::new())?;
        let [constants, state, results, scratch] =
            [self.constant_bytes, self.state_bytes, self.result_bytes, self.scratch_bytes]
                .map(|it| size(it as u64));
        write!(
            f,
            "\nmemory: {constants} of constants, {state} of state, {results} of results, {scratch} of scratch"
        )
    }
}
