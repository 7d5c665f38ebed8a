//! Which imported memory its producer has marked read-only.
//!
//! An export of that memory, through any view, must carry the mark on.

use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};

use pyo3::Python;
use registry_core::sync::Mutex;

use super::abi::Array;

type Addresses = RangeInclusive<u64>;

/// It is locked only under the GIL, so no fork finds it locked.
static MARKED: Mutex<Vec<Weak<Addresses>>> = Mutex::new(Vec::new());

/// Keeps an array's addresses marked until it is dropped.
pub struct Mark {
    _addresses: Arc<Addresses>,
}

/// Marks the addresses from the array's lowest element to its highest, if it is read-only.
pub fn mark(_gil: Python<'_>, array: &Array) -> Option<Mark> {
    if !array.read_only || array.shape.contains(&0) {
        return None;
    }
    let (mut low, mut high) = (array.address, array.address);
    for (&extent, &stride) in array.shape.iter().zip(&array.strides) {
        let steps = (extent as i64 - 1).saturating_mul(stride as i64);
        let reach = steps.saturating_mul(array.dtype.size() as i64);
        low = low.saturating_add_signed(reach.min(0));
        high = high.saturating_add_signed(reach.max(0));
    }
    let addresses = Arc::new(low..=high);
    let mut marked = MARKED.lock();
    marked.retain(|addresses| addresses.strong_count() > 0);
    marked.push(Arc::downgrade(&addresses));
    Some(Mark { _addresses: addresses })
}

/// Whether the element at `address` is in marked memory.
pub fn is_marked(_gil: Python<'_>, address: u64) -> bool {
    let marked = MARKED.lock();
    marked.iter().filter_map(Weak::upgrade).any(|addresses| addresses.contains(&address))
}
