//! Prefix sums.

use registry_core::{DType, Reducer};

use super::reduction::{along_axis, total_dtype};
use super::{Attribute, Call, Op, Signature, Types};
use crate::program::{Builder, Val};
use crate::{Result, Type};

pub(super) const OPS: &[Op] = &[Op {
    name: "cumsum",
    summary: "The running sum along `axis`, or without it of the flattened tensor, in the dtype that `sum` \
              gives. With `exclusive` each element is left out of its own sum, and with `reverse` the \
              sums run from the end.",
    attributes: &[
        Attribute::bare("axis"),
        Attribute::new("exclusive", "false"),
        Attribute::new("reverse", "false"),
    ],
    types: Types::All,
    shape,
    decompose: cumsum,
    ..Op::BASE
}];

/// The elements that one level of the scan combines.
const BLOCK: usize = 16;

fn shape(signature: &Signature<'_>) -> Result<Vec<Type>> {
    let x = signature.inputs[0];
    signature.flag("exclusive")?;
    signature.flag("reverse")?;
    if !signature.has("axis") {
        return Ok(vec![Type::new(total_dtype(x.dtype), &[x.len()])]);
    }
    signature.axis(x.rank())?;
    Ok(vec![Type::new(total_dtype(x.dtype), &x.shape)])
}

fn cumsum(call: &Call<'_>) -> Result<Vec<Val>> {
    let ((x, axis), dtype) = (along_axis(call)?, call.outputs[0].dtype);
    let reverse = call.signature.flag("reverse")?;
    let directed = |val: Val| if reverse { val.reversed(1) } else { val };
    let lanes = directed(call.around(&x, axis)?);
    let sums = scan(call, &lanes, dtype, call.signature.flag("exclusive")?)?;
    Ok(vec![call.reshape(&call.packed(&directed(sums))?, call.shape())?])
}

/// The prefix sums of `x [outer, len, inner]` along its middle axis.
///
/// Each block is scanned by a masked reduction, starting from the scan of the blocks' totals. The work
/// is linear in `len`, and the steps and the rounding error are logarithmic.
fn scan(builder: &Builder<'_>, x: &Val, dtype: DType, exclusive: bool) -> Result<Val> {
    let ([outer, len, inner], wide) = ([0, 1, 2].map(|axis| x.shape()[axis]), dtype.widened());
    let (blocks, block) = (len.div_ceil(BLOCK), len.min(BLOCK));
    let padded = builder.padded(x, &[0; 3], &[outer, blocks * block, inner], 0.0)?;
    let blocked = builder.reshape(&padded, &[outer, blocks, block, inner])?;

    // The axes are `[outer, block, to, from, inner]`.
    let (to, from) = (builder.index(DType::I32, 2), builder.index(DType::I32, 3));
    let counts = if exclusive { from.lt(to) } else { from.le(to) };
    let mut term = counts.select(builder.raw(&blocked.insert_axis(2)).cast(wide), 0.0);
    if blocks > 1 {
        let totals = builder.sum(blocked.shape(), &[2], builder.raw(&blocked).cast(wide))?;
        let carried = scan(builder, &totals.without_axes(&[2]), wide, true)?;
        term = term + from.eq(0.0).select(builder.raw(&carried.insert_axis(2).insert_axis(2)), 0.0);
    }
    let shape = [outer, blocks, block, block, inner];
    let sums = builder.reduce(Reducer::Sum, dtype, &shape, &[3], term)?;
    Ok(builder.reshape(&sums, padded.shape())?.narrow(1, 0, len))
}
