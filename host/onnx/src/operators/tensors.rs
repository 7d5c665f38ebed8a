//! Small operations on tensors that several expansions need.

use registry_core::DType;
use registry_runtime::{Attrs, Device, Error, Operand, Tensor};

use crate::stop::{Result, Stop, invalid};

/// A tensor or a number, for `op!`.
pub(super) trait Input {
    fn operand(&self) -> Operand<'_>;

    fn device(&self) -> Option<&Device> {
        None
    }
}

impl Input for Tensor {
    fn operand(&self) -> Operand<'_> {
        self.into()
    }

    fn device(&self) -> Option<&Device> {
        Some(Tensor::device(self))
    }
}

impl<T: Input> Input for &T {
    fn operand(&self) -> Operand<'_> {
        T::operand(self)
    }

    fn device(&self) -> Option<&Device> {
        T::device(self)
    }
}

macro_rules! numbers {
    ($($type:ty as $as:ty),*) => {$(
        impl Input for $type {
            fn operand(&self) -> Operand<'_> {
                (*self as $as).into()
            }
        }
    )*};
}

numbers!(bool as bool, i32 as i64, i64 as i64, usize as i64, f64 as f64);

pub(super) fn first_output(
    op: &str,
    inputs: &[&dyn Input],
    attrs: &Attrs,
) -> Result<Tensor, Error> {
    let device =
        inputs.iter().find_map(|input| input.device()).expect("an expansion passes a tensor");
    let operands: Vec<_> = inputs.iter().map(|input| input.operand()).collect();
    Ok(device.call(op, &operands, attrs)?.swap_remove(0))
}

/// The position of an axis that may count from the end.
pub(super) fn axis_of(axis: i64, rank: usize) -> Result<usize> {
    let position = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis });
    let outside = || Stop::Invalid(format!("there is no axis {axis} among {rank}"));
    position.ok().filter(|&position| position < rank).ok_or_else(outside)
}

pub(super) fn axes_of(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let found = axes.iter().map(|&axis| axis_of(axis, rank)).collect::<Result<Vec<_>>>()?;
    match found.len() > rank || (1..found.len()).any(|at| found[..at].contains(&found[at])) {
        true => invalid(format!("the axes {axes:?} name one twice")),
        false => Ok(found),
    }
}

/// A length or a count that came from the model.
pub(super) fn length(value: i64) -> Result<usize> {
    let most = i32::MAX.into();
    match (0..=most).contains(&value) {
        true => Ok(value as usize),
        false => invalid(format!("{value} is not a length from 0 to {most}")),
    }
}

pub(super) fn lengths(values: &[i64]) -> Result<Vec<usize>> {
    values.iter().copied().map(length).collect()
}

/// The number of elements. One that overflows is refused by the op that gets it.
pub(super) fn count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count: usize, &length| count.saturating_mul(length))
}

pub(super) fn dims<const N: usize>(x: &Tensor) -> Result<[usize; N]> {
    let mismatch = |_| Stop::Invalid(format!("it needs {N} axes, not {:?}", x.shape()));
    x.shape().try_into().map_err(mismatch)
}

/// A half type as `f32`, so that an operator of several steps rounds only once.
pub(super) fn widened(x: Tensor) -> Result<Tensor> {
    Ok(if matches!(x.dtype(), DType::F16 | DType::BF16) { x.cast(DType::F32)? } else { x })
}

pub(super) fn unsqueezed(x: &Tensor, axis: usize) -> Result<Tensor> {
    let (before, after) = x.shape().split_at(axis);
    Ok(x.reshape([before, &[1], after].concat())?)
}

/// The vector `x`, shaped to broadcast along `axis` of a tensor with `rank` axes.
pub(super) fn along(x: &Tensor, axis: usize, rank: usize) -> Result<Tensor> {
    Ok(x.reshape((0..rank).map(|at| if at == axis { x.len() } else { 1 }).collect::<Vec<_>>())?)
}

/// `0..len` as `i32`, along `axis` of a tensor with `rank` axes.
pub(super) fn positions(device: &Device, len: usize, axis: usize, rank: usize) -> Result<Tensor> {
    let attrs = Attrs::new().with("start", 0).with("stop", len).with("dtype", DType::I32);
    along(&device.run("arange", &[], &attrs)?[0], axis, rank)
}

pub(super) fn moved(x: &Tensor, from: usize, to: usize) -> Result<Tensor> {
    let mut order: Vec<usize> = (0..x.shape().len()).filter(|&axis| axis != from).collect();
    order.insert(to, from);
    Ok(op!("transpose", x; perm = order))
}

pub(super) fn flipped(x: &Tensor, axis: usize) -> Result<Tensor> {
    Ok(op!("slice", x; axes = axis, step = -1))
}

/// `len` elements of `axis`, from `start`.
pub(super) fn part(x: &Tensor, axis: usize, start: usize, len: usize) -> Result<Tensor> {
    Ok(op!("slice", x; axes = axis, start = start, length = len))
}

/// One position of `axis`, without that axis.
pub(super) fn picked(x: &Tensor, axis: usize, position: usize) -> Result<Tensor> {
    let one = part(x, axis, position, 1)?;
    Ok(one.reshape([&x.shape()[..axis], &x.shape()[axis + 1..]].concat())?)
}

pub(super) fn joined(parts: &[Tensor], axis: usize) -> Result<Tensor> {
    Ok(Tensor::concat(&parts.iter().collect::<Vec<_>>(), axis as isize)?)
}

/// Joins tensors along a new axis.
pub(super) fn stacked(parts: &[Tensor], axis: usize) -> Result<Tensor> {
    joined(&parts.iter().map(|part| unsqueezed(part, axis)).collect::<Result<Vec<_>>>()?, axis)
}

/// `x` with `fill` before and after one axis.
pub(super) fn padded(x: &Tensor, axis: usize, counts: [usize; 2], fill: f64) -> Result<Tensor> {
    let list = |count| {
        (0..x.shape().len()).map(|at| if at == axis { count } else { 0 }).collect::<Vec<_>>()
    };
    Ok(op!("pad", x; before = list(counts[0]), after = list(counts[1]), value = fill))
}

/// `x` with each position of `axis` repeated `times` in a row.
pub(super) fn repeated(x: &Tensor, axis: usize, times: usize) -> Result<Tensor> {
    let mut shape = x.shape().to_vec();
    shape.insert(axis + 1, times);
    let copies = unsqueezed(x, axis + 1)?.broadcast_to(&shape)?;
    shape[axis] *= shape.remove(axis + 1);
    Ok(copies.reshape(shape)?)
}
