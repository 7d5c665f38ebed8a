//! The op library. Each op's name, attributes, shape rule and decomposition stand together, in the
//! module of its group, and the command line, the bindings and the op reference read this table.

mod activation;
mod attention;
mod call;
mod conv;
mod definition;
mod eigh;
mod elementwise;
mod formula;
mod indexing;
mod layout;
mod loss;
mod matmul;
mod norm;
mod optimiser;
mod quantised;
mod reduction;
mod rope;

use std::sync::LazyLock;

use call::Call;
pub use definition::{Attribute, Op};
use definition::{Offer, Types};
use rustc_hash::FxHashMap;

use crate::tensor::layout::{MAX_AXES, element_count};
use crate::{Error, Result};

const GROUPS: &[(&str, &[&[Op]])] = &[
    ("activations", &[activation::OPS]),
    ("elementwise", &[elementwise::OPS]),
    ("reductions", &[reduction::OPS]),
    ("rows", &[norm::OPS, rope::OPS]),
    ("linear algebra", &[matmul::OPS, conv::OPS, attention::OPS, eigh::OPS]),
    ("layout", &[layout::OPS, indexing::OPS]),
    (
        "training",
        &[
            activation::BACKWARD,
            norm::BACKWARD,
            rope::BACKWARD,
            matmul::BACKWARD,
            loss::OPS,
            optimiser::OPS,
            quantised::OPS,
        ],
    ),
];

/// Every op of the library, group by group.
///
/// ```
/// assert!(registry_host::ops().iter().any(|op| op.name() == "softmax"));
/// ```
pub fn ops() -> &'static [Op] {
    static ALL: LazyLock<Vec<Op>> = LazyLock::new(|| {
        let of_group = |&(group, lists): &(&'static str, &'static [&'static [Op]])| {
            lists.iter().copied().flatten().map(move |op| Op { group, ..*op })
        };
        GROUPS.iter().flat_map(of_group).collect()
    });
    &ALL
}

impl Op {
    /// The op with this name or alias.
    #[inline]
    pub fn find(name: &str) -> Option<&'static Self> {
        static BY_NAME: LazyLock<FxHashMap<&str, &Op>> = LazyLock::new(|| {
            let names =
                |op: &'static Op| op.aliases.iter().chain([&op.name]).map(move |&name| (name, op));
            ops().iter().flat_map(names).collect()
        });
        BY_NAME.get(name).copied()
    }
}

/// The error for a name that is neither in the library nor among a backend's `own` ops.
#[doc(hidden)]
pub fn unknown(name: &str, own: &[String]) -> Error {
    let known = ops().iter().map(|op| op.name).chain(own.iter().map(String::as_str));
    let scored =
        known.map(|known| (strsim::damerau_levenshtein(&name.to_lowercase(), known), known));
    let nearest = scored.min().filter(|&(distance, _)| distance <= (name.len() / 3).max(1));
    Error::UnknownOp { name: name.to_owned(), nearest: nearest.map(|(_, known)| known.to_owned()) }
}

/// The number of elements of a tensor's shape, if it is within the limits.
pub(crate) fn check_shape(op: &str, shape: &[usize]) -> Result<usize> {
    if shape.len() > MAX_AXES {
        return Err(Error::shape(
            op,
            format!("a tensor has at most {MAX_AXES} axes, not {}", shape.len()),
        ));
    }
    element_count(shape)
        .ok_or_else(|| Error::shape(op, format!("the shape {shape:?} is too large")))
}
