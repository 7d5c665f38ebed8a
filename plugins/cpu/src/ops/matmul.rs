//! Batched matrix products, on the `gemm` crate.

use gemm::Parallelism;
use registry_core::expr::{Binary, Expr, Node};
use registry_core::{DType, DeviceError, OpSpec, Reducer};
use smallvec::SmallVec;

use super::reduce::Reduce;
use super::temporary::Temporary;
use super::{decline, map};
use crate::device::CpuDevice;
use crate::layout::{Axes, Axis, Offsets, View};
use crate::loops::Patch;
use crate::program::Program;

/// `gemm` adds a vector's products one after another, which loses digits beyond this many.
const LONGEST_PLAIN_SUM: usize = 1 << 15;
/// `gemm` packs a whole side of its product at once, in memory of its own.
const WIDEST_PANEL: usize = 1 << 14;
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
            if m.min(n) == 1 && (is_half || m == n || k > LONGEST_PLAIN_SUM) {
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
    let whole = Product {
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

    // Each block is one thread's. `gemm`'s own threads wait for each other after every panel.
    let (count, short) = (batches.count(), whole.m.min(whole.n));
    let threads = device.workers.threads();
    let is_large = (whole.m * whole.n).saturating_mul(whole.k) >= LARGE_PRODUCT;
    let is_shared = threads > 1 && (short == 1 || is_large);
    let cuts = if is_shared { (BLOCKS_PER_THREAD * threads).div_ceil(count) } else { 1 };
    let [height, width] = whole.block_sides(cuts);
    let (down, across) = (whole.m.div_ceil(height), whole.n.div_ceil(width));
    let cost = (height * width).div_ceil(short.min(8)).saturating_mul(whole.k).max(256);
    device.workers.split(count * down * across, cost, &|jobs| {
        for job in jobs {
            let mut offsets = [0; 3];
            batches.locate(job / (down * across), &mut offsets);
            let corner = [job / across % down * height, job % across * width];
            let block = whole.block(offsets, corner, [height, width]);
            // SAFETY: the block is within the views, and each job has its own part of the output.
            unsafe {
                match output.dtype {
                    DType::F64 => block.run::<f64>(),
                    _ => block.run::<f32>(),
                }
            }
        }
    });
}

/// `out[m, n] = a[m, k] b[k, n]`.
#[derive(Clone, Copy)]
struct Product {
    a: Patch,
    b: Patch,
    out: Patch,
    m: usize,
    n: usize,
    k: usize,
}

impl Product {
    /// The sides that cut the output into about `cuts` blocks, with the least to pack for each.
    fn block_sides(&self, cuts: usize) -> [usize; 2] {
        let side = |len: usize, parts, grain| {
            len.div_ceil(parts).next_multiple_of(grain).min(WIDEST_PANEL).min(len)
        };
        let grids = (1..=cuts).filter(|&down| cuts.is_multiple_of(down));
        let sides = grids.map(|down| [side(self.m, down, 8), side(self.n, cuts / down, 64)]);
        // Packing an element takes about as long as this many multiplications.
        let cost = |&[height, width]: &[usize; 2]| height * width + 32 * (height + width);
        sides.min_by_key(cost).unwrap_or([self.m, self.n])
    }

    /// A block of the output, in the batch at `offsets`.
    fn block(mut self, offsets: [isize; 3], [row, column]: [usize; 2], sides: [usize; 2]) -> Self {
        for (matrix, offset) in [&mut self.a, &mut self.b, &mut self.out].into_iter().zip(offsets) {
            matrix.start = matrix.start.offset(offset);
        }
        Self {
            a: self.a.corner(row, 0),
            b: self.b.corner(0, column),
            out: self.out.corner(row, column),
            m: sides[0].min(self.m - row),
            n: sides[1].min(self.n - column),
            k: self.k,
        }
    }

    /// # Safety
    ///
    /// The matrices hold values of `T`, and nothing else uses `out`.
    unsafe fn run<T: From<u8> + 'static>(self) {
        // `gemm` finds its fast paths by unit strides, also along an axis of one element.
        let strides = |matrix: Patch, rows: usize, columns: usize| {
            let stride = |len, step| if len == 1 { 1 } else { step / size_of::<T>() as isize };
            (stride(columns, matrix.column_step), stride(rows, matrix.row_step))
        };
        let Self { a, b, out, m, n, k } = self;
        let (out_column, out_row) = strides(out, m, n);
        let ((a_column, a_row), (b_column, b_row)) = (strides(a, m, k), strides(b, k, n));
        let (out, a, b) = (out.start.ptr::<T>(), a.start.ptr(), b.start.ptr());
        let (zero, one) = (T::from(0), T::from(1));
        // SAFETY: the caller's promise.
        unsafe {
            gemm::gemm(
                m,
                n,
                k,
                out,
                out_column,
                out_row,
                false,
                a,
                a_column,
                a_row,
                b,
                b_column,
                b_row,
                zero,
                one,
                false,
                false,
                false,
                Parallelism::None,
            );
        }
    }
}
