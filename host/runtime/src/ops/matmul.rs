//! The matrix product.

use registry_core::{Attr, DType, Reducer};

use super::{Attribute, Call, Offer, Op, Types};
use crate::Result;
use crate::program::{Builder, Val};
use crate::tensor::layout::broadcast_shapes;

const ATTRIBUTES: &[Attribute] = &[
    Attribute::new("transpose_a", "false"),
    Attribute::new("transpose_b", "false"),
    Attribute::new("tf32", "false"),
];

pub(super) const OPS: &[Op] = &[Op {
    name: "matmul",
    summary: "The matrix product over the last two axes, with the others broadcast and vectors treated \
              as NumPy does. `f32` is computed in full unless `tf32` allows less.",
    inputs: &["a", "b"],
    attributes: ATTRIBUTES,
    types: Types::Numbers,
    offer: Offer::Itself,
    sample: "64x64 64x64",
    build: matmul,
    ..Op::BASE
}];

pub(super) const BACKWARD: &[Op] = &[Op {
    name: "matmul_backward",
    summary: "Two outputs: the gradients of `matmul` for `a` and for `b`, which have two axes or more.",
    inputs: &["grad", "a", "b"],
    attributes: ATTRIBUTES,
    sample: "64x64 64x64 64x64",
    build: backward,
    ..Op::BASE
}];

/// The shape of the product of `a [.., m, k]` and `b [.., k, n]`.
fn product_shape(builder: &Builder<'_>, a: &Val, b: &Val) -> Result<Vec<usize>> {
    let ((a_batch, a_matrix), (b_batch, b_matrix)) =
        (a.shape().split_at(a.rank() - 2), b.shape().split_at(b.rank() - 2));
    let problem = match broadcast_shapes(a_batch, b_batch) {
        _ if a_matrix[1] != b_matrix[0] => {
            format!("{} columns don't meet {} rows", a_matrix[1], b_matrix[0])
        }
        Some(batch) => return Ok([&batch[..], &[a_matrix[0], b_matrix[1]]].concat()),
        None => "their leading axes don't broadcast".to_owned(),
    };
    Err(builder.shape_error(format!(
        "can't multiply {:?} by {:?}: {problem}",
        a.shape(),
        b.shape()
    )))
}

/// The product of `a [.., m, k]` and `b [.., k, n]`, by the backend's own kernel if it has one.
pub(super) fn product(builder: &Builder<'_>, a: &Val, b: &Val, tf32: bool) -> Result<Val> {
    let shape = product_shape(builder, a, b)?;
    builder.count(&shape)?;
    let (batch, k) = (&shape[..shape.len() - 2], a.shape()[a.rank() - 1]);
    let (m, n) = (shape[batch.len()], shape[batch.len() + 1]);
    let mut a = builder.broadcast(a, &[batch, &[m, k]].concat())?;
    let mut b = builder.broadcast(b, &[batch, &[k, n]].concat())?;

    // Batch axes that share one `b` join the rows of `a`: one tall product beats many short ones.
    while let Some(axis) = a.rank().checked_sub(3).filter(|_| !a.is_empty() && !b.is_empty()) {
        let shared = b.shape()[axis] == 1 || b.layout.strides[axis] == 0;
        let taller = [&a.shape()[..axis], &[a.shape()[axis] * a.shape()[axis + 1], k]].concat();
        let Some(layout) = a.layout.reshape(&taller).filter(|_| shared) else { break };
        (a, b) = (a.with(layout), b.narrow(axis, 0, 1).without_axes(&[axis]));
    }

    let rank = a.rank();
    let folded = [&a.shape()[..rank - 1], &[n]].concat();
    let attrs =
        if tf32 && a.dtype == DType::F32 { vec![("tf32", Attr::Bool(true))] } else { Vec::new() };
    let result =
        match builder.offer_one("matmul", &[a.clone(), b.clone()], attrs, a.dtype, &folded)? {
            Some(native) => native,
            None => {
                let term = builder.load(&a.insert_axis(rank - 1))
                    * builder.load(&b.transposed().insert_axis(rank - 2));
                builder.reduce(
                    Reducer::Sum,
                    a.dtype,
                    &[&folded[..], &[k]].concat(),
                    &[rank],
                    term,
                )?
            }
        };
    builder.reshape(&result, &shape)
}

/// `val` with its last two axes swapped if the attribute `flag` says so. A vector stays as it is.
fn oriented(call: &Call<'_>, val: &Val, flag: &str) -> Result<Val> {
    Ok(if call.flag(flag)? && val.rank() >= 2 { val.transposed() } else { val.clone() })
}

fn matmul(call: &Call<'_>) -> Result<Vec<Val>> {
    let [a, b] = call.data()?;
    if a.rank() == 0 || b.rank() == 0 {
        return Err(call.shape_error(format!(
            "can't multiply {:?} by {:?}: use `mul` for a 0-d tensor",
            a.shape(),
            b.shape()
        )));
    }
    let left = if a.rank() == 1 { a.insert_axis(0) } else { oriented(call, a, "transpose_a")? };
    let right = if b.rank() == 1 { b.insert_axis(1) } else { oriented(call, b, "transpose_b")? };
    let result = product(call, &left, &right, call.flag("tf32")?)?;
    let added = [(a, result.rank() - 2), (b, result.rank() - 1)];
    let added: Vec<usize> =
        added.iter().filter(|(input, _)| input.rank() == 1).map(|added| added.1).collect();
    Ok(vec![result.without_axes(&added)])
}

fn backward(call: &Call<'_>) -> Result<Vec<Val>> {
    let [grad, a, b] = call.data()?;
    call.expect_rank("a", a, 2)?;
    call.expect_rank("b", b, 2)?;
    let (left, right) = (oriented(call, a, "transpose_a")?, oriented(call, b, "transpose_b")?);
    call.expect_shape("grad", grad, &product_shape(call, &left, &right)?)?;
    let gradient = |input: &Val, flag, x: &Val, y: &Val| {
        // The gradient for a transposed input is the transposed product.
        let (x, y) = if call.flag(flag)? {
            (y.transposed(), x.transposed())
        } else {
            (x.clone(), y.clone())
        };
        summed_product(call, &x, &y, input.shape())
    };
    Ok(vec![
        gradient(a, "transpose_a", grad, &right.transposed())?,
        gradient(b, "transpose_b", &left.transposed(), grad)?,
    ])
}

/// The product of `x` and `y`, summed over the batch axes that `shape` was broadcast along.
///
/// Those axes join the inner one, so that no product is stored or rounded before the sum.
fn summed_product(call: &Call<'_>, x: &Val, y: &Val, shape: &[usize]) -> Result<Val> {
    let full = product_shape(call, x, y)?;
    let (batch, added) = (full.len() - 2, full.len() - shape.len());
    let (kept, summed): (Vec<usize>, Vec<usize>) =
        (0..batch).partition(|&axis| axis >= added && shape[axis - added] == full[axis]);
    let inner = summed.iter().map(|&axis| full[axis]).product::<usize>() * x.shape()[x.rank() - 1];
    // To `[kept.., inner, columns]`.
    let stacked = |val: &Val| {
        let val =
            call.broadcast(val, &[&full[..batch], &val.shape()[val.rank() - 2..]].concat())?;
        let extents = kept.iter().map(|&axis| full[axis]).chain([inner, val.shape()[batch + 1]]);
        call.reshape(
            &val.permute(&[&kept[..], &summed, &[batch, batch + 1]].concat()),
            &extents.collect::<Vec<_>>(),
        )
    };
    let result =
        product(call, &stacked(&x.transposed())?.transposed(), &stacked(y)?, call.flag("tf32")?)?;
    call.reshape(&result, shape)
}
