//! Finds which ops raised a device's fault flag, and which results were computed from theirs.

use std::sync::Arc;

use registry_core::{DType, DeviceError, Faults};
use registry_ir::Risk;
use registry_ir::passes::{Check, Evidence, extract};

use super::{Device, Plan};
use crate::Result;
use crate::storage::{Failure, Kept, Placed, Run};

/// What one node raised, and the words for it.
type Finding = Option<(Faults, String)>;

impl Device {
    /// Gives each of `runs` its verdict, and returns those of the faults `raised` that none explains.
    /// With `unsure`, other faults may have been raised too.
    ///
    /// The device is idle with its flag down, and nothing else that can fault is queued meanwhile.
    pub(super) fn examine(
        &self,
        runs: &[Arc<Run>],
        raised: Faults,
        unsure: bool,
    ) -> Result<Faults> {
        let (sought, mut findings) = (if unsure { !0 } else { raised.0 }, Vec::new());
        for run in runs {
            let kept = run.kept.get().unwrap_or_default();
            let checks = run.audited.audit.checks.iter();
            let found = checks.map(|check| self.look_again(run, &kept, check, sought));
            findings.push(found.collect::<Result<Vec<Finding>>>()?);
        }

        // A node that left no evidence, or didn't fault a second time, may have raised the rest.
        let explained =
            findings.iter().flatten().flatten().fold(0, |all, (faults, _)| all | faults.0);
        let mut unexplained = raised.0 & !explained;
        for (run, findings) in runs.iter().zip(&mut findings) {
            for (check, finding) in run.audited.audit.checks.iter().zip(&mut *findings) {
                let Risk::Hidden(possible) = check.risk else { continue };
                let others = if check.evidence == Evidence::Flag { 0 } else { explained };
                let faults = Faults(possible.0 & raised.0 & !others);
                if finding.is_none() && faults.0 != 0 {
                    *finding =
                        Some((faults, format!("in it or in a kernel queued beside it, {faults}")));
                    unexplained &= !faults.0;
                }
            }
            self.pass_on_failures(run, findings);
        }
        Ok(Faults(unexplained))
    }

    fn look_again(&self, run: &Run, kept: &Kept, check: &Check, sought: u32) -> Result<Finding> {
        match (&check.risk, check.evidence) {
            (Risk::Positions { allowed, ignored, noun, bound, .. }, Evidence::Witness(witness))
                if sought & Faults::INDEX_OUT_OF_RANGE.0 != 0 =>
            {
                let is_bad =
                    |position: &i64| !allowed.contains(position) && Some(*position) != *ignored;
                let bad = self.positions(&kept.witnesses[witness])?.into_iter().find(is_bad);
                let words = |bad| format!("{noun} {bad} is out of range for {bound}");
                Ok(bad.map(|bad| (Faults::INDEX_OUT_OF_RANGE, words(bad))))
            }
            (Risk::Hidden(possible), Evidence::Rerun) if sought & possible.0 != 0 => {
                let faults = match self.rerun(run, kept, check.node) {
                    // There is then no evidence, as for a node that kept none.
                    Err(error)
                        if matches!(
                            error.device_error(),
                            Some(DeviceError::OutOfMemory { .. })
                        ) =>
                    {
                        0
                    }
                    faults => faults?.0 & possible.0,
                };
                Ok((faults != 0).then(|| (Faults(faults), Faults(faults).to_string())))
            }
            _ => Ok(None),
        }
    }

    /// The elements of a tensor of indices, without the repeats that broadcasting makes.
    fn positions(&self, (storage, layout): &Placed) -> Result<Vec<i64>> {
        let repeated =
            (0..layout.rank()).filter(|&axis| layout.strides[axis] == 0 && layout.shape[axis] > 1);
        let places =
            repeated.fold(layout.clone(), |layout, axis| layout.narrow(axis, 0, 1, 1)).positions();
        let (Some(&first), Some(&last)) = (places.iter().min(), places.iter().max()) else {
            return Ok(Vec::new());
        };
        let (dtype, size) = (storage.buffer.dtype(), storage.buffer.dtype().size());
        let mut bytes = vec![0; (last - first + 1) as usize * size];
        storage
            .buffer
            .read(first as usize * size, &mut bytes)
            .map_err(|error| self.error(error))?;
        let element = |place: isize| {
            let bytes = &bytes[(place - first) as usize * size..][..size];
            match dtype {
                DType::I32 => bytemuck::pod_read_unaligned::<i32>(bytes).into(),
                DType::U32 => bytemuck::pod_read_unaligned::<u32>(bytes).into(),
                _ => bytemuck::pod_read_unaligned::<i64>(bytes),
            }
        };
        Ok(places.into_iter().map(element).collect())
    }

    /// Runs a node again, with all that leads up to it, and gives the faults that this raises.
    fn rerun(&self, run: &Run, kept: &Kept, node: usize) -> Result<Faults> {
        let (module, retained) = (&run.audited.module, &run.audited.audit.retained);
        let part = extract(module, module.nodes[node].outputs.to_vec(), |_| false);
        let is_read = |&(&input, _): &(&usize, _)| {
            part.inputs.iter().any(|it| it.value == module.inputs[input].value)
        };
        let inputs: Vec<_> =
            retained.iter().zip(&kept.retained).filter(is_read).map(|(_, it)| it).collect();
        let plan = Plan::of_module(self, part)?;
        plan.queue(self, &plan.buffers(self, &inputs, &[])?)?;
        match self.handle().wait(None) {
            Err(DeviceError::Fault(faults)) => Ok(faults),
            other => other.map(|_| Faults(0)).map_err(|error| self.error(error)),
        }
    }

    /// Gives a run its verdict: a value has failed if an operand of its node has, or the node itself.
    /// `findings` has one entry for each of the run's checks, or is empty if no node failed.
    pub(super) fn pass_on_failures(&self, run: &Run, findings: &[Finding]) {
        let (module, kept) = (&run.audited.module, run.kept.get().unwrap_or_default());
        let inherited =
            kept.inherited.iter().filter_map(|(input, doubt)| Some((input, doubt.failure()?)));
        if inherited.clone().next().is_none() && findings.iter().all(Option::is_none) {
            run.decide(Vec::new());
            return;
        }
        let mut failures: Vec<Option<Arc<Failure>>> = vec![None; module.value_count()];
        for (&input, failure) in inherited {
            failures[module.inputs[input].value.index()] = Some(Arc::clone(failure));
        }
        let mut findings = run.audited.audit.checks.iter().zip(findings).peekable();
        for (position, node) in module.nodes.iter().enumerate() {
            let own = findings
                .next_if(|(check, _)| check.node == position)
                .and_then(|(_, it)| it.as_ref());
            let failure =
                node.operands.iter().find_map(|operand| failures[operand.index()].clone());
            let failure = failure.or_else(|| {
                let (faults, detail) =
                    own.map(|(faults, words)| (*faults, format!("{}: {words}", node.name())))?;
                let failure = Arc::new(Failure {
                    faults,
                    detail,
                    thread: run.thread,
                    reported: false.into(),
                });
                self.local().watch.remember(&failure);
                Some(failure)
            });
            node.outputs.iter().for_each(|output| failures[output.index()].clone_from(&failure));
        }
        run.decide(module.kept().map(|value| failures[value.index()].clone()).collect());
    }
}
