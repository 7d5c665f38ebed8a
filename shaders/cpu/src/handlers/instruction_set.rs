//! Compiles a handler for each instruction set, and picks one at run time.

use pulp::Arch;

use super::truth;
use crate::step::{Context, Handler, Lanes, Step};

/// A handler's code.
pub trait Body {
    /// # Safety
    ///
    /// As for a [`Handler`].
    unsafe fn run<I: Isa>(step: &Step, context: &mut Context, warps: u32);
}

/// Vectors of 32-bit words, for the work on addresses and masks that the compiler vectorises badly.
///
/// # Safety
///
/// Each function needs a processor that has the instruction set, as inside [`Body::run`]. A pointer
/// is valid for a whole vector.
pub trait Isa {
    type Words: Copy;
    /// The words in a vector: 8 or 16.
    const WIDTH: usize = size_of::<Self::Words>() / 4;

    unsafe fn splat(word: u32) -> Self::Words;
    /// `a * b + c`, wrapping.
    unsafe fn multiply_add(a: Self::Words, b: Self::Words, c: Self::Words) -> Self::Words;
    unsafe fn add(a: Self::Words, b: Self::Words) -> Self::Words;
    /// Gives each eight words the value of their first.
    unsafe fn first_of_eight(a: Self::Words) -> Self::Words;
    /// A bit for each word that is the same in both.
    unsafe fn equal(a: Self::Words, b: Self::Words) -> u32;
    /// A bit for each word of `a` that is less than that of `b`.
    unsafe fn less(a: Self::Words, b: Self::Words) -> u32;
    /// The top bit of each word.
    unsafe fn signs(a: Self::Words) -> u32;
    /// The words of `yes` whose bits are set, and the others of `no`. Left to the compiler, this and
    /// a store become AVX2's masked store, which is several times slower on AMD's processors.
    unsafe fn blend(bits: u32, yes: Self::Words, no: Self::Words) -> Self::Words;

    /// The vector of a warp that starts at the lane `first`.
    #[inline(always)]
    unsafe fn load(lanes: *const Lanes<u32>, first: usize) -> Self::Words {
        // SAFETY: the caller's promise.
        unsafe { lanes.cast::<u32>().add(first).cast::<Self::Words>().read_unaligned() }
    }

    /// A bit for each `Bool` that is true.
    #[inline(always)]
    unsafe fn bits(bools: *const Lanes<u32>) -> u32 {
        // SAFETY: the caller's promise.
        per_vector!(Self, |first| unsafe { Self::signs(Self::load(bools, first)) })
    }
}

/// An instruction set that this processor has.
#[derive(Clone, Copy)]
pub struct InstructionSet(pub Arch);

impl InstructionSet {
    pub(super) fn handler<B: Body>(self) -> Handler {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Arch::V4(_) => x86::with_avx512::<B>,
            #[cfg(target_arch = "x86_64")]
            Arch::V3(_) => x86::with_avx2::<B>,
            _ => B::run::<Baseline>,
        }
    }
}

/// What the target always has, which on Arm includes NEON.
struct Baseline;

impl Isa for Baseline {
    type Words = [u32; 8];

    #[inline(always)]
    unsafe fn splat(word: u32) -> [u32; 8] {
        [word; 8]
    }

    #[inline(always)]
    unsafe fn multiply_add(a: [u32; 8], b: [u32; 8], c: [u32; 8]) -> [u32; 8] {
        std::array::from_fn(|at| a[at].wrapping_mul(b[at]).wrapping_add(c[at]))
    }

    #[inline(always)]
    unsafe fn add(a: [u32; 8], b: [u32; 8]) -> [u32; 8] {
        std::array::from_fn(|at| a[at].wrapping_add(b[at]))
    }

    #[inline(always)]
    unsafe fn first_of_eight(a: [u32; 8]) -> [u32; 8] {
        [a[0]; 8]
    }

    #[inline(always)]
    unsafe fn equal(a: [u32; 8], b: [u32; 8]) -> u32 {
        (0..8).fold(0, |bits, at| bits | truth(a[at] == b[at]) & 1 << at)
    }

    #[inline(always)]
    unsafe fn less(a: [u32; 8], b: [u32; 8]) -> u32 {
        (0..8).fold(0, |bits, at| bits | truth(a[at] < b[at]) & 1 << at)
    }

    #[inline(always)]
    unsafe fn signs(a: [u32; 8]) -> u32 {
        (0..8).fold(0, |bits, at| bits | truth(a[at] >> 31 != 0) & 1 << at)
    }

    #[inline(always)]
    unsafe fn blend(bits: u32, yes: [u32; 8], no: [u32; 8]) -> [u32; 8] {
        std::array::from_fn(|at| no[at] ^ (no[at] ^ yes[at]) & truth(bits & 1 << at != 0))
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{Body, Context, Isa, Step};

    struct Avx2;
    struct Avx512;

    #[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt")]
    pub unsafe fn with_avx2<B: Body>(step: &Step, context: &mut Context, warps: u32) {
        // SAFETY: the caller's promise.
        unsafe { B::run::<Avx2>(step, context, warps) }
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512cd,avx512dq,avx512vl")]
    #[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt")]
    pub unsafe fn with_avx512<B: Body>(step: &Step, context: &mut Context, warps: u32) {
        // SAFETY: the caller's promise.
        unsafe { B::run::<Avx512>(step, context, warps) }
    }

    macro_rules! implement {
        ($isa:ty, $words:ty; $($name:ident($($input:ident: $type:ty),+) -> $result:ty = $body:expr;)+) => {
            impl Isa for $isa {
                type Words = $words;
                $(
                    #[inline(always)]
                    unsafe fn $name($($input: $type),+) -> $result {
                        // SAFETY: the caller's promise.
                        unsafe { $body }
                    }
                )+
            }
        };
    }

    implement! { Avx2, __m256i;
        splat(word: u32) -> __m256i = _mm256_set1_epi32(word as i32);
        multiply_add(a: __m256i, b: __m256i, c: __m256i) -> __m256i =
            _mm256_add_epi32(_mm256_mullo_epi32(a, b), c);
        add(a: __m256i, b: __m256i) -> __m256i = _mm256_add_epi32(a, b);
        first_of_eight(a: __m256i) -> __m256i = _mm256_broadcastd_epi32(_mm256_castsi256_si128(a));
        equal(a: __m256i, b: __m256i) -> u32 = Self::signs(_mm256_cmpeq_epi32(a, b));
        less(a: __m256i, b: __m256i) -> u32 = Self::equal(_mm256_max_epu32(a, b), a) ^ 0xff;
        signs(a: __m256i) -> u32 = _mm256_movemask_ps(_mm256_castsi256_ps(a)) as u32;
        blend(bits: u32, yes: __m256i, no: __m256i) -> __m256i = {
            let signs = _mm256_sllv_epi32(Self::splat(bits), _mm256_set_epi32(24, 25, 26, 27, 28, 29, 30, 31));
            let changes = _mm256_and_si256(_mm256_xor_si256(yes, no), _mm256_srai_epi32::<31>(signs));
            _mm256_xor_si256(no, changes)
        };
    }

    implement! { Avx512, __m512i;
        splat(word: u32) -> __m512i = _mm512_set1_epi32(word as i32);
        multiply_add(a: __m512i, b: __m512i, c: __m512i) -> __m512i =
            _mm512_add_epi32(_mm512_mullo_epi32(a, b), c);
        add(a: __m512i, b: __m512i) -> __m512i = _mm512_add_epi32(a, b);
        first_of_eight(a: __m512i) -> __m512i =
            _mm512_permutexvar_epi32(_mm512_maskz_set1_epi32(0xff00, 8), a);
        equal(a: __m512i, b: __m512i) -> u32 = _mm512_cmpeq_epi32_mask(a, b).into();
        less(a: __m512i, b: __m512i) -> u32 = _mm512_cmplt_epu32_mask(a, b).into();
        signs(a: __m512i) -> u32 = _mm512_movepi32_mask(a).into();
        blend(bits: u32, yes: __m512i, no: __m512i) -> __m512i = _mm512_mask_blend_epi32(bits as u16, no, yes);
    }
}
