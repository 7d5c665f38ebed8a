//! Eigenvalues and eigenvectors of symmetric matrices, by parallel Jacobi rotations.
//!
//! A round pairs row `k` with row `k + n/2` and rotates all pairs at once, then moves the rows on as
//! in a round-robin tournament. After the `n - 1` rounds of a sweep every pair has met and the rows
//! are back in order. The number of sweeps is fixed, so nothing is read back and the op can be part
//! of a graph; a last step checks that they were enough.

use registry_core::{DType, Faults};

use super::matmul::product;
use super::{Call, Op, Risk, Signature};
use crate::layout::Layout;
use crate::program::{Term, Val};
use crate::{Result, Type};

pub(super) const OPS: &[Op] = &[Op {
    name: "eigh",
    summary: "Two outputs: the ascending eigenvalues of symmetric `a [.., n, n]`, and its eigenvectors in \
              columns. It reads the lower triangle, and `n` is at most 1,024. Failing to converge, as \
              with NaN or infinity, fails every read of the results.",
    inputs: &["a"],
    sample: "4x4",
    shape,
    decompose: eigh,
    risk: |_| Some(Risk::Hidden(Faults::NOT_CONVERGED)),
    ..Op::BASE
}];

/// The work grows as the cube of the order, and the number of steps in proportion to it.
const MAX_ORDER: usize = 1024;

fn shape(signature: &Signature<'_>) -> Result<Vec<Type>> {
    let [a] = signature.data()?;
    signature.expect_rank("a", a, 2)?;
    let (vector_shape, n) = (&a.shape[..a.rank() - 1], a.shape[a.rank() - 1]);
    if vector_shape.last() != Some(&n) || n > MAX_ORDER || i32::try_from(a.len()).is_err() {
        let limit = format!("at most {MAX_ORDER} rows each and 2³¹ elements in all");
        let problem = format!("a {:?} must hold square matrices, of {limit}", a.shape);
        return Err(signature.shape_error(problem));
    }
    Ok(vec![Type::new(a.dtype, vector_shape), a.clone()])
}

fn eigh(call: &Call<'_>) -> Result<Vec<Val>> {
    let [a] = call.first();
    let (vector_shape, n) = (call.shape(), a.shape()[a.rank() - 1]);
    let (wide, shape) = (a.dtype.widened(), [a.len() / (n * n), n, n]);
    let index = |axis| call.index(DType::I32, axis);
    let lower = call.reshape(a, &shape)?;
    let symmetric = index(2).le(index(1)).select(call.load(&lower), call.load(&lower.transposed()));
    let largest = call.load(&call.greatest(&shape, &[1, 2], symmetric.abs())?);
    let scaled = call.store(wide, &shape, largest.ne(0.0).select(symmetric / largest, 0.0))?;

    let vectors = Jacobi::new(call, &scaled)?.solve(&scaled)?;
    // Many rotations let lengths and the diagonal drift, so both are taken afresh.
    let length = call.load(&call.sum(&shape, &[1], call.load(&vectors).square())?).sqrt();
    let vectors = call.store(wide, &shape, call.load(&vectors) / length)?;
    let images = product(call, &scaled, &vectors, false)?;
    let values = call.sum(&shape, &[1], call.load(&vectors) * call.load(&images))?;

    let order = ascending_order(call, &values)?;
    let values = call.store(a.dtype, values.shape(), call.load(&values) * largest)?;
    let sorted = |val: &Val, result: &[usize]| {
        let row = index(0) * index(0).scalar(val.shape()[1]) + index(1);
        let from = call.store(DType::I32, val.shape(), row * row.scalar(n) + call.load(&order))?;
        let flat = |val: &Val| call.reshape(val, &[val.len()]);
        call.reshape(&call.gather(&flat(val)?, &flat(&from)?, 0)?, result)
    };
    Ok(vec![sorted(&values, vector_shape)?, sorted(&call.cast(&vectors, a.dtype)?, a.shape())?])
}

/// For `values [batch, 1, n]`, where the `k`th least of each row is.
fn ascending_order(call: &Call<'_>, values: &Val) -> Result<Val> {
    let shape = [values.shape()[0], values.shape()[2], values.shape()[2]];
    let (row, column) = (call.index(DType::I32, 1), call.index(DType::I32, 2));
    let (own, other) = (call.load(&values.transposed()), call.load(values));
    let before = other.lt(own) | (other.eq(own) & column.lt(row));
    let rank = call.sum(&shape, &[2], before.cast(DType::I32))?;
    // NaN ranks as 0, and the greatest position stays in range where a sum of them would not.
    call.greatest(&shape, &[1], call.load(&rank).eq(column).select(row, 0.0))
}

struct Jacobi<'c> {
    call: &'c Call<'c>,
    dtype: DType,
    epsilon: f64,
    batch: usize,
    /// Half the order, which is rounded up to even with a row and column of zeros.
    half: usize,
    /// Where each row comes from between rounds.
    next_rows: Val,
    /// The same for each element of a flattened matrix.
    next_elements: Val,
}

impl<'c> Jacobi<'c> {
    fn new(call: &'c Call<'c>, a: &Val) -> Result<Self> {
        let half = a.shape()[1].div_ceil(2);
        let n = 2 * half;
        let source = |axis| {
            let row = call.index(DType::I32, axis);
            let (h, last) = (row.scalar(half), row.scalar(n - 1));
            // The first row stays. The rest of the top half moves down, and the bottom half up.
            let top = row.eq(1.0).select(h, row - 1.0);
            let bottom = row.eq(last).select(h - 1.0, row + 1.0);
            (row.eq(0.0) | h.eq(1.0)).select(row, row.lt(h).select(top, bottom))
        };
        let elements =
            call.store(DType::I32, &[n, n], source(0) * call.scalar(DType::I32, n) + source(1))?;
        Ok(Self {
            call,
            dtype: a.dtype,
            epsilon: if a.dtype == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() },
            batch: a.shape()[0],
            half,
            next_rows: call.store(DType::I32, &[n], source(0))?,
            next_elements: call.reshape(&elements, &[n * n])?,
        })
    }

    /// The eigenvectors of `a`, in no order.
    fn solve(&self, a: &Val) -> Result<Val> {
        let (call, order, n) = (self.call, a.shape()[1], 2 * self.half);
        let shape = [self.batch, n, n];
        let on_diagonal = call.index(DType::I32, 1).eq(call.index(DType::I32, 2));
        let mut a = call.paste(&call.zeros(self.dtype, &shape)?, a, vec![0; 3])?;
        let mut vectors = call.store(self.dtype, &shape, on_diagonal)?;
        // Repeated eigenvalues take about twice the sweeps of distinct ones.
        let bits = n.next_power_of_two().ilog2() as usize;
        let sweeps = if self.dtype == DType::F64 { 4 + 4 * bits } else { 4 + 2 * bits };
        for _ in 0..sweeps * (n - 1) {
            (a, vectors) = self.round(&a, &vectors)?;
        }

        let entry = (call.load(&a) + call.load(&a.transposed())).abs();
        let greatest = |term| call.greatest(&shape, &[1, 2], term).map(|val| call.load(&val));
        let left_over = greatest((!on_diagonal).select(entry, 0.0))?;
        let converged = left_over.le(greatest(entry)? * (16.0 * self.epsilon));
        let vectors = vectors.narrow(1, 0, order).narrow(2, 0, order);
        call.store(
            self.dtype,
            vectors.shape(),
            call.load(&vectors).require(converged, Faults::NOT_CONVERGED),
        )
    }

    /// The tangent of each pair's rotation, with the sign that each side needs: `[batch, 2, half]`.
    fn tangents(&self, a: &Val) -> Result<Val> {
        let (call, half, n) = (self.call, self.half, 2 * self.half);
        let diagonal_at = |row: usize, column: usize| {
            let shape = [self.batch, 1, half].into_iter().collect();
            let strides = [n * n, 0, n + 1].into_iter().map(|stride| stride as isize).collect();
            call.load(&a.with(Layout { shape, strides, offset: row * n + column }))
        };
        let (first, second) = (diagonal_at(0, 0), diagonal_at(half, half));
        let coupling = diagonal_at(0, half) + diagonal_at(half, 0);
        let cotangent = (second - first) / coupling;
        let size = 1.0 / (cotangent.abs() + (1.0 + cotangent.square()).sqrt());
        let tangent = cotangent.lt(0.0).select(-size, size);
        // Rotating on rounding noise would only stir equal eigenvalues.
        let tangent = coupling
            .abs()
            .gt((first.abs() + second.abs()) * (self.epsilon / 2.0))
            .select(tangent, 0.0);
        let signed = call.index(DType::I32, 1).eq(0.0).select(-tangent, tangent);
        call.store(self.dtype, &[self.batch, 2, half], signed)
    }

    fn round(&self, a: &Val, vectors: &Val) -> Result<(Val, Val)> {
        let (call, half, n) = (self.call, self.half, 2 * self.half);
        let tangents = self.tangents(a)?;
        let row = call.load(&tangents.insert_axis(3).insert_axis(3));
        let column = call.load(&tangents.insert_axis(1).insert_axis(1));
        let secant = |tangent: Term<'c>| (1.0 + tangent.square()).sqrt();
        let columns_mixed = |val: &Val| call.load(val) + column * call.load(&val.reversed(3));

        let paired = [self.batch, 2, half, 2, half];
        let (a, vectors) = (call.reshape(a, &paired)?, call.reshape(vectors, &paired)?);
        let both_mixed = columns_mixed(&a) + row * columns_mixed(&a.reversed(1));
        let a = call.store(self.dtype, &paired, both_mixed / (secant(row) * secant(column)))?;
        let vectors = call.store(self.dtype, &paired, columns_mixed(&vectors) / secant(column))?;

        let square = [self.batch, n, n];
        let a = call.gather(&call.reshape(&a, &[self.batch, n * n])?, &self.next_elements, 1)?;
        Ok((
            call.reshape(&a, &square)?,
            call.gather(&call.reshape(&vectors, &square)?, &self.next_rows, 2)?,
        ))
    }
}
