//! Matrix products and linear algebra.

use registry_runtime::{Attrs, Tensor};

use super::elementwise::same;
use super::tensors::{count, dims, part, positions};
use super::{Call, Operator, Outputs, operator};
use crate::stop::{Result, invalid};

pub(super) const OPERATORS: &[Operator] = &[
    operator("MatMul", "", |c| same(c, "matmul")).with_u64(),
    operator("Gemm", "alpha beta transA transB", |c| c.give(gemm(c)?)).with_u64(),
    operator("Einsum", "equation", |c| {
        let (inputs, attrs) =
            (c.tensors()?, Attrs::new().with("equation", c.text("equation", "")?));
        c.give(inputs[0].apply("einsum", &inputs[1..].iter().collect::<Vec<_>>(), &attrs)?)
    })
    .with_u64(),
    operator("GroupedMatMul", "transB", grouped),
    operator("Det", "", determinant),
];

pub(super) fn scaled(x: Tensor, factor: f64) -> Result<Tensor> {
    Ok(if factor == 1.0 { x } else { op!("mul", x, factor) })
}

pub(super) fn gemm(c: &Call<'_>) -> Result<Tensor> {
    let (transpose_a, transpose_b) = (c.flag("transA", false)?, c.flag("transB", false)?);
    let product = op!("matmul", c.tensor(0)?, c.tensor(1)?; transpose_a = transpose_a, transpose_b = transpose_b);
    let (product, beta) = (scaled(product, c.float("alpha", 1.0)?)?, c.float("beta", 1.0)?);
    Ok(match c.maybe(2)?.filter(|_| beta != 0.0) {
        Some(bias) => product.add(&scaled(bias, beta)?)?,
        None => product,
    })
}

fn grouped(c: &Call<'_>) -> Outputs {
    let (x, weights, groups) = (c.tensor(0)?, c.tensor(1)?, c.tensor(2)?);
    let ([rows, width], [_, picks], transposed) =
        (dims(&x)?, dims(&groups)?, c.flag("transB", false)?);
    let columns = dims::<3>(&weights)?[if transposed { 1 } else { 2 }];
    let product = op!("matmul", x.reshape([rows, 1, 1, width])?, weights.gather(&groups, 0)?; transpose_b = transposed);
    let product = product.reshape([rows, picks, columns])?;
    c.give(match c.maybe(3)? {
        Some(bias) => product.add(&bias.gather(&groups, 0)?)?,
        None => product,
    })
}

/// Gaussian elimination with partial pivoting. Each step leaves matrices that are one smaller.
fn determinant(c: &Call<'_>) -> Outputs {
    let x = c.wide(0)?;
    let (outer, size) = match x.shape() {
        [outer @ .., rows, columns] if rows == columns => (outer, *rows),
        other => return invalid(format!("it needs square matrices, not {other:?}")),
    };
    c.unrolled(size)?;
    let mut rest = x.reshape([count(outer), size, size])?;
    let mut product = c.device().full(x.dtype(), [count(outer), 1, 1], 1.0)?;
    for size in (1..=size).rev() {
        let best = op!("argmax", part(&rest, 2, 0, 1)?.abs()?; axis = 1, keepdims = true);
        let order =
            map!("where(a == 0, b, where(a == b, 0, a))", positions(c.device(), size, 1, 3)?, best);
        rest = op!("take_along_axis", rest, order.broadcast_to(rest.shape())?; axis = 1);
        let (top, below) = (part(&rest, 1, 0, 1)?, part(&rest, 1, 1, size - 1)?);
        let pivot = part(&top, 2, 0, 1)?;
        product = map!("a * where(c, b, -b)", product, pivot, op!("eq", best, 0));
        let (right, left) = (part(&top, 2, 1, size - 1)?, part(&below, 2, 0, 1)?);
        rest = map!(
            "a - where(d == 0, 0, b / d) * c",
            part(&below, 2, 1, size - 1)?,
            left,
            right,
            pivot
        );
    }
    c.give(product.reshape(outer)?)
}
