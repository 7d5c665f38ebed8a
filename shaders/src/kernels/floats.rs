//! The accessors through which templates see an operand as `f32`, whatever its dtype and layout.
//!
//! For an operand `x`, with its vectors along one axis:
//!
//! | function | gives or does |
//! |---|---|
//! | `x_start(index)` | the position of the `index`th point of the leading axes |
//! | `x_load(start, indices)` | four elements along the axis, from the position `start` |
//! | `x_gather(x_positions(start, indices))` | the same, in two steps |
//! | `x_widen(x_stored(positions))` | `x_gather`, in two steps |
//! | `x_put(start, indices, vector, end)` | writes those whose indices are before `end` |
//! | `x_get(position)`, `x_set(position, value, live)` | one element, unless the operand is packed |

use minijinja::context;
use registry_core::DType;

use super::kernel::Kernel;
use crate::space::{Space, View};

/// How a kernel reaches one view of a space.
#[derive(Clone, Copy)]
pub(super) struct Floats<'a> {
    pub space: &'a Space,
    pub view: usize,
    /// How many axes `start` counts through.
    pub leading: usize,
    /// The axis of its vectors.
    pub axis: usize,
    /// Whether a vector is one access, which [`packs`] must allow.
    pub packed: bool,
}

/// Whether every vector of neighbours along `axis` is whole and aligned.
pub(super) fn packs(space: &Space, view: usize, axis: usize) -> bool {
    let View { offset, strides, .. } = &space.views[view];
    let aligned =
        |other: usize| other == axis || space.shape[other] == 1 || strides[other] % 4 == 0;
    strides[axis] == 1
        && space.shape[axis].is_multiple_of(4)
        && offset % 4 == 0
        && (0..space.rank()).all(aligned)
}

impl Floats<'_> {
    fn dtype(&self) -> DType {
        self.space.views[self.view].dtype
    }

    /// Makes the view's step along `axis` available as `p.name`.
    pub fn stride(&self, kernel: &mut Kernel<'_>, name: &str, axis: usize) {
        kernel.builder.param(name, self.space.views[self.view].strides[axis] as u64);
    }

    /// Binds the view for reading. A `bool` reads as 0 or 1.
    pub fn input(&self, kernel: &mut Kernel<'_>, name: &str) {
        self.bind(kernel, name, false);
    }

    /// Binds the view for writing.
    pub fn output(&self, kernel: &mut Kernel<'_>, name: &str) {
        self.bind(kernel, name, true);
    }

    fn bind(&self, kernel: &mut Kernel<'_>, name: &str, writable: bool) {
        let (dtype, target) = (self.dtype(), kernel.builder.target);
        // An element is one access of 16 bits where those arrive unchanged.
        let narrow = target.f16
            && target.exact_halves
            && (dtype == DType::F16 || (dtype == DType::BF16 && target.strict_floats));
        let item = match (dtype, self.packed) {
            (DType::F32, true) => "vec4<f32>",
            (DType::F32, false) => "f32",
            (DType::Bool, _) => "u32",
            (_, true) => "vec2<u32>",
            (_, false) if narrow => "f16",
            (_, false) if writable => "atomic<u32>",
            (_, false) => "u32",
        };
        bind_items(kernel, name, item, (self.space, self.view, self.leading), writable);
        let mut step = "1u".to_owned();
        if !self.packed {
            self.stride(kernel, &format!("{name}_step"), self.axis);
            let is_repeated = !writable && self.space.views[self.view].strides[self.axis] == 0;
            step = if is_repeated { "0u".to_owned() } else { format!("p.{name}_step") };
        }
        let item_bytes = dtype.size() * if self.packed { 4 } else { 1 };
        let variables = context!(name, step, item, item_bytes, narrow, dtype => dtype.name(), packed => self.packed);
        kernel.include_with("stored.wgsl", variables.clone());
        kernel.include_with(if writable { "output.wgsl" } else { "input.wgsl" }, variables);
    }
}

/// Binds a view as `name_data: array<item>`, and declares `name_start` over its `leading` axes.
pub(super) fn bind_items(
    kernel: &mut Kernel<'_>,
    name: &str,
    item: &str,
    (space, view, leading): (&Space, usize, usize),
    writable: bool,
) {
    let (builder, view) = (&mut kernel.builder, &space.views[view]);
    let mut origin = view.offset as u64;
    if let Some(window) = view.window(&space.shape, builder.target) {
        builder.bind(&format!("{name}_data"), item, window, writable);
        origin -= window.offset / view.dtype.size() as u64;
    }
    builder.param(format_args!("{name}_origin"), origin);
    let axes: Vec<usize> = (0..leading).rev().collect();
    for &axis in &axes {
        builder.param(format_args!("{name}_stride{axis}"), view.strides[axis] as u64);
        if axis > 0 {
            builder.param(format_args!("extent{axis}"), space.shape[axis]);
        }
    }
    kernel.include_with("position.wgsl", context!(name, axes));
}

/// A dense `f32` view of scratch memory, which doesn't move along the axes of `absent`.
pub(super) fn dense_view(resource: crate::Resource, shape: &[u64], absent: &[usize]) -> View {
    let mut strides = vec![0; shape.len()];
    let mut step = 1;
    for axis in (0..shape.len()).rev().filter(|axis| !absent.contains(axis)) {
        strides[axis] = step;
        step *= shape[axis] as i64;
    }
    View { resource: Some(resource), dtype: DType::F32, offset: 0, strides }
}
