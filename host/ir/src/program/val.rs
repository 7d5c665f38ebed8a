//! A strided view of a program's value.

use registry_core::DType;

use super::ValueId;
use crate::Layout;

/// What a tensor is in a program: a value, seen through a layout.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Val {
    pub value: ValueId,
    pub dtype: DType,
    pub layout: Layout,
}

impl Val {
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    pub fn rank(&self) -> usize {
        self.layout.rank()
    }

    pub fn len(&self) -> usize {
        self.layout.len()
    }

    pub fn is_empty(&self) -> bool {
        self.layout.is_empty()
    }

    pub fn with(&self, layout: Layout) -> Self {
        Self { value: self.value, dtype: self.dtype, layout }
    }

    pub fn permute(&self, order: &[usize]) -> Self {
        self.with(self.layout.permute(order))
    }

    /// Swaps the last two axes.
    pub fn transposed(&self) -> Self {
        let mut order: Vec<usize> = (0..self.rank()).collect();
        order.swap(self.rank() - 2, self.rank() - 1);
        self.permute(&order)
    }

    pub fn narrow(&self, axis: usize, start: usize, len: usize) -> Self {
        self.with(self.layout.narrow(axis, start, len, 1))
    }

    pub fn reversed(&self, axis: usize) -> Self {
        let len = self.shape()[axis];
        self.with(self.layout.narrow(axis, len.saturating_sub(1), len, -1))
    }

    pub fn insert_axis(&self, axis: usize) -> Self {
        self.with(self.layout.insert_axis(axis))
    }

    /// Drops `axes`, which have length 1.
    pub fn without_axes(&self, axes: &[usize]) -> Self {
        self.permute(&(0..self.rank()).filter(|axis| !axes.contains(axis)).collect::<Vec<_>>())
    }
}
