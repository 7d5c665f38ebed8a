//! Tells equal steps apart from unequal ones, at a fraction of the cost of building their op specs.
//! The layers of a model repeat, so most steps have been seen before.

use std::hash::{Hash, Hasher};

use rustc_hash::FxHashMap;

/// A map whose keys are never stored as they are, but as the bytes that they feed to a hasher.
#[derive(Default)]
pub(super) struct ByEncoding<V> {
    known: FxHashMap<Box<[u8]>, V>,
    latest: Encoding,
}

#[derive(Default)]
pub(super) struct Encoding(Vec<u8>);

impl Hasher for Encoding {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        unreachable!("the bytes themselves are the key")
    }
}

impl Encoding {
    #[inline]
    pub fn add(&mut self, part: impl Hash) {
        part.hash(self);
    }
}

impl<V: Copy> ByEncoding<V> {
    /// The value of the key that `encode` writes.
    pub fn get(&mut self, encode: impl FnOnce(&mut Encoding)) -> Option<V> {
        self.latest.0.clear();
        encode(&mut self.latest);
        self.known.get(&self.latest.0[..]).copied()
    }

    /// Gives a value to the key of the last call of [`get`](Self::get).
    pub fn insert_latest(&mut self, value: V) -> V {
        self.known.insert(self.latest.0[..].into(), value);
        value
    }
}
