//! Batched matrix products.

mod blocks;
mod product;

use registry_core::expr::{Binary, Expr, Node};
use registry_core::{DType, DeviceError, OpSpec, Reducer};
use smallvec::SmallVec;

use self::product::Product;
use super::reduce::Reduce;
use super::temporary::Temporary;
use super::{decline, map};
use crate::device::CpuDevice;
use crate::layout::{Axes, Axis, Offsets, View};
use crate::loops::Patch;
use crate::program::Program;

/// A product with a longer vector runs as a reduction, whose threads can also share that axis.
const LONGEST_VECTOR: usize = 1 << 15;
/// The multiplications from which one product is worth sharing among threads.
const LARGE_PRODUCT: usize = 1 << 22;
/// More than one, so that a slow or late thread holds nobody up.
const BLOCKS_PER_THREAD: usize = 2;

pub struct Matmul {
    as_reduction: Reduce,
    widen: Program,
    narrow: Program,
}

impl Matmul {
    pub fn new(op: &OpSpec) -> Result<Self, DeviceError> {
        op.only_attrs(&["tf32"])?;
        let (dtype, rank) = (op.outputs[0].dtype, op.outputs[0].shape.len());
        let alike = op.inputs.iter().all(|it| it.dtype == dtype && it.shape.len() == rank);
        if !(dtype.is_float() && op.inputs.len() == 2 && rank >= 2 && alike) {
            return Err(decline(op, "of anything but two float matrices"));
        }
        let wide = dtype.widened();
        let nodes = vec![
            Node::Input(0),
            Node::Input(1),
            Node::Cast(wide, 0),
            Node::Cast(wide, 1),
            Node::Binary(Binary::Mul, 2, 3),
        ];
        Ok(Self {
            as_reduction: Reduce::new(&Expr { nodes }, Reducer::Sum, &[dtype; 2], dtype)?,
            widen: Program::cast(dtype, wide)?,
            narrow: Program::cast(wide, dtype)?,
        })
    }

    /// # Safety
    ///
    /// The operands are those of this product.
    pub unsafe fn run(
        &self,
        device: &CpuDevice,
        inputs: &[View<'_>],
        output: View<'_>,
    ) -> Result<(), DeviceError> {
        let (a, b, rank) = (inputs[0], inputs[1], output.shape.len());
        let (m, k, n) = (a.shape[rank - 2], a.shape[rank - 1], b.shape[rank - 1]);
        let is_half = output.dtype != self.widen.dtype;
        // SAFETY: the caller's promise. Temporaries have the shapes of what they stand for.
        unsafe {
            // A vector uses each element of the matrix once, so a widened copy would cost more
            // than the product.
            if m.min(n) == 1 && (is_half || m == n || k > LONGEST_VECTOR) {
                self.reduce(device, a, b, output);
            } else if is_half {
                let (wide_a, wide_b) = (self.widened(device, a)?, self.widened(device, b)?);
                let product = Temporary::new(device, DType::F32, output.shape)?;
                let a = View { shape: a.shape, ..wide_a.view() };
                multiply(device, a, View { shape: b.shape, ..wide_b.view() }, product.view());
                map::run(device, &self.narrow, &[product.view()], &[], output);
            } else {
                multiply(device, a, b, output);
            }
        }
        Ok(())
    }

    /// A copy in `f32` that holds each broadcast element once.
    ///
    /// # Safety
    ///
    /// The view is an input of this product.
    unsafe fn widened(&self, device: &CpuDevice, view: View<'_>) -> Result<Temporary, DeviceError> {
        let distinct = |(&len, &stride)| if stride == 0 { 1 } else { len };
        let shape: SmallVec<[usize; 4]> =
            view.shape.iter().zip(view.strides).map(distinct).collect();
        // SAFETY: this is part of the caller's view.
        unsafe { Temporary::of(device, &self.widen, View { shape: &shape, ..view }) }
    }

    /// Sums the products of both inputs, seen as `[B.., m, n, k]`.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run).
    unsafe fn reduce(&self, device: &CpuDevice, a: View<'_>, b: View<'_>, output: View<'_>) {
        let last = output.shape.len() - 1;
        let mut shape = SmallVec::<[usize; 6]>::from_slice(output.shape);
        shape.push(a.shape[last]);
        let [mut a_strides, mut b_strides] =
            [a.strides, b.strides].map(SmallVec::<[isize; 6]>::from);
        a_strides.insert(last, 0);
        let along_k = std::mem::take(&mut b_strides[last - 1]);
        b_strides.push(along_k);
        let a = View { shape: &shape, strides: &a_strides, ..a };
        let b = View { shape: &shape, strides: &b_strides, ..b };
        // SAFETY: these views reach the same elements as the caller's.
        unsafe { self.as_reduction.run(device, &[a, b], &[], output) };
    }
}

/// # Safety
///
/// The views are the `f32` or `f64` operands of a product.
unsafe fn multiply(device: &CpuDevice, a: View<'_>, b: View<'_>, output: View<'_>) {
    let (row, column) = (output.shape.len() - 2, output.shape.len() - 1);
    // Rows are one more batch axis that `b` is broadcast along, so batches that share `b` join them.
    let axis = |at: usize| {
        let b_step = if at == row { 0 } else { b.step(at) };
        let steps = Offsets::from_slice(&[a.step(at), b_step, output.step(at)]);
        Axis { len: output.shape[at], steps }
    };
    let mut batches = Axes::new(3, (0..=row).map(axis));
    let shares_b = batches.list.last().is_some_and(|axis| axis.steps[1] == 0);
    let rows = if shares_b { batches.take_innermost() } else { axis(row) };
    let mut whole = Product {
        a: Patch { start: a.start, row_step: rows.steps[0], column_step: a.step(column) },
        b: Patch { start: b.start, row_step: b.step(row), column_step: b.step(column) },
        out: Patch {
            start: output.start,
            row_step: rows.steps[2],
            column_step: output.step(column),
        },
        m: rows.len,
        n: output.shape[column],
        k: a.shape[column],
    };
    // A vector always comes first. Its product is contiguous either way.
    let is_turned = whole.n == 1;
    if is_turned {
        whole = whole.transposed();
    }
    let method = whole.method(output.dtype.size());

    // Each block is one thread's. `gemm`'s own threads wait for each other after every panel.
    let (count, short) = (batches.count(), whole.m.min(whole.n));
    let threads = device.workers.threads();
    let is_large = (whole.m * whole.n).saturating_mul(whole.k) >= LARGE_PRODUCT;
    let is_shared = threads > 1 && (short == 1 || is_large);
    let wanted = if is_shared { (BLOCKS_PER_THREAD * threads).div_ceil(count) } else { 1 };
    let [down, across] = blocks::cut([whole.m, whole.n], wanted, method.longest_side());
    let (each, area) = (down.parts * across.parts, down.longest() * across.longest());
    let cost = area.div_ceil(short.min(8)).saturating_mul(whole.k).max(256);
    device.workers.split(count * each, cost, &|jobs| {
        for job in jobs {
            let mut offsets = [0; 3];
            batches.locate(job / each, &mut offsets);
            if is_turned {
                offsets.swap(0, 1);
            }
            let mut block = whole
                .block(down.range(job % each / across.parts), across.range(job % across.parts));
            for (matrix, offset) in
                [&mut block.a, &mut block.b, &mut block.out].into_iter().zip(offsets)
            {
                matrix.start = matrix.start.offset(offset);
            }
            // SAFETY: the block is within the views, and each job has its own part of the output.
            unsafe {
                match output.dtype {
                    DType::F64 => block.run::<f64>(device.arch, method),
                    _ => block.run::<f32>(device.arch, method),
                }
            }
        }
    });
}
