//! A bounded cache that forgets what was used longest ago.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;

/// A value's place, locked while it is made so that threads which want it make it once.
type Place<V> = Arc<Mutex<Option<V>>>;

pub struct Cache<K, V> {
    capacity: usize,
    state: Mutex<State<K, V>>,
}

struct State<K, V> {
    /// Each place, and when it was last asked for.
    places: HashMap<K, (Place<V>, u64)>,
    clock: u64,
}

impl<K: Clone + Eq + Hash, V: Clone> Cache<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, state: Mutex::new(State { places: HashMap::new(), clock: 0 }) }
    }

    /// The value of `key`. Other keys stay available while `make` runs. A failure is not kept.
    pub fn get_or_make<E>(&self, key: K, make: impl FnOnce() -> Result<V, E>) -> Result<V, E> {
        let mut state = self.state.lock();
        state.clock += 1;
        let now = state.clock;
        let (place, used) = state.places.entry(key).or_default();
        *used = now;
        let place = place.clone();
        let evicted = (state.places.len() > self.capacity).then(|| state.remove_oldest());
        // Dropping a value may wait for the device.
        drop(state);
        drop(evicted);

        let mut value = place.lock();
        match &*value {
            Some(value) => Ok(value.clone()),
            None => Ok(value.insert(make()?).clone()),
        }
    }
}

impl<K: Clone + Eq + Hash, V> State<K, V> {
    fn remove_oldest(&mut self) -> Option<Place<V>> {
        let oldest = self.places.iter().min_by_key(|(_, (_, used))| *used)?.0.clone();
        self.places.remove(&oldest).map(|(place, _)| place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_used_longest_ago_is_forgotten() {
        let cache = Cache::new(2);
        let get = |key, fresh| cache.get_or_make(key, || Ok::<_, ()>(fresh)).unwrap();
        assert_eq!([get('a', 1), get('b', 2), get('a', 3), get('c', 4)], [1, 2, 1, 4]);
        assert_eq!([get('a', 5), get('b', 6)], [1, 6]);
    }

    #[test]
    fn a_failure_is_not_kept() {
        let cache = Cache::new(2);
        assert_eq!(cache.get_or_make('a', || Err("no")), Err::<u8, _>("no"));
        assert_eq!(cache.get_or_make('a', || Ok::<_, ()>(1)), Ok(1));
    }
}
