//! How an op can meet bad data, so that a fault can be traced to the op that raised it.

use std::ops::RangeInclusive;

use registry_core::Faults;

/// A way in which one call can raise a fault on its device.
#[derive(Clone, Debug)]
pub enum Risk {
    /// An operand holds positions, and reading them shows whether the call faulted.
    Positions {
        /// Which operand.
        operand: usize,
        /// The values that it may hold.
        allowed: RangeInclusive<i64>,
        /// One more value that it may hold.
        ignored: Option<i64>,
        /// What one of them is called, such as `index`.
        noun: &'static str,
        /// What it is out of range for, such as `3 elements`.
        bound: String,
    },
    /// The call may raise these faults, and only running it again shows whether it did.
    Hidden(Faults),
}

impl Risk {
    /// Positions from 0 to `most`.
    pub(super) fn up_to(operand: usize, most: i64, noun: &'static str, bound: String) -> Self {
        Self::Positions { operand, allowed: 0..=most, ignored: None, noun, bound }
    }

    /// Indices along an axis of `len` elements, of which negative ones count from the end.
    pub(super) fn indices(operand: usize, len: usize) -> Self {
        let (allowed, bound) = (-(len as i64)..=len as i64 - 1, format!("{len} elements"));
        Self::Positions { operand, allowed, ignored: None, noun: "index", bound }
    }
}
