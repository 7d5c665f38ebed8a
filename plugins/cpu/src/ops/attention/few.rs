//! Attention for a few queries, as in decoding. The keys and the values are each read once, where they
//! lie, and every score is kept.

use registry_core::DType;

use super::{Job, Matrix, SIZE, careful};
use crate::gemm::{Left, Method, Product, Right};
use crate::kernels::{Combine, Sums};
use crate::loops::{Patch, rows};
use crate::memory::{ALIGNMENT, Scratch};

/// Calls `store` with a row of results for each of the job's rows.
///
/// # Safety
///
/// The job describes live memory, and each key is contiguous.
pub unsafe fn run(job: &Job<'_>, store: impl FnOnce(Patch)) {
    let (kernels, [d, e], count, keys) = (job.kernels, job.widths, job.rows(), job.keys);
    let widths = [d, e, keys, keys];
    let sizes = widths.map(|columns| (count * columns * SIZE).next_multiple_of(ALIGNMENT));
    let memory = Scratch::new(sizes.iter().sum());
    let [q, results, scores, weights] = std::array::from_fn(|at| {
        Patch::packed(memory.start().add(sizes[..at].iter().sum()), SIZE, widths[at])
    });
    let product = |method, patch, len, b: Matrix, columns| {
        let a = Left::Matrix { patch, dtype: DType::F32, shape: [count, len] };
        Product { kernels, method, a, b: Right::plain(b.patch, b.dtype), columns: 0..columns }
    };
    // SAFETY: the caller's promise. Each matrix of the scratch is used within the shape above.
    unsafe {
        if keys == 0 {
            results.start.slice_mut(count * e).fill(0f32);
            return store(results);
        }
        for head in 0..job.heads {
            let to = q.corner(head * job.queries, 0);
            kernels.stage(job.q.0.dtype, job.of_head(job.q, head), to, [job.queries, d]);
            if let Some(mask) = job.mask {
                let from = Matrix { patch: job.of_head(mask, head), ..mask.0 };
                job.shifts(from, scores.corner(head * job.queries, 0), [job.queries, keys]);
            }
        }
        job.scale_all(q.start.slice_mut(count * d));
        let k = Matrix { patch: job.k.patch.transposed(), ..job.k };
        product(Method::Dots, q, d, k, keys).run(Sums::plain(scores), job.mask.is_some());
        for row in 0..count {
            let scores = scores.corner(row, 0).start.slice_mut(keys);
            scores[job.in_time(row % job.queries)..].fill(f32::NEG_INFINITY);
        }
        let (all, arch) = (count * keys, job.device.instructions.arch);
        rows::softmax(arch, scores.start.slice(all), weights.start.slice_mut(all), keys, false);
        product(Method::Tiles(Combine::Product), weights, keys, job.v, e)
            .run(Sums::plain(results), false);
        for row in 0..count {
            let result = results.corner(row, 0);
            if !result.start.slice::<f32>(e).iter().fold(true, |all, it| all & it.is_finite()) {
                careful::run(job, row, result);
            }
        }
        store(results);
    }
}
