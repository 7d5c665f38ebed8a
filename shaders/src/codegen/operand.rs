//! Loads and stores of elements, one at a time or as vectors.
//!
//! Buffers are arrays of words whatever their dtype. A position counts elements from the start of the
//! binding, in `u32` arithmetic that wraps, which is what makes negative strides work.

use registry_core::DType;

use super::{Builder, bits_type, emit};
use crate::space::View;

/// How an invocation reaches the elements of its lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// As an aligned vector, in a view that is contiguous over the whole walk.
    Flat,
    /// As an aligned vector within a row.
    Run,
    /// They are all one element.
    Splat,
    /// One by one.
    Each,
}

impl Access {
    pub fn is_vector(self) -> bool {
        matches!(self, Self::Flat | Self::Run)
    }
}

/// A view that a kernel has bound.
#[derive(Clone)]
pub(crate) struct Operand {
    pub name: String,
    pub view: View,
    pub access: Access,
    /// The position of the view's first element.
    pub origin: String,
    /// Bytes in an item of the WGSL array.
    item_bytes: usize,
    /// Items in the binding.
    items: u64,
    /// Whether invocations write parts of one word.
    atomic: bool,
}

impl Operand {
    /// Binds `view`, which must fit. A vector access moves `lanes` elements, at least a word.
    pub fn bind(
        builder: &mut Builder<'_>,
        name: impl Into<String>,
        (view, shape): (&View, &[u64]),
        (access, lanes): (Access, usize),
        writable: bool,
    ) -> Self {
        let name = name.into();
        let size = view.dtype.size();
        let item_bytes = if access.is_vector() { (lanes * size).min(16) } else { size.max(4) };
        let atomic = writable && size < 4 && !access.is_vector();
        let (mut origin, mut items) = ("0u".into(), 0);
        if let Some(window) = view.window(shape, builder.target) {
            let item = if atomic { "atomic<u32>" } else { words_type(item_bytes) };
            builder.bind(&name, item, window, writable);
            let start = view.offset as u64 - window.offset / size as u64;
            origin = builder.param(format_args!("{name}_origin"), start);
            items = window.size / item_bytes as u64;
        }
        Self { name, view: view.clone(), access, origin, item_bytes, items, atomic }
    }

    /// The expression for the view's step along `axis`.
    pub fn stride(&self, builder: &mut Builder<'_>, axis: usize) -> String {
        builder.param(format_args!("{}_stride{axis}", self.name), self.view.strides[axis] as u64)
    }

    /// The bits of the element at `position`. The access is not a vector one.
    pub fn load(&self, builder: &mut Builder<'_>, position: &str) -> String {
        let Self { name, view, .. } = self;
        if view.resource.is_none() {
            let (base, offset) = (format!("{name}_base"), view.offset as u64);
            let value = match view.dtype {
                DType::I64 => {
                    format!("add_wide({}, vec2({position}, 0u))", builder.wide_param(base, offset))
                }
                _ => format!("{} + {position}", builder.param(base, offset)),
            };
            return builder.local(value);
        }
        let size = view.dtype.size();
        if size >= 4 {
            return builder.local(format_args!("{name}[{position}]"));
        }
        let (word, shift) = self.word_and_shift(builder, position);
        let word = if self.atomic { format!("atomicLoad(&{word})") } else { word };
        builder.local(format_args!("({word} >> {shift}) & {}u", low_mask(size)))
    }

    /// Writes one element, and leaves the rest of its word to other invocations.
    pub fn store(&self, builder: &mut Builder<'_>, position: &str, bits: &str) {
        if !self.atomic {
            return emit!(builder, "{}[{position}] = {bits};", self.name);
        }
        let (word, shift) = self.word_and_shift(builder, position);
        let mask = low_mask(self.view.dtype.size());
        // Nothing else writes these bits, so flipping those that differ sets them.
        let change = format!("(atomicLoad(&{word}) ^ ({bits} << {shift})) & ({mask}u << {shift})");
        emit!(builder, "atomicXor(&{word}, {change});");
    }

    fn word_and_shift(&self, builder: &mut Builder<'_>, position: &str) -> (String, String) {
        let size = self.view.dtype.size();
        let byte = builder.local(format_args!("({position}) * {size}u"));
        (format!("{}[{byte} >> 2u]", self.name), format!("(({byte} & 3u) * 8u)"))
    }

    /// The bits of `lanes` elements from `position`, which is a multiple of `lanes`. Those past the
    /// view's end hold anything.
    pub fn load_vector(
        &self,
        builder: &mut Builder<'_>,
        position: &str,
        lanes: usize,
    ) -> Vec<String> {
        let (name, size) = (&self.name, self.view.dtype.size());
        let per_item = self.item_bytes / size;
        let first = builder.local(format_args!("({position}) >> {}u", per_item.ilog2()));
        let mut elements = Vec::with_capacity(lanes);
        for index in 0..lanes / per_item {
            let item = if index == 0 {
                builder.local(format_args!("{name}[{first}]"))
            } else {
                let last = builder.param(format_args!("{name}_last"), self.items - 1);
                builder.local(format_args!("{name}[min({first} + {index}u, {last})]"))
            };
            elements.extend((0..per_item).map(|lane| {
                let byte = lane * size;
                let word = match self.item_bytes {
                    4 => "",
                    _ if size == 8 => [".xy", ".zw"][lane],
                    _ => [".x", ".y", ".z", ".w"][byte / 4],
                };
                match size {
                    4 | 8 => format!("{item}{word}"),
                    _ => format!("(({item}{word} >> {}u) & {}u)", byte % 4 * 8, low_mask(size)),
                }
            }));
        }
        elements
    }

    /// Writes `elements` from `position`. With `remaining`, it writes no more than that many, and
    /// no other invocation may write the rest of the vector.
    pub fn store_vector(
        &self,
        builder: &mut Builder<'_>,
        position: &str,
        elements: &[String],
        remaining: Option<&str>,
    ) {
        let (name, size) = (&self.name, self.view.dtype.size());
        let per_item = self.item_bytes / size;
        let first = builder.local(format_args!("({position}) >> {}u", per_item.ilog2()));
        for (index, elements) in elements.chunks(per_item).enumerate() {
            let pack = |word: &[String]| {
                let shifted = word.iter().enumerate().map(|(lane, bits)| match lane {
                    0 => bits.clone(),
                    _ => format!("({bits} << {}u)", lane * size * 8),
                });
                shifted.collect::<Vec<_>>().join(" | ")
            };
            let words: Vec<String> = elements.chunks((4 / size).max(1)).map(pack).collect();
            let kind = words_type(self.item_bytes);
            let item = builder.local(format_args!("{kind}({})", words.join(", ")));
            let place = format!("{name}[{first} + {index}u]");
            let Some(remaining) = remaining else {
                emit!(builder, "{place} = {item};");
                continue;
            };
            let (start, end) = (index * per_item, (index + 1) * per_item);
            let bytes = format!("({remaining} - {start}u) * {size}u");
            emit!(builder, "if {remaining} >= {end}u {{ {place} = {item}; }}");
            emit!(
                builder,
                "else if {remaining} > {start}u {{ {place} = overlay{}({place}, {item}, {bytes}); }}",
                self.item_bytes
            );
        }
    }

    /// The bits of an element that is zero. It is no constant, since naga turns a constant vector
    /// of vectors into SPIR-V that drivers reject.
    pub fn zero(&self) -> String {
        format!("{}(p.zero)", bits_type(self.view.dtype))
    }
}

fn words_type(bytes: usize) -> &'static str {
    match bytes {
        4 => "u32",
        8 => "vec2<u32>",
        _ => "vec4<u32>",
    }
}

fn low_mask(bytes: usize) -> u32 {
    (1 << (8 * bytes)) - 1
}
