//! `argmax`: finds each tile's peak at full speed, and its position only if it is a new best.

use std::ops::Range;

use registry_core::sync::Mutex;
use registry_core::{DType, DeviceError, OpSpec, Reducer};
use smallvec::SmallVec;

use super::decline;
use crate::device::CpuDevice;
use crate::layout::{Axes, Runs, View};
use crate::loops::{Fold, Number};
use crate::program::{Machine, Program, Tile};

/// The part of the axis in a tile whose outputs are neighbours in memory.
const TRANSPOSED_SPAN: usize = 64;

pub struct Argmax {
    axis: usize,
    widen: Program,
    max: Fold,
}

/// A value, and its position along the axis.
#[derive(Clone, Copy)]
struct Best<T>(T, usize);

fn beats<T: Number>(value: T, best: T) -> bool {
    value > best || (value.is_nan() && !best.is_nan())
}

fn position<T: Number>(row: &[T], peak: T) -> usize {
    const CHUNK: usize = 32;
    // Only the peak and NaN are not less than the peak, and nothing is less than NaN.
    let found = |value: T| (value >= peak) | value.is_nan();
    let has_it = |chunk: &&[T; CHUNK]| chunk.iter().fold(false, |any, &value| any | found(value));
    let skipped = CHUNK * row.as_chunks().0.iter().take_while(|chunk| !has_it(chunk)).count();
    skipped + row[skipped..].iter().take_while(|&&value| !found(value)).count()
}

impl Argmax {
    pub fn new(op: &OpSpec) -> Result<Self, DeviceError> {
        op.only_attrs(&["axis"])?;
        let refusal = || decline(op, "without one input and one axis to remove");
        let ([input], output) = (&op.inputs[..], &op.outputs[0]) else { return Err(refusal()) };
        let axis = op.int("axis").and_then(|axis| usize::try_from(axis).ok());
        let fits = output.dtype == DType::I32 && output.shape.len() + 1 == input.shape.len();
        let axis = axis.filter(|&axis| fits && axis < input.shape.len()).ok_or_else(refusal)?;
        let wide = if input.dtype == DType::Bool { DType::U32 } else { input.dtype.widened() };
        let max = Fold::new(Reducer::Max, wide).ok_or_else(refusal)?;
        Ok(Self { axis, widen: Program::cast(input.dtype, wide)?, max })
    }

    /// # Safety
    ///
    /// The operands are those of this op.
    pub unsafe fn run(&self, device: &CpuDevice, input: View<'_>, output: View<'_>) {
        let (program, inputs) = (&self.widen, &[input]);
        let axis = |at, output_step| program.axis(inputs, at, input.shape[at], output_step);
        let kept = |at| axis(at + usize::from(at >= self.axis), output.step(at));
        let mut kept = Axes::new(2, (0..output.shape.len()).map(kept));
        let (across, along) = (kept.take_least(|axis| axis.distance(1)), axis(self.axis, 0));
        let longest = if program.is_transposed(&along, &across) {
            TRANSPOSED_SPAN.max(program.block / across.len)
        } else {
            program.block
        };
        let spans = Runs::new(along, longest);
        let groups = Runs::new(across, program.block / spans.run_len);
        let search = Search { device, argmax: self, inputs, output, kept, groups, spans };
        // SAFETY: the caller's promise, and each type is the program's.
        unsafe {
            match program.dtype {
                DType::F32 => search.run::<f32>(),
                DType::F64 => search.run::<f64>(),
                DType::I32 => search.run::<i32>(),
                DType::I64 => search.run::<i64>(),
                _ => search.run::<u32>(),
            }
        }
    }
}

struct Search<'a> {
    device: &'a CpuDevice,
    argmax: &'a Argmax,
    inputs: &'a [View<'a>],
    output: View<'a>,
    kept: Axes,
    /// A run is a group of outputs.
    groups: Runs,
    /// A run is what one tile holds for each output.
    spans: Runs,
}

type Bests<T> = SmallVec<[Best<T>; 4]>;

impl Search<'_> {
    /// # Safety
    ///
    /// The views are live, and `T` is the program's dtype.
    unsafe fn run<T: Number>(&self) {
        let (program, workers) = (&self.argmax.widen, &self.device.workers);
        let tile_len = self.groups.run_len * self.spans.run_len;
        let peaks = self.groups.run_len * size_of::<T>();
        let machine = || Machine::new(self.device, program, self.inputs, &[], tile_len, peaks);
        let (groups, spans) = (self.kept.count() * self.groups.count, self.spans.count);
        if groups >= workers.threads() || spans == 1 {
            return workers.split(groups, spans * tile_len, &|groups| {
                let mut machine = machine();
                for group in groups {
                    // SAFETY: the caller's promise, and no other thread has this group.
                    unsafe { self.store::<T>(group, &self.scan(&mut machine, group, 0..spans)) };
                }
            });
        }
        for group in 0..groups {
            let parts = Mutex::new(Vec::new());
            workers.split(spans, tile_len, &|spans| {
                // SAFETY: the caller's promise.
                let bests = unsafe { self.scan::<T>(&mut machine(), group, spans.clone()) };
                parts.lock().push((spans.start, bests));
            });
            let mut parts = parts.into_inner();
            parts.sort_by_key(|(start, _)| *start);
            let mut bests = parts.remove(0).1;
            for (_, later) in parts {
                let pairs = bests.iter_mut().zip(later);
                pairs
                    .filter(|(best, new)| beats(new.0, best.0))
                    .for_each(|(best, new)| *best = new);
            }
            // SAFETY: the caller's promise.
            unsafe { self.store(group, &bests) };
        }
    }

    /// The offsets of a group in the input and the output, and its length.
    fn locate(&self, group: usize) -> ([isize; 2], usize) {
        let mut offsets = [0; 2];
        let (len, outer) = self.groups.locate(group, &mut offsets);
        self.kept.locate(outer, &mut offsets);
        (offsets, len)
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run), and the machine's spare bytes hold a `T` for each of a group.
    unsafe fn scan<T: Number>(
        &self,
        machine: &mut Machine<'_>,
        group: usize,
        spans: Range<usize>,
    ) -> Bests<T> {
        let (origin, rows) = self.locate(group);
        let mut bests = Bests::<T>::new();
        for span in spans {
            let mut offsets = origin;
            let (len, _) = self.spans.locate(span, &mut offsets);
            let axes = [&self.groups.axis, &self.spans.axis];
            let tile = Tile { offsets: &offsets, axes, shape: [rows, len] };
            // SAFETY: the tile is within the input, and has a peak for each row.
            let (values, peaks) = unsafe {
                let values = machine.evaluate(&tile, None);
                (self.argmax.max.rows)(
                    self.device.instructions.arch,
                    machine.spare(),
                    values,
                    tile.shape,
                    true,
                );
                (values.slice::<T>(rows * len), machine.spare().slice::<T>(rows))
            };
            for (at, (row, &peak)) in values.chunks_exact(len).zip(peaks).enumerate() {
                let found = || Best(peak, span * self.spans.run_len + position(row, peak));
                match bests.get_mut(at) {
                    None => bests.push(found()),
                    Some(best) if beats(peak, best.0) => *best = found(),
                    Some(_) => {}
                }
            }
        }
        bests
    }

    /// # Safety
    ///
    /// The output is live, and no other thread has this group.
    unsafe fn store<T>(&self, group: usize, bests: &[Best<T>]) {
        let first = self.output.start.offset(self.locate(group).0[1]);
        for (at, best) in (0..).zip(bests) {
            // SAFETY: the group is in the output.
            unsafe { *first.offset(at * self.groups.axis.steps[1]).ptr() = best.1 as i32 };
        }
    }
}
