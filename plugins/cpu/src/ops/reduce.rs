//! The `reduce` primitive.
//!
//! Outputs are computed in groups. A group's values arrive a tile at a time, and the tiles' totals
//! are combined pairwise. The whole tree follows from the layout, so threads never change a result.

use std::cmp::Reverse;
use std::ops::Range;

use registry_core::expr::Expr;
use registry_core::{DType, DeviceError, Reducer};
use smallvec::SmallVec;

use crate::device::CpuDevice;
use crate::layout::{Axes, Axis, Offsets, Runs, View};
use crate::loops::{self, Fold, Loop, Patch};
use crate::memory::{ALIGNMENT, Address, Scratch};
use crate::program::{Machine, Program, Tile};

/// An axis shorter than this is a poor one for vector loops.
const SHORT: usize = 8;
/// The most values that are added to a total one after another.
const LONGEST_CHAIN: usize = 32;
/// Few groups are cut into parts, to give about this many jobs.
const JOBS: usize = 128;
const FEWEST_TILES_IN_A_PART: usize = 64;

pub struct Reduce {
    pub program: Program,
    fold: Fold,
    to_output: SmallVec<[Loop; 2]>,
}

struct Plan {
    kept: Axes,
    /// A run is a group of outputs.
    groups: Runs,
    reduced: Axes,
    /// A run is what one tile holds for each output.
    spans: Runs,
    /// Whether outputs are a tile's columns, not its rows.
    by_column: bool,
    /// Tiles in a group.
    tiles: usize,
    /// Parts in a group.
    parts: usize,
}

impl Plan {
    fn new(program: &Program, inputs: &[View<'_>], output: View<'_>) -> Self {
        let (shape, sources) = (inputs[0].shape, program.sources());
        let axis = |at, output_step| program.axis(inputs, at, shape[at], output_step);
        let rank = output.shape.len();
        let mut kept = Axes::new(sources + 1, (0..rank).map(|at| axis(at, output.step(at))));
        let mut reduced: SmallVec<[Axis; 2]> = (rank..shape.len()).map(|at| axis(at, 0)).collect();
        reduced.sort_by_key(|axis| Reverse(axis.distance(sources)));
        let mut reduced = Axes::new(sources + 1, reduced);

        let nearest = |axis: &Axis| (Reverse(axis.len.min(SHORT)), axis.distance(sources));
        let (across, along) = (kept.take_least(nearest), reduced.take_least(nearest));
        let by_column = nearest(&across) < nearest(&along);
        let (groups, spans);
        if by_column {
            groups = Runs::new(across, program.block);
            spans = Runs::new(along, LONGEST_CHAIN.min(program.block / groups.run_len));
        } else {
            spans = Runs::new(along, program.block);
            groups = Runs::new(across, program.block / spans.run_len);
        }
        let tiles = reduced.count() * spans.count;
        let parts =
            (JOBS / (kept.count() * groups.count)).min(tiles / FEWEST_TILES_IN_A_PART).max(1);
        Self { kept, groups, reduced, spans, by_column, tiles, parts }
    }

    fn group(&self, number: usize) -> Group {
        let mut offsets = Offsets::from_elem(0, self.groups.axis.steps.len());
        let (len, number) = self.groups.locate(number, &mut offsets);
        self.kept.locate(number, &mut offsets);
        Group { offsets, len }
    }

    fn part(&self, part: usize) -> Range<usize> {
        let (each, extra) = (self.tiles / self.parts, self.tiles % self.parts);
        let start = |part: usize| part * each + part.min(extra);
        start(part)..start(part + 1)
    }

    /// The bytes that hold a value of any dtype for each output of a group.
    fn pitch(&self) -> usize {
        (self.groups.run_len * size_of::<u64>()).next_multiple_of(ALIGNMENT)
    }
}

struct Group {
    offsets: Offsets,
    len: usize,
}

/// One run of a reduction.
struct Reduction<'a> {
    device: &'a CpuDevice,
    reduce: &'a Reduce,
    plan: Plan,
    output: View<'a>,
}

impl Reduce {
    pub fn new(
        expr: &Expr,
        reducer: Reducer,
        inputs: &[DType],
        output: DType,
    ) -> Result<Self, DeviceError> {
        let program = Program::new(expr, inputs)?;
        let dtype = program.dtype;
        let refusal = || DeviceError::Unsupported(format!("a reduction of {dtype} to {output}"));
        let fold = Fold::new(reducer, dtype).ok_or_else(refusal)?;
        Ok(Self { program, fold, to_output: loops::cast(dtype, output).ok_or_else(refusal)? })
    }

    /// # Safety
    ///
    /// The inputs have one shape, which begins with the output's, and share no memory with it.
    pub unsafe fn run(
        &self,
        device: &CpuDevice,
        inputs: &[View<'_>],
        scalars: &[u64],
        output: View<'_>,
    ) {
        let plan = Plan::new(&self.program, inputs, output);
        let reduction = Reduction { device, reduce: self, plan, output };
        let plan = &reduction.plan;
        let (groups, parts, pitch) =
            (plan.kept.count() * plan.groups.count, plan.parts, plan.pitch());
        let tile_len = plan.groups.run_len * plan.spans.run_len;
        let cost = (plan.tiles / parts * tile_len).saturating_mul(self.program.cost);
        // Totals for each level of the tree, and at least two.
        let spare = (plan.tiles.ilog2() as usize + 2) * pitch;
        let partials = (parts > 1).then(|| Scratch::new(groups * parts * pitch));
        let partials = partials.as_ref().map(Scratch::start);
        device.workers.split(groups * parts, cost, &|jobs| {
            let mut machine = Machine::new(device, &self.program, inputs, scalars, tile_len, spare);
            let stack = machine.spare();
            for job in jobs {
                let group = plan.group(job / parts);
                let totals = partials.map_or(stack, |partials| partials.add(job * pitch));
                let above = stack.add(pitch);
                // SAFETY: each job has its own totals and outputs, and each machine its own stack.
                unsafe {
                    reduction.total(&mut machine, &group, plan.part(job % parts), totals, above);
                    if parts == 1 {
                        reduction.store(&group, totals, above);
                    }
                }
            }
        });
        let Some(partials) = partials else { return };
        for number in 0..groups {
            let (group, totals) = (plan.group(number), partials.add(number * parts * pitch));
            // SAFETY: the jobs have filled the totals of each part, of which there are two or more.
            unsafe {
                reduction.merge_parts(&group, totals, parts);
                reduction.store(&group, totals, totals.add(pitch));
            }
        }
    }
}

impl Reduction<'_> {
    /// Combines some of a group's tiles into `totals`.
    ///
    /// # Safety
    ///
    /// `totals` has room for a group, and `stack` for one more each time `tiles` can be halved.
    unsafe fn total(
        &self,
        machine: &mut Machine<'_>,
        group: &Group,
        tiles: Range<usize>,
        totals: Address,
        stack: Address,
    ) {
        let (plan, fold) = (&self.plan, self.reduce.fold);
        let chain = tiles.len() * if plan.by_column { plan.spans.run_len } else { 4 };
        if chain > LONGEST_CHAIN {
            let middle = tiles.start + tiles.len() / 2;
            // SAFETY: each half needs one level fewer.
            return unsafe {
                self.total(machine, group, tiles.start..middle, totals, stack);
                self.total(machine, group, middle..tiles.end, stack, stack.add(plan.pitch()));
                self.merge(group, totals, stack);
            };
        }
        let mut offsets = group.offsets.clone();
        let offsets = offsets.as_mut_slice();
        for number in tiles.clone() {
            offsets.copy_from_slice(&group.offsets);
            let (span, outer) = plan.spans.locate(number, offsets);
            plan.reduced.locate(outer, offsets);
            let (kept, reduced) = (&plan.groups.axis, &plan.spans.axis);
            let (fold, axes, shape) = if plan.by_column {
                (fold.columns, [reduced, kept], [span, group.len])
            } else {
                (fold.rows, [kept, reduced], [group.len, span])
            };
            // SAFETY: the tile is within the inputs, and gives a total for each of the group.
            unsafe {
                let values = machine.evaluate(&Tile { offsets, axes, shape }, None);
                fold(self.device.instructions.arch, totals, values, shape, number == tiles.start);
            }
        }
    }

    /// # Safety
    ///
    /// Each address holds its own totals of the group.
    unsafe fn merge(&self, group: &Group, totals: Address, others: Address) {
        // SAFETY: the caller's promise.
        unsafe {
            (self.reduce.fold.columns)(
                self.device.instructions.arch,
                totals,
                others,
                [1, group.len],
                false,
            )
        };
    }

    /// # Safety
    ///
    /// `parts` sets of the group's totals follow each other from `totals`.
    unsafe fn merge_parts(&self, group: &Group, totals: Address, parts: usize) {
        if parts > 1 {
            let others = totals.add(parts / 2 * self.plan.pitch());
            // SAFETY: the two halves cover the caller's parts.
            unsafe {
                self.merge_parts(group, totals, parts / 2);
                self.merge_parts(group, others, parts - parts / 2);
                self.merge(group, totals, others);
            }
        }
    }

    /// # Safety
    ///
    /// `totals` holds the group's, and `spare` has room for as many. Both may be overwritten.
    unsafe fn store(&self, group: &Group, mut totals: Address, mut spare: Address) {
        for cast in &self.reduce.to_output {
            // SAFETY: the caller's promise.
            unsafe { cast.run(self.device.instructions.arch, spare, [totals; 3], group.len) };
            std::mem::swap(&mut totals, &mut spare);
        }
        let (size, last) = (self.output.dtype.size(), group.offsets.len() - 1);
        let start = self.output.start.offset(group.offsets[last]);
        let target = Patch { start, row_step: 0, column_step: self.plan.groups.axis.steps[last] };
        // SAFETY: the group is in the output.
        unsafe {
            loops::copy(size, Patch::packed(totals, size, group.len), target, [1, group.len])
        };
    }
}
