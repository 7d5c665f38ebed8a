//! The `gather` primitive, and `update` at indices.

use std::ops::Range;

use registry_core::{DType, DeviceError, Faults, UpdateMode};

use super::compensation::{Compensated, Corrections, Crowded};
use crate::device::CpuDevice;
use crate::layout::{Axes, Axis, Offsets, Runs, View};
use crate::loops::Number;
use crate::memory::Address;

/// How many indices are resolved at a time.
const BATCH: usize = 128;
const LONGEST_RUN: usize = 4096;

/// Elements of the indexed operand, and as many of the other one, with a step in bytes for each.
#[derive(Clone, Copy)]
struct Run {
    indexed: Address,
    listed: Address,
    steps: [isize; 2],
    len: usize,
}

/// A run for each index of a batch.
struct Batch<'a> {
    /// The run of index 0 and of the batch's first position.
    first: Run,
    /// The bytes between neighbours along the axis, in each operand.
    steps: [isize; 2],
    /// `None` is out of range.
    indices: &'a [Option<isize>],
}

type AddCorrected = unsafe fn(&Batch<'_>, &mut Corrections<'_>);

pub struct Indexed {
    axis: usize,
    gathers: bool,
    apply: unsafe fn(&Batch<'_>),
    /// What replaces `apply` where floats are added at an index that repeats often.
    apply_corrected: Option<AddCorrected>,
}

macro_rules! by_size {
    ($function:ident, $dtype:expr) => {
        match $dtype.size() {
            1 => $function::<u8>,
            2 => $function::<u16>,
            4 => $function::<u32>,
            _ => $function::<u64>,
        }
    };
}

impl Indexed {
    pub fn gather(axis: usize, dtype: DType) -> Self {
        Self { axis, gathers: true, apply: by_size!(gather, dtype), apply_corrected: None }
    }

    pub fn update(axis: usize, mode: UpdateMode, dtype: DType) -> Result<Self, DeviceError> {
        let apply = match (mode, dtype) {
            (UpdateMode::Set, _) => by_size!(set, dtype),
            (UpdateMode::Add, DType::F32) => add::<f32>,
            (UpdateMode::Add, DType::F64) => add::<f64>,
            (UpdateMode::Add, DType::I32 | DType::U32) => add::<i32>,
            (UpdateMode::Add, DType::I64) => add::<i64>,
            _ => return Err(DeviceError::Unsupported(format!("an update that adds {dtype}"))),
        };
        let apply_corrected: Option<AddCorrected> = match (mode, dtype) {
            (UpdateMode::Add, DType::F32) => Some(add_corrected::<f32>),
            (UpdateMode::Add, DType::F64) => Some(add_corrected::<f64>),
            _ => None,
        };
        Ok(Self { axis, gathers: false, apply, apply_corrected })
    }

    /// # Safety
    ///
    /// The operands are those of this gather or update.
    pub unsafe fn run(&self, device: &CpuDevice, inputs: &[View<'_>], output: View<'_>) {
        let (indexed, listed, indices) = if self.gathers {
            (inputs[0], output, inputs[1])
        } else {
            (output, inputs[1], inputs[2])
        };
        let steps = |axis| [indexed.step(axis), listed.step(axis)];
        let axis = |at| Axis { len: listed.shape[at], steps: Offsets::from_slice(&steps(at)) };
        let mut inner = Axes::new(2, (self.axis + 1..listed.shape.len()).map(axis));
        let runs = Runs::new(inner.take_innermost(), LONGEST_RUN);
        let lines = Axes::new(2, (0..self.axis).map(axis).chain(inner.list));
        // One thread takes all the indices of an update, so that equal ones apply in order.
        let (count, extent) = (indices.count(), indexed.shape[self.axis]);
        // Single elements from many lines are picked by offsets that are worked out once.
        if self.gathers && runs.axis.len == 1 && lines.count() > 1 {
            // SAFETY: these positions are in the view of indices.
            let all = unsafe { resolve(indices, 0..count, extent) };
            let offsets = all.map(|index| Some(index? * indexed.step(self.axis)));
            if let Some(offsets) = offsets.collect::<Option<Vec<_>>>() {
                let pick: unsafe fn(Address, &[isize], Address) = by_size!(pick, output.dtype);
                return device.workers.split(lines.count(), 4 * count, &|numbers| {
                    for number in numbers {
                        let mut line = [0; 2];
                        lines.locate(number, &mut line);
                        // SAFETY: each index is in range, and no other job writes this line.
                        unsafe {
                            pick(
                                indexed.start.offset(line[0]),
                                &offsets,
                                listed.start.offset(line[1]),
                            )
                        };
                    }
                });
            }
        }
        let crowded = self.apply_corrected.and_then(|apply| {
            // SAFETY: these positions are in the view of indices.
            let all = unsafe { resolve(indices, 0..count, extent) }.flatten();
            Some((apply, Crowded::find(count, extent, all.map(isize::cast_unsigned))?))
        });
        let share = if self.gathers { count.min(BATCH) } else { count };
        let shares = count.div_ceil(share);
        let jobs = lines.count() * runs.count * shares;
        device.workers.split(jobs, share * (runs.run_len + 8), &|jobs| {
            let mut resolved = [None; BATCH];
            for job in jobs {
                let mut offsets = [0; 2];
                let (len, line) = runs.locate(job / shares, &mut offsets);
                lines.locate(line, &mut offsets);
                let begin = job % shares * share;
                let end = count.min(begin + share);
                let mut corrected = crowded
                    .as_ref()
                    .map(|(apply, crowded)| (apply, Corrections::new(crowded, len)));
                for first in (begin..end).step_by(BATCH) {
                    let resolved = &mut resolved[..BATCH.min(end - first)];
                    // SAFETY: these positions are in the view of indices.
                    let read = unsafe { resolve(indices, first..end, extent) };
                    resolved.iter_mut().zip(read).for_each(|(place, index)| *place = index);
                    if resolved.contains(&None) {
                        device.raise(Faults::INDEX_OUT_OF_RANGE);
                    }
                    let steps = steps(self.axis);
                    let first = Run {
                        indexed: indexed.start.offset(offsets[0]),
                        listed: listed.start.offset(offsets[1] + first as isize * steps[1]),
                        steps: [runs.axis.steps[0], runs.axis.steps[1]],
                        len,
                    };
                    let batch = Batch { first, steps, indices: resolved };
                    // SAFETY: each index is in range, and no other job writes these elements.
                    unsafe {
                        match &mut corrected {
                            Some((apply, corrections)) => apply(&batch, corrections),
                            None => (self.apply)(&batch),
                        }
                    }
                }
            }
        });
    }
}

/// # Safety
///
/// `at` holds a value of `dtype`, which is `i32`, `u32` or `i64`.
#[inline(always)]
pub unsafe fn read_index(dtype: DType, at: Address) -> i64 {
    // SAFETY: the caller's promise.
    unsafe {
        match dtype {
            DType::I64 => *at.ptr::<i64>(),
            DType::U32 => (*at.ptr::<u32>()).into(),
            _ => (*at.ptr::<i32>()).into(),
        }
    }
}

/// The indices at `positions`, counted from the start of an axis of `len` elements. One that is out
/// of range is `None`.
///
/// # Safety
///
/// The view has an index at each position, for as long as the iterator is used.
#[inline(always)]
unsafe fn resolve(
    indices: View<'_>,
    positions: Range<usize>,
    len: usize,
) -> impl Iterator<Item = Option<isize>> {
    let (len, step, View { dtype, start, .. }) = (len as i64, indices.step(0), indices);
    positions.map(move |at| {
        // SAFETY: the caller's promise.
        let index = unsafe { read_index(dtype, start.offset(at as isize * step)) };
        let index = if index < 0 { index + len } else { index };
        (0..len).contains(&index).then_some(index as isize)
    })
}

impl Batch<'_> {
    /// Each position's run, and whether its index is in range.
    #[inline(always)]
    fn runs(&self) -> impl Iterator<Item = (Run, bool)> {
        (0..).zip(self.indices).map(|(position, index)| {
            let indexed = self.first.indexed.offset(index.unwrap_or(0) * self.steps[0]);
            let listed = self.first.listed.offset(position * self.steps[1]);
            (Run { indexed, listed, ..self.first }, index.is_some())
        })
    }
}

impl Run {
    /// Calls `visit` with each element of the indexed operand, and its partner.
    #[inline(always)]
    fn each<T>(self, mut visit: impl FnMut(*mut T, *mut T)) {
        let mut walk = |steps: [isize; 2]| {
            for at in 0..self.len as isize {
                visit(
                    self.indexed.offset(at * steps[0]).ptr(),
                    self.listed.offset(at * steps[1]).ptr(),
                );
            }
        };
        // With constant steps the loop is vectorised.
        let packed = [size_of::<T>() as isize; 2];
        if self.steps == packed { walk(packed) } else { walk(self.steps) }
    }
}

/// # Safety
///
/// A value of `T` lies at each offset from `data`, and `out` has room for them all.
unsafe fn pick<T: Copy>(data: Address, offsets: &[isize], out: Address) {
    // SAFETY: the caller's promise.
    unsafe {
        for (out, &offset) in out.slice_mut::<T>(offsets.len()).iter_mut().zip(offsets) {
            *out = *data.offset(offset).ptr();
        }
    }
}

/// # Safety
///
/// The batch's runs hold values of `T`, and no other thread uses those that are written.
unsafe fn gather<T: Copy + Default>(batch: &Batch<'_>) {
    for (run, in_range) in batch.runs() {
        // SAFETY: the caller's promise.
        run.each::<T>(|data, out| unsafe { *out = if in_range { *data } else { T::default() } });
    }
}

/// # Safety
///
/// As for [`gather`].
unsafe fn set<T: Copy>(batch: &Batch<'_>) {
    for (run, _) in batch.runs().filter(|(_, in_range)| *in_range) {
        // SAFETY: the caller's promise.
        run.each::<T>(|target, value| unsafe { *target = *value });
    }
}

/// # Safety
///
/// As for [`gather`].
unsafe fn add<T: Number>(batch: &Batch<'_>) {
    for (run, _) in batch.runs().filter(|(_, in_range)| *in_range) {
        // SAFETY: the caller's promise.
        run.each::<T>(|target, value| unsafe { *target = (*target).plus(*value) });
    }
}

/// # Safety
///
/// As for [`gather`].
unsafe fn add_corrected<T: Number + Compensated>(
    batch: &Batch<'_>,
    corrections: &mut Corrections<'_>,
) {
    for ((run, _), &index) in batch.runs().zip(batch.indices) {
        let Some(index) = index else { continue };
        let Some(corrections) = corrections.at::<T>(index.cast_unsigned()) else {
            // SAFETY: the caller's promise.
            run.each::<T>(|target, value| unsafe { *target = (*target).plus(*value) });
            continue;
        };
        let mut at = 0;
        run.each::<T>(|target, value| {
            // SAFETY: the caller's promise.
            unsafe { *target = (*target).plus_corrected(*value, &mut corrections[at]) };
            at += 1;
        });
    }
}
