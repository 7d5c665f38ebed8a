//! Ops that move elements without changing them. Each writes nothing if it would do nothing.

use super::module::{Type, array, list};
use super::value::Value;

/// `shape` with another extent along `axis`.
pub fn with_extent(shape: &[usize], axis: usize, extent: usize) -> Vec<usize> {
    let mut shape = shape.to_vec();
    shape[axis] = extent;
    shape
}

impl Value<'_> {
    fn moved(self, name: &str, others: &[Self], attributes: &str, shape: &[usize]) -> Self {
        let operands = [&[self], others].concat();
        self.module.op(name, &operands, attributes, Type::new(self.dtype(), shape))
    }

    pub fn reshape(self, shape: &[usize]) -> Self {
        if self.shape() == shape { self } else { self.moved("reshape", &[], "", shape) }
    }

    pub fn flatten(self) -> Self {
        self.reshape(&[self.count()])
    }

    /// Broadcasts to `shape`, in which this value's axes become `axes`, in increasing order.
    pub fn broadcast(self, shape: &[usize], axes: &[usize]) -> Self {
        if self.shape() == shape {
            return self;
        }
        self.moved("broadcast_in_dim", &[], &array("broadcast_dimensions", axes), shape)
    }

    /// Repeats a 0-d value.
    pub fn splat(self, shape: &[usize]) -> Self {
        self.broadcast(shape, &[])
    }

    /// Axis `i` of the result is axis `order[i]` of this value.
    pub fn transpose(self, order: &[usize]) -> Self {
        if order.is_sorted() {
            return self;
        }
        let old = self.shape();
        let shape: Vec<_> = order.iter().map(|&axis| old[axis]).collect();
        self.moved("transpose", &[], &array("permutation", order), &shape)
    }

    pub fn reverse(self, axes: &[usize]) -> Self {
        if axes.is_empty() {
            return self;
        }
        self.moved("reverse", &[], &array("dimensions", axes), &self.shape())
    }

    pub fn slice(self, axis: usize, start: usize, len: usize) -> Self {
        let shape = self.shape();
        if len == shape[axis] {
            return self;
        }
        let attributes = list([
            array("start_indices", with_extent(&vec![0; shape.len()], axis, start)),
            array("limit_indices", with_extent(&shape, axis, start + len)),
            array("strides", vec![1; shape.len()]),
        ]);
        self.moved("slice", &[], &attributes, &with_extent(&shape, axis, len))
    }

    /// Adds elements of the value `filler`, which is 0-d, at both ends of `axis`.
    pub fn pad(self, axis: usize, before: usize, after: usize, filler: Self) -> Self {
        if before + after == 0 {
            return self;
        }
        let shape = self.shape();
        let zeros = vec![0; shape.len()];
        let attributes = list([
            array("edge_padding_low", with_extent(&zeros, axis, before)),
            array("edge_padding_high", with_extent(&zeros, axis, after)),
            array("interior_padding", &zeros),
        ]);
        let padded = with_extent(&shape, axis, before + shape[axis] + after);
        self.moved("pad", &[filler], &attributes, &padded)
    }

    /// Takes `len` elements of `axis` from `start` on, with zeros for those past its end.
    pub fn window(self, axis: usize, start: usize, len: usize) -> Self {
        let present = len.min(self.shape()[axis] - start);
        let part = self.slice(axis, start, present);
        if present == len {
            return part;
        }
        part.pad(axis, 0, len - present, self.module.bits(self.dtype(), 0))
    }

    /// The box of `shape` at `corner`, which is clamped to keep it inside.
    pub fn dynamic_slice(self, corner: &[Self], shape: &[usize]) -> Self {
        self.moved("dynamic_slice", corner, &array("slice_sizes", shape), shape)
    }

    /// This value with `part` written at `corner`, which is clamped to keep it inside.
    pub fn overwrite(self, corner: &[Self], part: Self) -> Self {
        self.moved("dynamic_update_slice", &[&[part], corner].concat(), "", &self.shape())
    }

    /// Replaces `axis` by the axes of `indices`, which are clamped to it.
    pub fn take(self, axis: usize, indices: Self) -> Self {
        let (shape, picked) = (self.shape(), indices.shape());
        let result = [&shape[..axis], &picked, &shape[axis + 1..]].concat();
        let kept = list((0..axis).chain(axis + picked.len()..result.len()));
        let attributes = format!(
            "dimension_numbers = #stablehlo.gather<offset_dims = [{kept}], collapsed_slice_dims = \
             [{axis}], start_index_map = [{axis}], index_vector_dim = {}>, {}",
            picked.len(),
            array("slice_sizes", with_extent(&shape, axis, 1)),
        );
        let indices = indices.reshape(&[&picked[..], &[1]].concat());
        self.moved("gather", &[indices], &attributes, &result)
    }
}
