//! Kahan summation for the elements that a scatter adds many values to.
//!
//! Each such element has a correction, which holds what rounding has taken from its total so far.
//! Most scatters add only a few values to most elements, and those need none.

use rustc_hash::FxHashMap;

/// The most values that are added to an element with no correction.
const LONGEST_PLAIN_SUM: u8 = 16;

/// The indices of a scatter that repeat often.
pub enum Crowded {
    /// The average index does, on an axis of this length.
    All(usize),
    /// How often indices occur, by their low bits. That counts some too often, which is harmless.
    Some(Vec<u8>),
}

impl Crowded {
    /// Finds them among `count` indices into an axis of `extent`, if there are any.
    pub fn find(count: usize, extent: usize, indices: impl Iterator<Item = usize>) -> Option<Self> {
        if count <= LONGEST_PLAIN_SUM.into() {
            return None;
        }
        if count / extent >= LONGEST_PLAIN_SUM.into() {
            return Some(Self::All(extent));
        }
        let mut counts = vec![0u8; extent.min(count.saturating_mul(4)).next_power_of_two()];
        let mask = counts.len() - 1;
        let mut most = 0;
        indices.for_each(|index| {
            let count = &mut counts[index & mask];
            *count = count.saturating_add(1);
            most = most.max(*count);
        });
        (most > LONGEST_PLAIN_SUM).then_some(Self::Some(counts))
    }
}

/// The corrections for a run of elements at each crowded index.
pub struct Corrections<'a> {
    crowded: &'a Crowded,
    run_len: usize,
    /// Where each index's corrections begin, unless every index has some.
    starts: FxHashMap<usize, usize>,
    /// Room for values of either float type.
    words: Vec<u64>,
}

impl<'a> Corrections<'a> {
    /// Corrections of zero.
    pub fn new(crowded: &'a Crowded, run_len: usize) -> Self {
        let rows = if let Crowded::All(extent) = crowded { *extent } else { 0 };
        Self { crowded, run_len, starts: FxHashMap::default(), words: vec![0; rows * run_len] }
    }

    /// Those of `index`, if it is crowded.
    #[inline(always)]
    pub fn at<T: bytemuck::Pod>(&mut self, index: usize) -> Option<&mut [T]> {
        let start = match self.crowded {
            Crowded::All(_) => index * self.run_len,
            Crowded::Some(counts) if counts[index & (counts.len() - 1)] <= LONGEST_PLAIN_SUM => {
                return None;
            }
            Crowded::Some(_) => *self.starts.entry(index).or_insert_with(|| {
                self.words.resize(self.words.len() + self.run_len, 0);
                self.words.len() - self.run_len
            }),
        };
        Some(&mut bytemuck::cast_slice_mut(&mut self.words)[start..][..self.run_len])
    }
}

/// A float type.
pub trait Compensated: bytemuck::Pod {
    /// The sum, which takes in the correction and leaves the next.
    fn plus_corrected(self, value: Self, correction: &mut Self) -> Self;
}

macro_rules! floats {
    ($($float:ty),*) => {$(
        impl Compensated for $float {
            #[inline(always)]
            fn plus_corrected(self, value: Self, correction: &mut Self) -> Self {
                let term = value - *correction;
                let total = self + term;
                let excess = (total - self) - term;
                // An infinite total must stay so, and not meet a correction of NaN.
                *correction = if excess.is_finite() { excess } else { 0.0 };
                total
            }
        }
    )*};
}

floats!(f32, f64);
