//! The accessors through which templates see an operand as `f32`, whatever its dtype and layout.
//!
//! For an operand `x`, with its quads along one axis:
//!
//! | function | gives or does |
//! |---|---|
//! | `x_start(index)` | the position of the `index`th point of the leading axes |
//! | `x_quad(start, indices)` | four elements along the axis, from the position `start` |
//! | `x_gather(x_positions(start, indices))` | the same, in two steps |
//! | `x_put(start, indices, quad, end)` | writes those whose indices are before `end` |
//! | `x_get(position)`, `x_set(position, value)` | one element, unless the operand is packed |

use std::fmt::Write;

use registry_core::DType;

use super::template::Kernel;
use crate::space::{Space, View};

/// How a kernel reaches one view of a space.
#[derive(Clone, Copy)]
pub(super) struct Floats<'a> {
    pub space: &'a Space,
    pub view: usize,
    /// How many axes `start` counts through.
    pub leading: usize,
    /// The axis of its quads.
    pub axis: usize,
    /// Whether a quad is one access, which [`packs`] must allow.
    pub packed: bool,
}

/// Whether every quad of neighbours along `axis` is whole and aligned.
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
        let dtype = self.dtype();
        let quad = match (self.packed, dtype) {
            (true, DType::F32) => format!("return {name}_data[at.x >> 2u];"),
            (true, _) => format!(
                "let words = {name}_data[at.x >> 2u];
let bits = vec4(words.x & 0xffffu, words.x >> 16u, words.y & 0xffffu, words.y >> 16u);
return vec4({});",
                lanes(|lane| format!("{dtype}_to_f32(bits.{lane})"))
            ),
            (false, _) => {
                let element = match dtype {
                    DType::F32 => format!("{name}_data[at]"),
                    DType::Bool => format!("f32(({name}_data[at >> 2u] >> (at % 4u * 8u)) & 255u)"),
                    _ => format!(
                        "{dtype}_to_f32(({name}_data[at >> 1u] >> (at % 2u * 16u)) & 0xffffu)"
                    ),
                };
                kernel
                    .builder
                    .declare(format_args!("fn {name}_get(at: u32) -> f32 {{ return {element}; }}"));
                let elements = lanes(|lane| format!("{name}_get(at.{lane})"));
                format!("return vec4({elements});")
            }
        };
        kernel.builder.declare(format_args!(
            "fn {name}_gather(at: vec4<u32>) -> vec4<f32> {{\n{quad}\n}}
fn {name}_quad(start: u32, indices: vec4<u32>) -> vec4<f32> {{
return {name}_gather({name}_positions(start, indices));
}}"
        ));
    }

    /// Binds the view for writing.
    pub fn output(&self, kernel: &mut Kernel<'_>, name: &str) {
        self.bind(kernel, name, true);
        let dtype = self.dtype();
        let put = if self.packed {
            let word = |low, high| {
                format!("f32_to_{dtype}(quad.{low}) | (f32_to_{dtype}(quad.{high}) << 16u)")
            };
            let item = match dtype {
                DType::F32 => "quad".into(),
                _ => format!("vec2({}, {})", word('x', 'y'), word('z', 'w')),
            };
            format!("if indices.x < end {{ {name}_data[(start + indices.x) >> 2u] = {item}; }}")
        } else {
            let store = match dtype {
                DType::F32 => format!("{name}_data[at] = value;"),
                // Nothing else writes this half of the word, so flipping the bits that differ sets it.
                _ => format!(
                    "let shift = at % 2u * 16u;
let change = atomicLoad(&{name}_data[at >> 1u]) ^ (f32_to_{dtype}(value) << shift);
atomicXor(&{name}_data[at >> 1u], change & (0xffffu << shift));"
                ),
            };
            kernel
                .builder
                .declare(format_args!("fn {name}_set(at: u32, value: f32) {{\n{store}\n}}"));
            let set = |lane| {
                format!("if indices.{lane} < end {{ {name}_set(at.{lane}, quad.{lane}); }}\n")
            };
            format!("let at = {name}_positions(start, indices);\n{}", LANES.map(set).concat())
        };
        kernel.builder.declare(format_args!(
            "fn {name}_put(start: u32, indices: vec4<u32>, quad: vec4<f32>, end: u32) {{\n{put}\n}}"
        ));
    }

    fn bind(&self, kernel: &mut Kernel<'_>, name: &str, writable: bool) {
        let item = match (self.dtype(), self.packed) {
            (DType::F32, true) => "vec4<f32>",
            (DType::F32, false) => "f32",
            (_, true) => "vec2<u32>",
            (_, false) if writable => "atomic<u32>",
            (_, false) => "u32",
        };
        bind_items(kernel, name, item, (self.space, self.view, self.leading), writable);
        let mut step = "1u".to_owned();
        if !self.packed {
            self.stride(kernel, &format!("{name}_step"), self.axis);
            step = format!("p.{name}_step");
        }
        kernel.builder.declare(format_args!(
            "fn {name}_positions(start: u32, indices: vec4<u32>) -> vec4<u32> {{
return start + indices * {step};
}}"
        ));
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
    let origin = builder.param(format_args!("{name}_origin"), origin);
    let mut body = format!("var at = {origin};\nvar rest = index;\n");
    for axis in (0..leading).rev() {
        let stride = builder.param(format_args!("{name}_stride{axis}"), view.strides[axis] as u64);
        let _ = if axis == 0 {
            writeln!(body, "at += rest * {stride};")
        } else {
            let extent = builder.param(format_args!("extent{axis}"), space.shape[axis]);
            writeln!(body, "at += rest % {extent} * {stride};\nrest /= {extent};")
        };
    }
    builder.declare(format_args!("fn {name}_start(index: u32) -> u32 {{\n{body}return at;\n}}"));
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

const LANES: [char; 4] = ['x', 'y', 'z', 'w'];

fn lanes(element: impl Fn(char) -> String) -> String {
    LANES.map(element).join(", ")
}
