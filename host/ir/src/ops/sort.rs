//! Sorting and selection.
//!
//! Each element becomes an integer key and its position. No two such pairs are equal, so any method
//! gives the stable order. Short lanes are ranked by counting, and long ones go through a bitonic
//! network, which for `k` of `n` elements takes `O(n log² k)` work.

use registry_core::{DType, Reducer};

use super::elementwise::ordered;
use super::indexing::take_along;
use super::{Attribute, Call, Op, Signature, Types};
use crate::program::{Builder, Term, Val};
use crate::{Layout, Number, Result, Type};

const AXIS: Attribute = Attribute::new("axis", "-1");
const BASE: Op = Op {
    attributes: &[AXIS, Attribute::new("descending", "false")],
    types: Types::All,
    ..Op::BASE
};

pub(super) const OPS: &[Op] = &[
    Op {
        name: "sort",
        summary: "The elements in order along `axis`. NaN counts as the greatest.",
        shape: |signature| Ok(vec![sorted_type(signature, "descending")?]),
        decompose: |call| Ok(vec![values(call, &order(call, "descending")?)?]),
        ..BASE
    },
    Op {
        name: "argsort",
        summary: "The `i32` positions that `sort` takes its elements from. Equal ones keep their order.",
        shape: |signature| {
            Ok(vec![Type::new(DType::I32, &sorted_type(signature, "descending")?.shape)])
        },
        decompose: |call| Ok(vec![order(call, "descending")?]),
        ..BASE
    },
    Op {
        name: "topk",
        summary: "Two outputs: the `k` greatest along `axis` in order, or the least without `largest`, and \
                  their `i32` positions. Of equal elements the earlier comes first.",
        attributes: &[Attribute::bare("k"), AXIS, Attribute::new("largest", "true")],
        sample: "8x64 k=4",
        shape: topk_shape,
        decompose: |call| {
            let positions = order(call, "largest")?;
            Ok(vec![values(call, &positions)?, positions])
        },
        ..BASE
    },
];

/// The longest lane whose elements are each compared with all the others.
const MOST_RANKED: usize = 64;
/// As a constant of any integer type, this saturates to the greatest value.
const LAST: Number = Number::Int(i64::MAX);

fn sorted_type(signature: &Signature<'_>, direction: &str) -> Result<Type> {
    let x = signature.inputs[0];
    let len = x.shape[signature.axis(x.rank())?];
    signature.flag(direction)?;
    signature.expect_i32_positions(len)?;
    Ok(x.clone())
}

fn topk_shape(signature: &Signature<'_>) -> Result<Vec<Type>> {
    let mut values = sorted_type(signature, "largest")?;
    let (axis, k) = (signature.axis(values.rank())?, signature.at_least("k", 0)?);
    if k > values.shape[axis] {
        let problem = format!("axis {axis} of {:?} has fewer than {k} elements", values.shape);
        return Err(signature.shape_error(problem));
    }
    values.shape[axis] = k;
    let positions = Type::new(DType::I32, &values.shape);
    Ok(vec![values, positions])
}

fn values(call: &Call<'_>, positions: &Val) -> Result<Val> {
    take_along(call, &call.inputs[0], positions, call.signature.axis(positions.rank())?)
}

fn order(call: &Call<'_>, direction: &str) -> Result<Val> {
    let ([x], descending) = (call.first(), call.signature.flag(direction)?);
    let axis = call.signature.axis(x.rank())?;
    let (lanes, count) = (call.around(x, axis)?.permute(&[1, 0, 2]), call.shape()[axis]);
    let key = if descending { !key(call.load(&lanes)) } else { key(call.load(&lanes)) };
    let keys = call.store(key.dtype, lanes.shape(), key)?;
    let &[len, outer, inner] = lanes.shape() else { unreachable!("`around` gives three axes") };
    let found = least(call, &call.reshape(&keys, &[len, outer * inner])?, count)?;
    let found = call.reshape(&found, &[count, outer, inner])?.permute(&[1, 0, 2]);
    call.reshape(&call.packed(&found)?, call.shape())
}

/// An integer that is ordered as `x` is, with both zeros equal and every NaN greatest.
fn key(x: Term<'_>) -> Term<'_> {
    if !x.dtype.is_float() {
        return ordered(x);
    }
    let int = if x.dtype == DType::F64 { DType::I64 } else { DType::I32 };
    let bits = x.bitcast(int);
    let magnitude = bits & bits.like(LAST);
    x.ne(x).select(bits.like(LAST), bits.lt(0.0).select(-magnitude, magnitude))
}

/// Whether the first key and position come before the second.
fn precedes<'a>([key, position]: [Term<'a>; 2], [other, its_position]: [Term<'a>; 2]) -> Term<'a> {
    key.lt(other) | (key.eq(other) & position.lt(its_position))
}

/// The positions of the `count` least integers in each column of `keys [len, lanes]`, in order.
pub(super) fn least(builder: &Builder<'_>, keys: &Val, count: usize) -> Result<Val> {
    let (len, lanes) = (keys.shape()[0], keys.shape()[1]);
    let index = |axis| builder.index(DType::I32, axis);
    if count == 1 {
        let key = builder.raw(keys);
        let lowest = builder.reduce(Reducer::Min, keys.dtype, keys.shape(), &[0], key)?;
        let position = key.eq(builder.raw(&lowest)).select(index(0), index(0).like(LAST));
        return builder.reduce(Reducer::Min, DType::I32, keys.shape(), &[0], position);
    }
    if len <= MOST_RANKED {
        let own = [builder.raw(&keys.insert_axis(1)), index(0)];
        let is_ahead = precedes([builder.raw(keys), index(1)], own).cast(DType::I32);
        let ranks = builder.sum(&[len, len, lanes], &[1], is_ahead)?.without_axes(&[1]);
        let position = builder.raw(&ranks).eq(index(0)).select(index(1), 0.0);
        return Ok(builder.sum(&[count, len, lanes], &[1], position)?.without_axes(&[1]));
    }

    // The lane is cut into runs of a power of two, which are sorted and then merged in pairs.
    let (total, run) = (len.next_power_of_two(), count.next_power_of_two());
    let levels = run.ilog2();
    let positions = builder.store(DType::I32, &[total, lanes], index(0))?;
    let mut network = Network([builder.padded(keys, &[0, 0], &[total, lanes], LAST)?, positions]);
    for level in 0..levels {
        network = network.exchange(builder, level, Exchange::Mirrored)?.merge(builder, level)?;
    }
    for _ in levels..total.ilog2() {
        network = network.exchange(builder, levels, Exchange::Halving)?.merge(builder, levels)?;
    }
    let bit = |bit: u32| ((index(0) >> f64::from(bit)) & 1.0) << f64::from(levels - 1 - bit);
    let reversed = (1..levels).fold(bit(0), |reversed, next| reversed | bit(next));
    let Network([_, positions]) = network;
    let rows = builder.store(DType::I32, &[count], reversed)?;
    builder.gather(&builder.reshape(&positions, &[run, lanes])?, &rows, 0)
}

/// The keys and the positions in a bitonic network.
///
/// An element lies in the row whose number is its place with the bits reversed. So the near
/// neighbours, which are compared most often, lie far apart, and each step walks long runs of memory.
struct Network([Val; 2]);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Exchange {
    /// Between places that differ in one bit.
    Straight,
    /// Between places that differ in that bit and all below it, which makes two sorted runs bitonic.
    Mirrored,
    /// The same, keeping only the lesser half.
    Halving,
}

impl Network {
    /// One stage of compare and exchange, between the places that `bit` tells apart.
    fn exchange(&self, builder: &Builder<'_>, bit: u32, kind: Exchange) -> Result<Self> {
        let shape = [1 << bit, 2, self.0[0].len() >> (bit + 1)];
        let kept = if kind == Exchange::Halving { 1 } else { 2 };
        let own = self.0.each_ref().map(|val| val.with(Layout::contiguous(&shape)));
        let other = own.each_ref().map(|val| match kind {
            Exchange::Straight => val.reversed(1),
            _ => val.reversed(1).reversed(0),
        });
        let [own, other] =
            [own, other].map(|pair| pair.map(|val| builder.raw(&val.narrow(1, 0, kept))));
        let stays = precedes(own, other).eq(builder.index(DType::I32, 1).eq(0.0));
        let next = |part: usize| {
            let term = stays.select(own[part], other[part]);
            builder.store(term.dtype, &[shape[0], kept, shape[2]], term)
        };
        Ok(Self([next(0)?, next(1)?]))
    }

    /// Sorts bitonic runs of `2^levels` elements.
    fn merge(self, builder: &Builder<'_>, levels: u32) -> Result<Self> {
        (0..levels)
            .rev()
            .try_fold(self, |so_far, bit| so_far.exchange(builder, bit, Exchange::Straight))
    }
}
