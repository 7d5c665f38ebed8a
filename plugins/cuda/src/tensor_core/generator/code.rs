//! PTX text under construction.
//!
//! Registers have names. `%x`, `%y`, `%z`, `%wide` and `%p` are scratch, which any piece may change.

#[derive(Default)]
pub struct Code(String);

impl Code {
    /// Appends `lines` without the indentation that they have in the source.
    pub fn push(&mut self, lines: &str) {
        self.0.extend(lines.lines().flat_map(|line| [line.trim_start(), "\n"]));
    }

    pub fn finish(self) -> String {
        self.0
    }
}

/// Appends formatted lines to a [`Code`].
macro_rules! emit {
    ($code:expr, $($format:tt)*) => { $code.push(&format!($($format)*)) };
}
pub(super) use emit;

/// A vector operand such as `{%sum4, %sum5}`.
pub fn vector(name: &str, numbers: std::ops::Range<u32>) -> String {
    let registers: Vec<String> = numbers.map(|number| format!("%{name}{number}")).collect();
    format!("{{{}}}", registers.join(", "))
}
