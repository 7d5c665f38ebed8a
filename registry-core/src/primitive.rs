//! The four ops that every other one decomposes into.

use serde::{Deserialize, Serialize};

use crate::expr::Expr;

/// The most inputs that a primitive has.
pub const MAX_INPUTS: usize = 7;

/// An op that every `full` backend runs. Each has one output.
///
/// Neither these variants nor their fields will ever change, so a `match` needs no wildcard.
///
/// The host never sends one that has no element to write, nor an operand with no elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Primitive {
    /// Evaluates `expr` for each element of the output.
    ///
    /// Every input has the output's shape, broadcast through strides of 0, and there may be none.
    /// The expression's type is the output's. The output may be in place of an input that has the
    /// same layout.
    Map {
        /// What to evaluate.
        expr: Expr,
    },
    /// Evaluates `expr` for each element of the inputs, and combines along their last `axes` axes.
    ///
    /// There is at least one input, and all have one shape; the output has its leading axes. The
    /// expression's type is `f32`, `f64`, `i32`, `u32` or `i64`. Values combine in that type, and
    /// the total is cast to the output's. A float sum stays accurate however long it is, and the
    /// same input gives the same bits on the same device.
    Reduce {
        /// What to evaluate.
        expr: Expr,
        /// How to combine.
        reducer: Reducer,
        /// How many trailing axes to combine, at least 1.
        axes: usize,
    },
    /// `output[.., i, ..] = data[.., indices[i], ..]` along `axis`.
    ///
    /// The inputs are `data` and one-dimensional `indices` of `i32`, `u32` or `i64`. A negative
    /// index counts from the end. One out of range gives zeros, and raises
    /// [`Faults::INDEX_OUT_OF_RANGE`](crate::Faults::INDEX_OUT_OF_RANGE).
    Gather {
        /// The axis that is indexed.
        axis: usize,
    },
    /// Writes input 1, the values, into part of input 0, the target.
    ///
    /// The output is always in place of the target. Values have the target's dtype and rank. A
    /// place out of range is not written, and raises
    /// [`Faults::INDEX_OUT_OF_RANGE`](crate::Faults::INDEX_OUT_OF_RANGE).
    Update {
        /// Whether values replace or add.
        mode: UpdateMode,
        /// Where they go.
        place: Place,
    },
}

impl Primitive {
    /// The [`OpSpec::name`](crate::OpSpec::name) of this primitive.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Map { .. } => "map",
            Self::Reduce { .. } => "reduce",
            Self::Gather { .. } => "gather",
            Self::Update { .. } => "update",
        }
    }
}

/// How `reduce` combines values. NaN in gives NaN out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reducer {
    /// Adds them.
    Sum,
    /// Multiplies them.
    Product,
    /// Keeps the greatest.
    Max,
    /// Keeps the least.
    Min,
}

/// What `update` does to the elements that it reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UpdateMode {
    /// Replaces them. Of equal indices, the last wins.
    Set,
    /// Adds to them, in an order that is the same on every run. The dtype is `f32`, `f64`, `i32`,
    /// `u32` or `i64`.
    Add,
}

/// Where `update` writes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    /// A box with the values' shape. If any of it lies outside the target, none is written.
    Region {
        /// Its first corner, one coordinate for each axis.
        start: Vec<usize>,
        /// Axes whose start is moved at run time: input `2 + i`, a 0-d `i32`, `u32` or `i64`, is
        /// added to the start of axis `dynamic[i]`.
        dynamic: Vec<usize>,
    },
    /// `target[.., indices[i], ..]` gets `values[.., i, ..]`. Input 2 holds the indices, as for
    /// [`Primitive::Gather`].
    Indices {
        /// The axis that is indexed.
        axis: usize,
    },
}
