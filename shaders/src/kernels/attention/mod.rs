//! `attention`, over the space `[heads.., m, n, d, e]`.
//!
//! Scores are never stored. Each query keeps its greatest score so far, and the sums of its weights
//! and weighted values, which are rescaled whenever that score grows.

mod single;
mod tiled;

use registry_core::{Attr, DType, DeviceError, Faults, OpSpec, OperandSpec};

use super::floats::{Floats, bind_items};
use super::kernel::Kernel;
use super::spec;
use crate::Resource;
use crate::recorder::Recorder;
use crate::space::{Space, View};

const Q: usize = 0;
const K: usize = 1;
const V: usize = 2;
const OUT: usize = 3;
/// Counts the queries, so that a window knows where it starts.
const QUERY: usize = 4;
const MASK: usize = 5;

/// A part of the op whose operands can be bound.
#[derive(Clone)]
struct Attention {
    space: Space,
    scale: f32,
    /// The number of queries in the whole op, if it is causal.
    causal_queries: Option<u64>,
    kv_len: Option<View>,
}

pub(crate) fn plan(recorder: &mut Recorder<'_>, op: &OpSpec) -> Result<(), DeviceError> {
    op.only_attrs(&["scale", "causal", "mask", "kv_len"])?;
    let Some(scale) = op.float("scale") else {
        return spec::decline(op, "a `scale` that isn't a number");
    };
    let kv_len = optional_input(op, "kv_len")?;
    let is_length = |(_, length): (_, &OperandSpec)| {
        length.len() == 1 && matches!(length.dtype, DType::I32 | DType::U32 | DType::I64)
    };
    spec::require(op, kv_len.is_none_or(is_length), "one integer as `kv_len`")?;
    let kv_len = kv_len.map(|(resource, length)| View::of(resource, length));

    let space = space_of(op)?;
    let m_axis = space.rank() - 4;
    let causal_queries = op.flag("causal").then_some(space.shape[m_axis]);
    for space in spec::windows(op, space, m_axis + 1..m_axis + 3, recorder.target)? {
        let attention =
            Attention { space, scale: scale as f32, causal_queries, kv_len: kv_len.clone() };
        match tiled::depth_for(&attention, recorder.target) {
            Some(depth) => tiled::plan(recorder, &attention, depth)?,
            None => single::plan(recorder, attention)?,
        }
    }
    Ok(())
}

fn optional_input<'a>(
    op: &'a OpSpec,
    name: &str,
) -> Result<Option<(Resource, &'a OperandSpec)>, DeviceError> {
    match op.attrs.get(name) {
        None => Ok(None),
        Some(&Attr::Input(at)) if at < op.inputs.len() => {
            Ok(Some((Resource::Input(at), &op.inputs[at])))
        }
        Some(_) => spec::decline(op, &format!("a `{name}` that isn't a tensor")),
    }
}

fn space_of(op: &OpSpec) -> Result<Space, DeviceError> {
    let ([q, k, v], out) = spec::operands(op)?;
    let (Some((batch, &[heads, m, e])), Some(&[groups, n, d])) =
        (out.shape.split_last_chunk(), k.shape.last_chunk())
    else {
        return spec::decline(op, "operands without an axis of heads");
    };
    let has = |operand: &OperandSpec, last: [usize; 3]| operand.shape == [batch, &last].concat();
    let shapes = has(q, [heads, m, d]) && has(k, [groups, n, d]) && has(v, [groups, n, e]);
    let rule = "`[B.., h, m, d]`, `[B.., g, n, d]` and `[B.., g, n, e]`, where `g` divides `h`";
    spec::require(op, shapes && heads.is_multiple_of(groups) && out.dtype == q.dtype, rule)?;

    let head_axis = batch.len();
    let mut views = vec![
        spec::matrices(Resource::Input(0), q, 4, [0, 2]),
        spec::matrices(Resource::Input(1), k, 4, [1, 2]),
        spec::matrices(Resource::Input(2), v, 4, [1, 3]),
        spec::matrices(Resource::Output(0), out, 4, [0, 3]),
        View::counter(DType::U32, head_axis + 1, head_axis + 5),
    ];
    if let Some((resource, mask)) = optional_input(op, "mask")? {
        let suits = has(mask, [heads, m, n]) && [DType::Bool, q.dtype].contains(&mask.dtype);
        spec::require(op, suits, "a mask of `[B.., h, m, n]`, of `bool` or the dtype of `q`")?;
        views.push(spec::matrices(resource, mask, 4, [0, 1]));
    }

    // The heads become two axes: the groups, and the heads that share one.
    let sharing = heads / groups;
    for (index, view) in views.iter_mut().enumerate() {
        let stride = view.strides[head_axis];
        let both =
            if [K, V].contains(&index) { [stride, 0] } else { [stride * sharing as i64, stride] };
        view.strides.splice(head_axis..=head_axis, both);
    }
    let mut space = Space::new(&[batch, &[groups, sharing, m, n, d, e]].concat(), views);
    space.coalesce(0..head_axis + 2);
    Ok(space)
}

impl Attention {
    /// The axes `m`, `n`, `d` and `e`. The first is also the number of axes that count heads.
    fn axes(&self) -> [usize; 4] {
        [4, 3, 2, 1].map(|back| self.space.rank() - back)
    }

    fn sizes(&self) -> [u64; 4] {
        self.axes().map(|axis| self.space.shape[axis])
    }

    fn heads(&self) -> u64 {
        self.space.count(0..self.axes()[0])
    }

    fn floats(&self, view: usize, axis: usize, packed: bool) -> Floats<'_> {
        Floats { space: &self.space, view, leading: self.axes()[0], axis, packed }
    }

    /// Declares the sizes, and all that `scores.wgsl` has and needs.
    fn declare(&self, kernel: &mut Kernel<'_>) {
        let [m, n, d, e] = self.sizes();
        kernel.params([("m", m), ("n", n), ("d", d), ("e", e)]);
        let first_query = self.space.views[QUERY].offset as u64;
        let remaining = self.causal_queries.map_or(0, |queries| queries - first_query);
        kernel.params([("causal_queries", remaining), ("scale", self.scale.to_bits().into())]);
        self.declare_mask(kernel);
        self.declare_length(kernel);
        kernel.include("attention/scores.wgsl");
    }

    fn declare_mask(&self, kernel: &mut Kernel<'_>) {
        let [m_axis, n_axis, ..] = self.axes();
        let vector = "mask_load(mask_start(head) + query * p.mask_row, keys)";
        let masked = match self.space.views.get(MASK).map(|mask| mask.dtype) {
            None => "scores".into(),
            Some(DType::Bool) => format!("hide(scores, {vector} != vec4(0.0))"),
            Some(_) => format!("opaque_vector(scores + {vector})"),
        };
        if self.space.views.len() > MASK {
            let mask = self.floats(MASK, n_axis, false);
            mask.input(kernel, "mask");
            mask.stride(kernel, "mask_row", m_axis);
        }
        kernel.builder.declare(format_args!(
            "fn masked(scores: vec4<f32>, head: u32, query: u32, keys: vec4<u32>) -> vec4<f32> {{
    return {masked};
}}"
        ));
    }

    fn declare_length(&self, kernel: &mut Kernel<'_>) {
        let Some(view) = &self.kv_len else {
            return kernel.builder.declare("fn key_count() -> u32 { return p.n; }");
        };
        let item = if view.dtype == DType::I64 { "vec2<u32>" } else { "u32" };
        let words = if view.dtype == DType::I64 { "given" } else { "vec2(given, 0u)" };
        let alone = Space { shape: Vec::new(), views: vec![view.clone()] };
        bind_items(kernel, "kv_len", item, (&alone, 0, 0), false);
        kernel.builder.bind_faults();
        // A negative length is a large unsigned one.
        kernel.builder.declare(format_args!(
            "fn key_count() -> u32 {{
    let given = kv_len_data[kv_len_start(0u)];
    let words = {words};
    if words.x > p.n || words.y != 0u {{ raise({}u); }}
    return min(words.x, p.n);
}}",
            Faults::INDEX_OUT_OF_RANGE.0
        ));
    }
}
