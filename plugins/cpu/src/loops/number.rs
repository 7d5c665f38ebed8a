//! The types that values are combined in.

/// Arithmetic as the expression vocabulary defines it: integers wrap, and NaN spreads.
pub trait Number: Copy + PartialOrd + Send + Sync + 'static {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn lesser(self, other: Self) -> Self;
    fn greater(self, other: Self) -> Self;

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }
}

macro_rules! floats {
    ($($float:ty),*) => {$(
        impl Number for $float {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self + other
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self * other
            }

            // The two choices differ only for NaN and for zeros of both signs. Their union of bits
            // is then NaN, or the negative zero.
            #[inline(always)]
            fn lesser(self, other: Self) -> Self {
                let one_way = if self < other { self } else { other };
                let other_way = if other < self { other } else { self };
                Self::from_bits(one_way.to_bits() | other_way.to_bits())
            }

            #[inline(always)]
            fn greater(self, other: Self) -> Self {
                -(-self).lesser(-other)
            }
        }
    )*};
}

macro_rules! integers {
    ($($int:ty),*) => {$(
        impl Number for $int {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }

            #[inline(always)]
            fn lesser(self, other: Self) -> Self {
                self.min(other)
            }

            #[inline(always)]
            fn greater(self, other: Self) -> Self {
                self.max(other)
            }
        }
    )*};
}

floats!(f32, f64);
integers!(i32, u32, i64);
