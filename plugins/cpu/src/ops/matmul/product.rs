//! One product of matrices, on one thread.
//!
//! A float sum loses digits as its terms are added one after another. So the inner axis is halved
//! until it is short enough for a kernel, and the halves are added pairwise.

use std::ops::Range;

use gemm_common::Parallelism;
use pulp::Arch;

use crate::loops::{Number, Patch, matvec};
use crate::memory::{Address, Scratch};

/// A product whose inner axis is longer than this gives up a little speed for accuracy.
const LONG: usize = 1 << 14;
/// The most of the inner axis that `gemm` gets at a time. It would cut more itself, in a way that
/// depends on the block's shape.
const PANEL: usize = 512;
const SHORT_PANEL: usize = 128;

/// `out[m, n] = a[m, k] b[k, n]`, where each row of `out` is contiguous.
#[derive(Clone, Copy)]
pub struct Product {
    pub a: Patch,
    pub b: Patch,
    pub out: Patch,
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

/// How a product is computed. It follows from the whole product's layout, and never from a block's.
#[derive(Clone, Copy)]
pub enum Method {
    /// `a` is a contiguous vector, and so is each column of `b`.
    Dots,
    /// `a` is a vector, and each row of `b` is contiguous.
    ScaledRows,
    /// `gemm`, on panels of the inner axis.
    Gemm,
    /// The same on shorter panels, for a long inner axis.
    LongGemm,
}

impl Method {
    /// The longest inner axis that is not halved.
    fn longest_sum(self) -> usize {
        match self {
            // Halves of rows would be read more slowly than whole ones.
            Self::Dots => super::LONGEST_VECTOR,
            Self::ScaledRows => 256,
            Self::Gemm => LONG,
            Self::LongGemm => 8 * SHORT_PANEL,
        }
    }

    /// The longest side of a block, which bounds `gemm`'s packed panels and our partial sums.
    pub fn longest_side(self) -> usize {
        match self {
            Self::LongGemm => 512,
            _ => 1 << 14,
        }
    }
}

/// `f32` or `f64`.
pub trait Float: Number + Default {
    /// Adds the product to `out` if `accumulate`, and else stores it there.
    ///
    /// # Safety
    ///
    /// The matrices hold values of this type, and nothing else uses `out`.
    unsafe fn gemm(product: Product, accumulate: bool);
}

macro_rules! floats {
    ($($float:ty: $kernel:path),*) => {$(
        impl Float for $float {
            unsafe fn gemm(product: Product, accumulate: bool) {
                // The kernels want an output whose columns are contiguous.
                let Product { mut a, mut b, out, m, n, k } = product.transposed();
                if a.column_step < 0 {
                    a = Patch { column_step: -a.column_step, ..a.corner(0, k - 1) };
                    b = Patch { row_step: -b.row_step, ..b.corner(k - 1, 0) };
                }
                // They find their fast paths by unit strides, also along an axis of one element.
                let stride = |len, step| if len == 1 { 1 } else { step / size_of::<Self>() as isize };
                // SAFETY: the caller's promise.
                unsafe {
                    $kernel()(
                        m, n, k,
                        out.start.ptr(), stride(n, out.column_step), stride(m, out.row_step), accumulate,
                        a.start.ptr(), stride(k, a.column_step), stride(m, a.row_step),
                        b.start.ptr(), stride(n, b.column_step), stride(k, b.row_step),
                        1.0, 1.0, false, false, false, Parallelism::None,
                    );
                }
            }
        }
    )*};
}

floats!(f32: gemm_f32::gemm::f32::get_gemm_fn, f64: gemm_f64::gemm::f64::get_gemm_fn);

impl Product {
    /// The same product, as `outᵀ = bᵀ aᵀ`.
    pub fn transposed(self) -> Self {
        let (a, b, out) = (self.b.transposed(), self.a.transposed(), self.out.transposed());
        Self { a, b, out, m: self.n, n: self.m, k: self.k }
    }

    /// The method for elements of `size` bytes.
    pub fn method(&self, size: usize) -> Method {
        let unit = size as isize;
        match self.m {
            1 if self.b.column_step == unit => Method::ScaledRows,
            1 if self.b.row_step == unit && self.a.column_step == unit => Method::Dots,
            _ if self.k <= LONG => Method::Gemm,
            _ => Method::LongGemm,
        }
    }

    /// A block of the output.
    pub fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        Self {
            a: self.a.corner(rows.start, 0),
            b: self.b.corner(0, columns.start),
            out: self.out.corner(rows.start, columns.start),
            m: rows.len(),
            n: columns.len(),
            k: self.k,
        }
    }

    /// The product of a part of the inner axis.
    fn inner(self, part: Range<usize>) -> Self {
        let (a, b) = (self.a.corner(0, part.start), self.b.corner(part.start, 0));
        Self { a, b, k: part.len(), ..self }
    }

    /// # Safety
    ///
    /// The matrices hold values of `T`, nothing else uses `out`, and `method` is that of the
    /// product which this is a block of.
    pub unsafe fn run<T: Float>(self, arch: Arch, method: Method) {
        let halvings = self.k.div_ceil(method.longest_sum()).next_power_of_two().ilog2() as usize;
        let stack = (halvings > 0).then(|| Scratch::new(halvings * self.bytes::<T>()));
        // SAFETY: the caller's promise. With no halving, the stack is not used.
        unsafe {
            self.sum::<T>(arch, method, stack.as_ref().map_or(self.out.start, Scratch::start))
        }
    }

    fn bytes<T>(&self) -> usize {
        self.m * self.n * size_of::<T>()
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run), and `stack` has room for an output for each halving.
    unsafe fn sum<T: Float>(self, arch: Arch, method: Method, stack: Address) {
        let Self { out, m, n, k, .. } = self;
        if k <= method.longest_sum() {
            // SAFETY: the caller's promise.
            return unsafe { self.kernel::<T>(arch, method) };
        }
        // Both halves need one halving fewer, and all leaves but the last are full.
        let middle = k.div_ceil(method.longest_sum()).div_ceil(2) * method.longest_sum();
        let late = Self { out: Patch::packed(stack, size_of::<T>(), n), ..self.inner(middle..k) };
        // SAFETY: each half is within the inputs. The late half's output is the foot of the stack.
        unsafe {
            self.inner(0..middle).sum::<T>(arch, method, stack);
            late.sum::<T>(arch, method, stack.add(self.bytes::<T>()));
            for row in 0..m {
                let totals = out.corner(row, 0).start.slice_mut::<T>(n);
                for (total, &value) in totals.iter_mut().zip(late.out.corner(row, 0).start.slice(n))
                {
                    *total = total.plus(value);
                }
            }
        }
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run).
    unsafe fn kernel<T: Float>(self, arch: Arch, method: Method) {
        let Self { a, b, out, n, k, .. } = self;
        // SAFETY: the caller's promise. Each method reads as slices only what it found contiguous.
        unsafe {
            match method {
                Method::Dots => {
                    let column = |at| b.corner(0, at).start.slice::<T>(k);
                    matvec::dot_rows(arch, a.start.slice(k), column, out.start.slice_mut(n));
                }
                Method::ScaledRows => {
                    let term =
                        |at| (*a.corner(0, at).start.ptr::<T>(), b.corner(at, 0).start.slice(n));
                    matvec::add_scaled_rows(arch, k, term, out.start.slice_mut(n));
                }
                Method::Gemm | Method::LongGemm => {
                    let longest = if matches!(method, Method::Gemm) { PANEL } else { SHORT_PANEL };
                    let panel = k.div_ceil(k.div_ceil(longest));
                    for first in (0..k).step_by(panel) {
                        T::gemm(self.inner(first..k.min(first + panel)), first > 0);
                    }
                }
            }
        }
    }
}
