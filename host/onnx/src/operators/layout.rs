//! Operators that arrange elements by fixed rules.

use registry_core::DType;
use registry_runtime::Tensor;

use super::call::required;
use super::tensors::{
    axes_of, axis_of, count, dims, joined, length, lengths, padded, part, positions, unsqueezed,
};
use super::{Call, Operator, Outputs, operator};
use crate::stop::{Result, invalid};

pub(super) const OPERATORS: &[Operator] = &[
    operator("Identity", "", |c| c.values(0)).exact(),
    operator("Reshape", "allowzero", reshape).exact(),
    operator("Flatten", "axis", |c| {
        let shape = c.shape(0)?;
        let axis = if c.int("axis", 1)? == shape.len() as i64 { shape.len() } else { c.axis(1)? };
        c.give(c.tensor(0)?.reshape([count(&shape[..axis]), count(&shape[axis..])])?)
    })
    .exact(),
    operator("Squeeze", "axes", squeeze).exact(),
    operator("Unsqueeze", "axes", |c| {
        let axes = required(c.list(1, "axes")?, "axes")?;
        let mut axes =
            axes_of(&axes, (c.shape(0)?.len() + axes.len()).min(registry_runtime::MAX_AXES))?;
        axes.sort_unstable();
        c.give(axes.into_iter().try_fold(c.tensor(0)?, |x, axis| unsqueezed(&x, axis))?)
    })
    .exact(),
    operator("Transpose", "perm", |c| match c.ints("perm")? {
        Some(perm) => c.give(op!("transpose", c.tensor(0)?; perm = perm)),
        None => c.give(op!("transpose", c.tensor(0)?)),
    })
    .exact(),
    operator("Expand", "", expand).exact(),
    operator("Tile", "", tile).exact(),
    operator("Concat", "axis", |c| {
        let axis = axis_of(required(c.maybe_int("axis")?, "axis")?, c.shape(0)?.len())?;
        c.give(joined(&c.tensors()?, axis)?)
    })
    .exact(),
    operator("Split", "axis num_outputs split", split).exact(),
    operator("Slice", "axes ends starts", slice).exact(),
    operator("Pad", "mode=constant|edge|reflect|wrap pads value", pad).exact(),
    operator("CenterCropPad", "axes", center_crop_pad).exact(),
    operator("DepthToSpace", "blocksize mode=DCR|CRD", |c| {
        let ([n, depth, h, w], b) = (dims(&c.tensor(0)?)?, c.positive("blocksize", None)?);
        let (split, order) = match c.text("mode", "DCR")? {
            "DCR" => ([n, b, b, depth / b / b, h, w], [0, 3, 4, 1, 5, 2]),
            _ => ([n, depth / b / b, b, b, h, w], [0, 1, 4, 2, 5, 3]),
        };
        c.give(c.tensor(0)?.reshape(split)?.transpose(&order)?.reshape([
            n,
            depth / b / b,
            h * b,
            w * b,
        ])?)
    })
    .exact(),
    operator("SpaceToDepth", "blocksize mode=DCR|CRD", |c| {
        let ([n, depth, h, w], b) = (dims(&c.tensor(0)?)?, c.positive("blocksize", None)?);
        let order =
            if c.text("mode", "DCR")? == "DCR" { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] };
        let blocks = c.tensor(0)?.reshape([n, depth, h / b, b, w / b, b])?.transpose(&order)?;
        c.give(blocks.reshape([n, count(&[depth, b, b]), h / b, w / b])?)
    })
    .exact(),
    operator("Trilu", "upper", triangle).exact(),
];

fn reshape(c: &Call<'_>) -> Outputs {
    let (mut shape, old) = (c.integers(1)?, c.shape(0)?);
    if !c.flag("allowzero", false)? {
        for (axis, length) in shape.iter_mut().enumerate().filter(|(_, length)| **length == 0) {
            *length = old[axis_of(axis as i64, old.len())?] as i64;
        }
    }
    c.give(op!("reshape", c.tensor(0)?; shape = shape))
}

fn squeeze(c: &Call<'_>) -> Outputs {
    let (shape, axes) = (c.shape(0)?, c.list(1, "axes")?);
    let axes = axes.map(|axes| axes_of(&axes, shape.len())).transpose()?;
    if let Some(axis) = axes.iter().flatten().find(|&&axis| shape[axis] != 1) {
        return invalid(format!("axis {axis} of {shape:?} is not of length 1"));
    }
    let stays = |axis: &usize| axes.as_ref().map_or(shape[*axis] != 1, |axes| !axes.contains(axis));
    c.give(
        c.tensor(0)?
            .reshape((0..shape.len()).filter(stays).map(|axis| shape[axis]).collect::<Vec<_>>())?,
    )
}

fn expand(c: &Call<'_>) -> Outputs {
    let (asked, own) = (lengths(&c.integers(1)?)?, c.shape(0)?);
    let mut shape = [vec![1; own.len().saturating_sub(asked.len())], asked].concat();
    for (length, &own) in shape.iter_mut().rev().zip(own.iter().rev()).filter(|(it, _)| **it == 1) {
        *length = own;
    }
    c.give(c.tensor(0)?.broadcast_to(shape)?)
}

fn tile(c: &Call<'_>) -> Outputs {
    let (mut x, repeats) = (c.tensor(0)?, lengths(&c.integers(1)?)?);
    if repeats.len() != x.shape().len() {
        return invalid(format!("the repeats {repeats:?} don't suit {:?}", x.shape()));
    }
    for (axis, times) in repeats.into_iter().enumerate().filter(|(_, times)| *times != 1) {
        let mut shape = x.shape().to_vec();
        shape.insert(axis, times);
        let copies = unsqueezed(&x, axis)?.broadcast_to(&shape)?;
        shape[axis] *= shape.remove(axis + 1);
        x = copies.reshape(shape)?;
    }
    c.give(x)
}

fn split(c: &Call<'_>) -> Outputs {
    let (x, axis, parts) = (c.tensor(0)?, c.axis(0)?, c.node.outputs.len().max(1));
    let (total, mut start) = (x.shape()[axis], 0);
    let most = total.div_ceil(parts);
    let sizes = match c.list(1, "split")? {
        Some(sizes) => lengths(&sizes)?,
        None => (0..parts).map(|at| total.saturating_sub(at * most).min(most)).collect(),
    };
    if sizes.len() != parts || sizes.iter().sum::<usize>() != total {
        return invalid(format!("{sizes:?} doesn't split {total} elements into {parts} outputs"));
    }
    let next = |size| {
        start += size;
        c.like(part(&x, axis, start - size, size)?)
    };
    sizes.into_iter().map(next).collect()
}

fn slice(c: &Call<'_>) -> Outputs {
    let (starts, ends) =
        (required(c.list(1, "starts")?, "starts")?, required(c.list(2, "ends")?, "ends")?);
    let axes = c.list(3, "axes")?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = c.list(4, "steps")?.unwrap_or_else(|| vec![1; starts.len()]);
    c.give(op!("slice", c.tensor(0)?; axes = axes, start = starts, stop = ends, step = steps))
}

/// The attribute or input `axes`, which defaults to all of them.
fn listed_axes(c: &Call<'_>, input: usize) -> Result<Vec<usize>> {
    let rank = c.shape(0)?.len();
    c.list(input, "axes")?.map_or_else(|| Ok((0..rank).collect()), |axes| axes_of(&axes, rank))
}

fn pad(c: &Call<'_>) -> Outputs {
    let (mut x, pads, axes) =
        (c.tensor(0)?, required(c.list(1, "pads")?, "pads")?, listed_axes(c, 3)?);
    if pads.len() != 2 * axes.len() {
        return invalid(format!("the pads {pads:?} don't suit {} axes", axes.len()));
    }
    let [mut before, mut after] = [(); 2].map(|()| vec![0; x.shape().len()]);
    for (at, &axis) in axes.iter().enumerate() {
        let (first, last) = (pads[at], pads[at + axes.len()]);
        let len = x.shape()[axis] as i64;
        let total = length(len.saturating_add(first).saturating_add(last))?;
        // A negative count crops, and may reach into the other end's padding.
        let start = first.saturating_neg().clamp(0, len);
        let kept = (len.saturating_add(last.min(0)) - start).max(0) as usize;
        x = part(&x, axis, start as usize, kept)?;
        before[axis] = length(first.max(0))?.min(total);
        after[axis] = total.saturating_sub(before[axis] + kept);
    }
    let with = |x: &Tensor, mode: &str, value: f64| {
        Result::<_>::Ok(
            op!("pad", x; before = &before[..], after = &after[..], mode = mode, value = value),
        )
    };
    let mode = c.text("mode", "constant")?;
    match c.optional(2).filter(|value| mode == "constant" && count(value.shape()) > 0) {
        None => c.give(with(&x, mode, c.float("value", 0.0)?)?),
        Some(value) if value.is_constant() && value.element.is_float() => {
            c.give(with(&x, mode, c.number(2)?)?)
        }
        Some(_) => {
            let outside = with(&c.device().zeros(DType::Bool, x.shape())?, mode, 1.0)?;
            c.give(outside.select(&c.tensor(2)?.reshape([])?, &with(&x, mode, 0.0)?)?)
        }
    }
}

fn center_crop_pad(c: &Call<'_>) -> Outputs {
    let (mut x, shape, axes) = (c.tensor(0)?, lengths(&c.integers(1)?)?, listed_axes(c, 2)?);
    if shape.len() != axes.len() {
        return invalid(format!("the shape {shape:?} doesn't suit {} axes", axes.len()));
    }
    for (axis, new) in axes.into_iter().zip(shape) {
        let spare = x.shape()[axis].abs_diff(new);
        x = match x.shape()[axis] > new {
            true => part(&x, axis, spare / 2, new)?,
            false => padded(&x, axis, [spare / 2, spare - spare / 2], 0.0)?,
        };
    }
    c.give(x)
}

fn triangle(c: &Call<'_>) -> Outputs {
    let x = c.tensor(0)?;
    let &[.., rows, columns] = x.shape() else { return invalid("it needs at least 2 axes") };
    let distance =
        positions(c.device(), columns, 1, 2)?.sub(&positions(c.device(), rows, 0, 2)?)?;
    let k = c.maybe(1)?.map_or_else(|| c.device().zeros(DType::I32, []), |k| k.reshape([]))?;
    let inside =
        op!(if c.flag("upper", true)? { "ge" } else { "le" }, distance.cast(k.dtype())?, k);
    c.give(inside.select(&x, &c.device().zeros(x.dtype(), [])?)?)
}
