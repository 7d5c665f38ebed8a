//! Where operands' elements lie, and how several operands are walked together.

use std::ops::Range;

use registry_core::{DType, DeviceError, Operand};
use smallvec::SmallVec;

use crate::loops::Patch;
use crate::memory::{Address, Buffer};

/// A strided operand. Strides count elements.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub start: Address,
    pub dtype: DType,
    pub shape: &'a [usize],
    pub strides: &'a [isize],
}

impl<'a> View<'a> {
    /// Fails if the operand has no elements, or any outside its buffer.
    pub fn of(operand: &Operand<'a, Buffer>) -> Result<Self, DeviceError> {
        let (buffer, shape, strides) = (operand.buffer(), operand.shape(), operand.strides());
        let offset = operand.offset();
        let (lowest, highest) = reach(offset, shape, strides).ok_or_else(|| {
            DeviceError::Invalid(format!("no view has the shape {shape:?} and strides {strides:?}"))
        })?;
        let dtype = buffer.dtype();
        let bytes = |elements: usize| elements.saturating_mul(dtype.size());
        let base = buffer.range(bytes(lowest), bytes((highest - lowest).saturating_add(1)))?;
        Ok(Self { start: base.add(bytes(offset - lowest)), dtype, shape, strides })
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn is_contiguous(&self) -> bool {
        let mut expected = 1;
        self.shape.iter().zip(self.strides).rev().all(|(&len, &stride)| {
            let fits = len == 1 || stride == expected;
            expected *= len as isize;
            fits
        })
    }

    /// The bytes from one element to the next along `axis`.
    pub fn step(&self, axis: usize) -> isize {
        if self.shape[axis] == 1 { 0 } else { self.strides[axis] * self.dtype.size() as isize }
    }

    /// The same for several axes that are taken as one, if that step is always the same.
    pub fn merged_step(&self, axes: Range<usize>) -> Option<isize> {
        let mut long = axes.rev().filter(|&axis| self.shape[axis] > 1);
        let Some(innermost) = long.next() else { return Some(0) };
        let span = |axis: usize| self.step(axis).wrapping_mul(self.shape[axis] as isize);
        let continues = |inner, outer| (self.step(outer) == span(inner)).then_some(outer);
        long.try_fold(innermost, continues).map(|_| self.step(innermost))
    }

    /// The address of the element whose coordinates begin with these, and are then zero.
    pub fn corner(&self, place: impl IntoIterator<Item = usize>) -> Address {
        let offsets = place.into_iter().enumerate().map(|(axis, at)| at as isize * self.step(axis));
        self.start.offset(offsets.sum())
    }

    /// The last two axes, at the start of a box of the first ones.
    pub fn matrix(&self, batch: &[Range<usize>]) -> Patch {
        let (start, rank) = (self.corner(batch.iter().map(|range| range.start)), self.shape.len());
        Patch { start, row_step: self.step(rank - 2), column_step: self.step(rank - 1) }
    }

    pub fn to_owned(self) -> OwnedView {
        let (shape, strides) =
            (SmallVec::from_slice(self.shape), SmallVec::from_slice(self.strides));
        OwnedView { start: self.start, dtype: self.dtype, shape, strides }
    }

    /// The view whose axis `i` is axis `order[i]` of this, or a new axis of one element.
    pub fn arranged(&self, order: &[Option<usize>]) -> OwnedView {
        OwnedView {
            start: self.start,
            dtype: self.dtype,
            shape: order.iter().map(|axis| axis.map_or(1, |axis| self.shape[axis])).collect(),
            strides: order.iter().map(|axis| axis.map_or(0, |axis| self.strides[axis])).collect(),
        }
    }

    /// A box of it.
    pub fn part(&self, ranges: &[Range<usize>]) -> OwnedView {
        let start = self.corner(ranges.iter().map(|range| range.start));
        OwnedView { start, shape: ranges.iter().map(Range::len).collect(), ..(*self).to_owned() }
    }
}

/// A [`View`] that holds its own shape and strides.
#[derive(Clone)]
pub struct OwnedView {
    pub start: Address,
    pub dtype: DType,
    pub shape: SmallVec<[usize; 6]>,
    pub strides: SmallVec<[isize; 6]>,
}

impl OwnedView {
    pub fn contiguous(start: Address, dtype: DType, shape: &[usize]) -> Self {
        let (mut strides, mut count) = (SmallVec::from_elem(0, shape.len()), 1);
        for (stride, &len) in strides.iter_mut().zip(shape).rev() {
            (*stride, count) = (count, count * len as isize);
        }
        Self { start, dtype, shape: SmallVec::from_slice(shape), strides }
    }

    pub fn view(&self) -> View<'_> {
        View { start: self.start, dtype: self.dtype, shape: &self.shape, strides: &self.strides }
    }

    /// Keeps `len` elements of an axis, `step` apart from `first`.
    pub fn select(&mut self, axis: usize, first: usize, step: isize, len: usize) {
        self.start = self.start.offset(first as isize * self.view().step(axis));
        (self.shape[axis], self.strides[axis]) = (len, self.strides[axis] * step);
    }
}

/// The lowest and the highest element of a view.
fn reach(offset: usize, shape: &[usize], strides: &[isize]) -> Option<(usize, usize)> {
    let (mut lowest, mut highest) = (offset, offset);
    for (axis, &len) in shape.iter().enumerate() {
        let stride = *strides.get(axis)?;
        let span = len.checked_sub(1)?.checked_mul(stride.unsigned_abs())?;
        if stride < 0 {
            lowest = lowest.checked_sub(span)?;
        } else {
            highest = highest.checked_add(span)?;
        }
    }
    Some((lowest, highest))
}

/// A distance in bytes for each operand.
pub type Offsets = SmallVec<[isize; 8]>;

/// One axis of several operands.
#[derive(Clone, Debug, PartialEq)]
pub struct Axis {
    pub len: usize,
    pub steps: Offsets,
}

impl Axis {
    /// The bytes that one step along it moves the first `operands` operands, in all.
    pub fn distance(&self, operands: usize) -> usize {
        self.steps[..operands].iter().map(|step| step.unsigned_abs()).sum()
    }

    #[inline]
    fn advance(&self, offsets: &mut [isize], by: usize) {
        for (offset, step) in offsets.iter_mut().zip(&self.steps) {
            *offset += step * by as isize;
        }
    }
}

/// Axes from the outermost in, as few as will reach the same elements in the same order.
pub struct Axes {
    pub list: SmallVec<[Axis; 3]>,
    operands: usize,
}

impl Axes {
    pub fn new(operands: usize, axes: impl IntoIterator<Item = Axis>) -> Self {
        let mut merged = Self { list: SmallVec::new(), operands };
        for axis in axes {
            merged.push(axis);
        }
        merged
    }

    fn push(&mut self, inner: Axis) {
        let continues = |outer: &Axis| {
            let spans = inner.steps.iter().map(|step| step.wrapping_mul(inner.len as isize));
            spans.eq(outer.steps.iter().copied())
        };
        match self.list.last_mut() {
            _ if inner.len == 1 => {}
            Some(outer) if continues(outer) => {
                *outer = Axis { len: outer.len * inner.len, ..inner }
            }
            _ => self.list.push(inner),
        }
    }

    /// Removes the axis with the least key, the innermost of equals. With none left it gives an
    /// axis of one element.
    pub fn take_least<K: Ord>(&mut self, key: impl Fn(&Axis) -> K) -> Axis {
        match (0..self.list.len()).rev().min_by_key(|&at| key(&self.list[at])) {
            Some(at) => self.list.remove(at),
            None => Axis { len: 1, steps: Offsets::from_elem(0, self.operands) },
        }
    }

    pub fn take_innermost(&mut self) -> Axis {
        self.take_least(|_| ())
    }

    pub fn count(&self) -> usize {
        self.list.iter().map(|axis| axis.len).product()
    }

    /// Moves `offsets` on by the place of the element with this row-major number.
    pub fn locate(&self, mut number: usize, offsets: &mut [isize]) {
        for axis in self.list.iter().rev() {
            axis.advance(offsets, number % axis.len);
            number /= axis.len;
        }
    }
}

/// An axis cut into runs of equal length, but for the last.
pub struct Runs {
    pub axis: Axis,
    pub run_len: usize,
    pub count: usize,
}

impl Runs {
    pub fn new(axis: Axis, longest: usize) -> Self {
        let run_len = axis.len.min(longest);
        Self { count: axis.len.div_ceil(run_len), run_len, axis }
    }

    /// Moves `offsets` to run `number % count`, and gives its length and `number / count`.
    #[inline]
    pub fn locate(&self, number: usize, offsets: &mut [isize]) -> (usize, usize) {
        if self.count == 1 {
            return (self.run_len, number);
        }
        let start = number % self.count * self.run_len;
        self.axis.advance(offsets, start);
        (self.run_len.min(self.axis.len - start), number / self.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn axis(len: usize, steps: [isize; 2]) -> Axis {
        Axis { len, steps: Offsets::from_slice(&steps) }
    }

    #[test]
    fn axes_merge_only_where_every_operand_continues() {
        let axes = [axis(2, [48, 4]), axis(3, [16, 0]), axis(1, [9, 9]), axis(4, [4, 0])];
        assert_eq!(Axes::new(2, axes).list[..], [axis(2, [48, 4]), axis(12, [4, 0])]);
    }
}
