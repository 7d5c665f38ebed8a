//! A program that is fused, with a buffer for each value.

use registry_core::ext::{self, Slot};
use registry_core::{OpSpec, Primitive};

use super::assign::{LiveRange, Sharing, assign};
use super::encoding::ByEncoding;
use super::{Program, Step, Work, fuse, in_place};
use crate::{Layout, Type};

/// The steps that run a module on one backend, in order, over numbered buffers.
///
/// The numbers run through `inputs`, `fresh`, `temporaries` and `scratch` in turn.
pub struct Schedule {
    /// The buffers of the module's inputs, then those of `tables`.
    pub inputs: Vec<Slot>,
    /// The words of each table that a decomposition made.
    pub tables: Vec<Vec<u32>>,
    /// The buffers that each run makes for its results.
    pub fresh: Vec<Slot>,
    /// The buffers that matter only during a run, and must have exactly these lengths.
    pub temporaries: Vec<Slot>,
    /// The same, but any longer buffer will do. They are in order of dtype, then of falling length.
    pub scratch: Vec<Slot>,
    /// The buffer and the layout of each of the module's results.
    pub results: Vec<(usize, Layout)>,
    steps: Vec<Step>,
    buffer_of: Vec<usize>,
}

/// A schedule's steps in the terms of the backend contract.
pub struct Dispatches {
    /// The distinct ops, each with whether the backend is to find its outputs.
    pub ops: Vec<(OpSpec, bool)>,
    /// The steps, which refer to those.
    pub steps: Vec<ext::Step>,
}

/// What one step does, for a person to read.
pub struct StepSummary<'a> {
    /// The name of the primitive or of the backend's kernel.
    pub kernel: &'a str,
    /// Whether it is a kernel of the backend's own.
    pub claimed: bool,
    /// Whether running it twice in a row leaves what running it once does.
    pub repeatable: bool,
    /// The ops that it computes, each by the number of its first output in the module.
    pub origins: &'a [u32],
    /// What it writes.
    pub outputs: Vec<Type>,
}

impl Schedule {
    pub(crate) fn new(mut program: Program, sharing: Sharing) -> Self {
        const NONE: usize = usize::MAX;
        fuse::fuse(&mut program);
        let pinned = in_place::resolve(&mut program);
        let roots = in_place::roots(&program);
        let (mut buffer_of, mut inputs) = (vec![NONE; roots.len()], Vec::new());
        for value in program.inputs.iter().copied() {
            buffer_of[value] = inputs.len();
            inputs.push(program.values[value]);
        }
        pinned.into_iter().for_each(|(value, input)| buffer_of[value] = input);
        let mut fresh = Vec::new();
        for root in program.results.iter().map(|val| roots[val.value]) {
            if buffer_of[root] == NONE {
                buffer_of[root] = inputs.len() + fresh.len();
                fresh.push(program.values[root]);
            }
        }

        // A backend that finds an op's outputs is never told how long their buffers are.
        let mut exact = vec![sharing == Sharing::SameLength; roots.len()];
        for step in program.steps.iter().filter(|step| step.finds_outputs()) {
            let outputs = step.outputs.iter().map(|output| output.value);
            let values = step.inputs.iter().map(|input| input.value).chain(outputs);
            values.for_each(|value| exact[roots[value]] = true);
        }
        let busy = in_place::busy_until(&program, &roots, &program.results);
        let mut last_write = vec![0; roots.len()];
        let mut unplaced = Vec::new();
        for (position, step) in program.steps.iter().enumerate() {
            for value in step.outputs.iter().map(|output| output.value) {
                last_write[roots[value]] = position;
                if roots[value] == value && buffer_of[value] == NONE {
                    unplaced.push((value, position));
                }
            }
        }
        let mut next = inputs.len() + fresh.len();
        let [temporaries, scratch] = [Sharing::SameLength, Sharing::BestFit].map(|sharing| {
            let is_exact = sharing == Sharing::SameLength;
            let values = unplaced.iter().filter(|(value, _)| exact[*value] == is_exact);
            let live = values.clone().map(|&(value, first)| LiveRange {
                slot: program.values[value],
                first,
                last: last_write[value].max(busy[value].saturating_sub(1)),
            });
            let (buffers, assigned) = assign(&live.collect::<Vec<_>>(), sharing);
            values.zip(assigned).for_each(|((value, _), buffer)| buffer_of[*value] = next + buffer);
            next += buffers.len();
            buffers
        });

        let buffer_of: Vec<usize> = roots.iter().map(|&root| buffer_of[root]).collect();
        let mut tables: Vec<_> = program.tables.into_iter().collect();
        tables.sort_unstable_by_key(|(_, position)| *position);
        let results = program.results.into_iter().map(|val| (buffer_of[val.value], val.layout));
        Self {
            inputs,
            tables: tables.into_iter().map(|(words, _)| words).collect(),
            fresh,
            temporaries,
            scratch,
            results: results.collect(),
            steps: program.steps,
            buffer_of,
        }
    }

    /// Every buffer in order, when those that stand for [`scratch`](Self::scratch) are `scratch`.
    pub fn buffers(&self, scratch: &[Slot]) -> Vec<Slot> {
        [&self.inputs, &self.fresh, &self.temporaries, scratch].concat()
    }

    /// The number of steps.
    pub fn len(&self) -> usize {
        self.steps.len()
    }

    /// Whether there is nothing to run, as when every result is a view.
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// The steps as a backend takes them, to be run on [`buffers`](Self::buffers).
    pub fn dispatches(&self, buffers: &[Slot]) -> Dispatches {
        let (mut known, mut ops) = (ByEncoding::default(), Vec::new());
        let buffer = |value: usize| buffers[self.buffer_of[value]];
        let steps = self.steps.iter().map(|step| {
            let found = known.get(|key| {
                match &step.work {
                    Work::Primitive(primitive) => key.add((0u8, primitive)),
                    Work::Named(named) => {
                        let attachment = named.attachment.as_ref().map(|it| it.as_ptr());
                        key.add((1u8, &named.name, &named.attrs, attachment));
                    }
                }
                key.add(step.inputs.len());
                step.inputs.iter().for_each(|it| key.add((buffer(it.value), &it.layout)));
                step.outputs
                    .iter()
                    .for_each(|it| key.add((buffer(it.value), &it.shape, it.in_place)));
            });
            let mut dispatch = ext::Step::default();
            dispatch.op = found.unwrap_or_else(|| {
                ops.push((step.spec(buffer), step.finds_outputs()));
                known.insert_latest(ops.len() - 1)
            });
            dispatch.inputs = step.inputs.iter().map(|val| self.buffer_of[val.value]).collect();
            dispatch.outputs = step.outputs.iter().map(|val| self.buffer_of[val.value]).collect();
            dispatch.scalars.clone_from(&step.scalars);
            dispatch
        });
        let steps = steps.collect();
        Dispatches { ops, steps }
    }

    /// What each step does.
    pub fn summaries(&self) -> impl Iterator<Item = StepSummary<'_>> {
        let buffers = self.buffers(&self.scratch);
        self.steps.iter().map(move |step| {
            let overwrites = step.outputs.iter().any(|output| output.in_place.is_some());
            let (kernel, claimed, only_sets) = match &step.work {
                Work::Named(named) => (named.name.as_str(), true, false),
                Work::Primitive(primitive) => {
                    let set = registry_core::UpdateMode::Set;
                    let sets = matches!(primitive, Primitive::Update { mode, .. } if *mode == set);
                    (primitive.name(), false, sets)
                }
            };
            let outputs = (step.outputs.iter()).map(|output| {
                Type::new(buffers[self.buffer_of[output.value]].dtype, &output.shape)
            });
            StepSummary {
                kernel,
                claimed,
                repeatable: !overwrites || only_sets,
                origins: &step.origins,
                outputs: outputs.collect(),
            }
        })
    }
}
