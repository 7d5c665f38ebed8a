//! Decides which allocations need the worker's answer before they can be trusted.

/// What the device has shown that it can hold. An allocation within that is queued unanswered, so a
/// loop that has been round once makes no round trip, even if its shapes vary.
#[derive(Default)]
pub(super) struct Headroom {
    live: u64,
    /// The most that `live` has been when the worker granted an allocation.
    proven: u64,
    /// The largest buffer granted, since a device may limit each one.
    largest: u64,
}

impl Headroom {
    /// Counts a buffer of `bytes` if the device is known to have room for it.
    pub fn try_reserve(&mut self, bytes: u64) -> bool {
        let fits = bytes <= self.largest && self.live + bytes <= self.proven;
        if fits {
            self.live += bytes;
        }
        fits
    }

    /// Counts a buffer that the worker has allocated.
    pub fn granted(&mut self, bytes: u64) {
        // A backend that allocates lazily grants any size, so the sum may pass 64 bits.
        self.live = self.live.saturating_add(bytes).min(u64::MAX / 2);
        self.proven = self.proven.max(self.live);
        self.largest = self.largest.max(bytes);
    }

    pub fn freed(&mut self, bytes: u64) {
        self.live = self.live.saturating_sub(bytes);
    }

    /// Forgets what was shown, when memory has run out, been given back or gone to other uses.
    pub fn forget(&mut self) {
        (self.proven, self.largest) = (0, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::Headroom;

    #[test]
    fn only_what_has_fitted_before_goes_unasked() {
        let mut room = Headroom::default();
        assert!(!room.try_reserve(1));
        room.granted(100);
        room.granted(50);
        assert!(!room.try_reserve(1));
        room.freed(100);
        room.freed(50);
        assert!(!room.try_reserve(101), "no single buffer was so large");
        assert!(room.try_reserve(80) && room.try_reserve(70) && !room.try_reserve(1));
        room.freed(80);
        room.forget();
        assert!(!room.try_reserve(1));
    }
}
