//! What a compiled graph runs, for a person to read.

use std::fmt;
use std::ops::Range;

use registry_ir::Role;
use rustc_hash::{FxHashMap, FxHashSet};

use super::scratch::bytes;
use super::specialise::{Binding, Specialised};
use crate::device::Device;
use crate::size;

/// What a graph runs for one signature, and in how much memory. It prints as a table.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Explanation {
    /// The graph's ops as text, after constants have been folded and patterns rewritten.
    pub module: String,
    /// The kernels that it launches, in order.
    pub steps: Vec<Step>,
    /// Where the steps run, if it is a model with a fallback device. Otherwise there are none.
    pub regions: Vec<Region>,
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

/// Steps that run one after another on one device, in a model that has a fallback.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Region {
    /// The id of the device.
    pub device: String,
    /// The positions of the steps.
    pub steps: Range<usize>,
    /// On the fallback, each node that is there, with the reason. On the other device there are none.
    pub reasons: Vec<String>,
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
            regions: Vec::new(),
            constant_bytes: constants.sum(),
            state_bytes: state.map(|input| module.type_of(input.value).bytes()).sum(),
            result_bytes: bytes(&schedule.fresh),
            scratch_bytes: bytes(&schedule.temporaries) + bytes(&schedule.scratch),
            shared_scratch_bytes,
        }
    }

    /// This, with all its steps as one region.
    pub(super) fn into_region(mut self, device: &Device, reasons: &[String]) -> Self {
        let (device, steps) = (device.id().to_owned(), 0..self.steps.len());
        self.module.insert_str(0, &format!("On {device}:\n"));
        self.regions.extend((!steps.is_empty()).then(|| Region {
            device,
            steps,
            reasons: reasons.into(),
        }));
        self
    }

    /// Adds what runs after this.
    #[doc(hidden)]
    pub fn append(&mut self, later: Self) {
        let (before, gap) = (self.steps.len(), if self.module.is_empty() { "" } else { "\n\n" });
        for Region { device, steps, reasons } in later.regions {
            let steps = before + steps.start..before + steps.end;
            match self.regions.last_mut().filter(|last| last.device == device) {
                Some(last) => {
                    last.steps.end = steps.end;
                    last.reasons.extend(reasons);
                }
                None => self.regions.push(Region { device, steps, reasons }),
            }
        }
        self.module += &format!("{gap}{}", later.module);
        self.steps.extend(later.steps);
        self.constant_bytes += later.constant_bytes;
        self.result_bytes += later.result_bytes;
        self.scratch_bytes += later.scratch_bytes;
        self.shared_scratch_bytes += later.shared_scratch_bytes;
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

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.steps.len() {
            0 | 1 => write!(f, "step {} runs on {}", self.steps.start, self.device)?,
            _ => write!(
                f,
                "steps {} to {} run on {}",
                self.steps.start,
                self.steps.end - 1,
                self.device
            )?,
        }
        self.reasons.iter().try_for_each(|reason| write!(f, "\n  {reason}"))
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n", self.module)?;
        self.write_table(f, &[], |_| Vec::new())?;
        if !self.regions.is_empty() {
            writeln!(f)?;
            self.regions.iter().try_for_each(|region| writeln!(f, "{region}"))?;
        }
        let [constants, state, results, scratch] =
            [self.constant_bytes, self.state_bytes, self.result_bytes, self.scratch_bytes]
                .map(|it| size(it as u64));
        write!(
            f,
            "\nmemory: {constants} of constants, {state} of state, {results} of results, {scratch} of scratch"
        )
    }
}
