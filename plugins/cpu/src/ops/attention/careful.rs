//! Attention for one query in `f64`, which never reads a key that the query doesn't see.

use super::{Job, Matrix, SIZE};
use crate::loops::Patch;
use crate::memory::Address;

/// Writes the result of one of the job's rows to the first row of `out`.
///
/// # Safety
///
/// The job describes live memory, and `out` has room for a value in `f32`.
pub unsafe fn run(job: &Job<'_>, row: usize, out: Patch) {
    let (head, query, [d, e]) = (row / job.queries, row % job.queries, job.widths);
    let patch_of =
        |values: &mut [f32]| Patch::packed(Address::of(values.as_mut_ptr()), SIZE, values.len());
    let read = |from: Matrix, row: usize, into: &mut [f32]| {
        // SAFETY: each call below reads a row of its operand, into a list of that length.
        unsafe {
            job.kernels.stage(
                from.dtype,
                from.patch.corner(row, 0),
                patch_of(into),
                [1, into.len()],
            )
        };
    };
    let (mut q, mut key, mut value) = (vec![0.0; d], vec![0.0; d], vec![0.0; e]);
    read(Matrix { patch: job.of_head(job.q, head), ..job.q.0 }, query, &mut q);
    let mut shifts = vec![0.0; job.in_time(query)];
    if let Some(mask) = job.mask {
        let from = Matrix { patch: job.of_head(mask, head).corner(query, 0), ..mask.0 };
        // SAFETY: the mask has a column for each key.
        unsafe { job.shifts(from, patch_of(&mut shifts), [1, shifts.len()]) };
    }
    let seen = shifts.iter().enumerate().filter(|(_, shift)| **shift != f32::NEG_INFINITY);
    let score = |(at, &shift): (usize, &f32)| {
        read(job.k, at, &mut key);
        let dot: f64 = q.iter().zip(&key).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum();
        (at, dot * job.scale + f64::from(shift))
    };
    let scores: Vec<(usize, f64)> = seen.map(score).collect();
    let peak = scores.iter().fold(f64::MIN, |peak, (_, score)| peak.max(*score));
    let (mut sums, mut total) = (vec![0.0; e], 0.0);
    for (at, score) in scores {
        let weight = (score - peak).exp();
        read(job.v, at, &mut value);
        sums.iter_mut().zip(&value).for_each(|(sum, &value)| *sum += weight * f64::from(value));
        total += weight;
    }
    for (at, sum) in sums.into_iter().enumerate() {
        // SAFETY: the caller's promise.
        unsafe {
            *out.corner(0, at).start.ptr() = if total == 0.0 { 0.0 } else { (sum / total) as f32 }
        };
    }
}
