//! The steps that depend on which lanes are active: moves and the subgroup functions.

use std::hint::select_unpredictable as choose;

use registry_wgsl_lower::{Op, Shuffle, Ty};

use super::arithmetic::with_type;
use super::{Body, InstructionSet, Isa, truth};
use crate::step::{Context, Handler, Lanes, SetBits, Step, WARP};

/// The handler that gives each warp the lanes of `$body`. `$active` is the warp's mask, `$input`s are
/// the lanes of its inputs, and `$bits` is [`Isa::bits`].
macro_rules! warpwise {
    ($set:expr, |$active:pat_param, $bits:pat_param, $($input:ident: $type:ty),+| -> $result:ty $body:block) => {{
        struct Warpwise;

        impl Body for Warpwise {
            #[inline(always)]
            unsafe fn run<I: Isa>(step: &Step, context: &mut Context, warps: u32) {
                let (registers, [$($input,)+ ..]) = (context.registers, step.inputs);
                for warp in SetBits(warps) {
                    // SAFETY: the handler's contract.
                    unsafe {
                        $(let $input = *registers.lanes::<$type>($input, warp);)+
                        let ($active, $bits) = (context.masks[warp], I::bits);
                        *registers.lanes::<$result>(step.result, warp) = $body;
                    }
                }
            }
        }

        $set.handler::<Warpwise>()
    }};
}

/// Copies every lane.
pub fn copy(set: InstructionSet, is_wide: bool) -> Handler {
    if is_wide {
        lanewise!(set, |a: u64| -> u64 { a })
    } else {
        lanewise!(set, |a: u32| -> u32 { a })
    }
}

/// A selection of 32-bit values by a uniform test. It does nothing if the value is in place already,
/// as all but one are when a local array is indexed by a loop's counter.
pub fn copy_either(set: InstructionSet) -> Handler {
    set.handler::<CopyEither>()
}

struct CopyEither;

impl Body for CopyEither {
    #[inline(always)]
    unsafe fn run<I: Isa>(step: &Step, context: &mut Context, warps: u32) {
        let (registers, [yes, no, test, ..]) = (context.registers, step.inputs);
        // SAFETY: the handler's contract.
        unsafe {
            let from = if *registers.lanes::<u32>(test, 0).cast::<u32>() != 0 { yes } else { no };
            for warp in SetBits(if from == step.result { 0 } else { warps }) {
                *registers.lanes::<u32>(step.result, warp) = *registers.lanes(from, warp);
            }
        }
    }
}

/// Copies the active lanes.
pub fn masked_copy(set: InstructionSet, is_wide: bool) -> Handler {
    if is_wide { set.handler::<MaskedCopy<2>>() } else { set.handler::<MaskedCopy<1>>() }
}

/// For lanes of one word or two.
struct MaskedCopy<const WORDS: usize>;

impl<const WORDS: usize> Body for MaskedCopy<WORDS> {
    #[inline(always)]
    unsafe fn run<I: Isa>(step: &Step, context: &mut Context, warps: u32) {
        let (registers, from, to) = (context.registers, step.inputs[0], step.result);
        for warp in SetBits(warps) {
            let (from, to) = (registers.lanes(from, warp), registers.lanes::<u32>(to, warp));
            let active = context.masks[warp];
            let active = if WORDS == 2 { doubled(active) } else { active.into() };
            for first in (0..WORDS * WARP / I::WIDTH).map(|vector| vector * I::WIDTH) {
                // SAFETY: the handler's contract.
                unsafe {
                    let (new, old) = (I::load(from, first), I::load(to, first));
                    let kept = I::blend((active >> first) as u32, new, old);
                    to.cast::<u32>().add(first).cast::<I::Words>().write_unaligned(kept);
                }
            }
        }
    }
}

/// Each bit twice.
#[inline(always)]
fn doubled(bits: u32) -> u64 {
    let mut spread = u64::from(bits);
    for gap in [16, 8, 4, 2, 1] {
        spread = (spread | spread << gap) & (u64::MAX / ((1 << gap) + 1));
    }
    3 * spread
}

pub fn ballot(set: InstructionSet) -> Handler {
    warpwise!(set, |active, bits, vote: u32, mask: u32| -> u32 {
        let votes = bits(&vote) & active;
        per_lane!(|lane| votes & mask[lane])
    })
}

pub fn all(set: InstructionSet) -> Handler {
    warpwise!(set, |active, bits, vote: u32, mask: u32| -> u32 {
        let against = !bits(&vote) & active;
        per_lane!(|lane| truth(against & mask[lane] == 0))
    })
}

pub fn any(set: InstructionSet) -> Handler {
    warpwise!(set, |active, bits, vote: u32, mask: u32| -> u32 {
        let votes = bits(&vote) & active;
        per_lane!(|lane| truth(votes & mask[lane] != 0))
    })
}

pub fn shuffle(set: InstructionSet, how: Shuffle) -> Handler {
    macro_rules! reading {
        (|$own:ident, $by:ident| $source:expr) => {
            warpwise!(set, |_, _, a: u32, operand: u32| -> u32 {
                let sources: Lanes<u32> = per_lane!(|lane| {
                    let ($own, $by) = (lane as u32, operand[lane] % WARP as u32);
                    choose($source < WARP as u32, $source, $own)
                });
                per_lane!(|lane| a[sources[lane] as usize % WARP])
            })
        };
    }
    match how {
        Shuffle::Index => reading!(|own, index| index),
        Shuffle::Up => reading!(|own, by| own.wrapping_sub(by)),
        Shuffle::Down => reading!(|own, by| own + by),
        Shuffle::Xor => reading!(|own, by| own ^ by),
    }
}

pub fn reduce(set: InstructionSet, op: Op, ty: Ty) -> Option<Handler> {
    macro_rules! folding {
        ($neutral:expr, |$total:ident, $next:ident| $combined:expr) => {
            with_type!(ty, T in [I32 => i32, U32 => u32], {
                warpwise!(set, |active, _, a: T, mask: u32| -> T {
                    let counted = active & mask[active.trailing_zeros() as usize % WARP];
                    let mut $total: T = $neutral;
                    for (lane, value) in a.into_iter().enumerate() {
                        let $next = choose(counted & 1 << lane != 0, value, $neutral);
                        $total = $combined;
                    }
                    [$total; WARP]
                })
            })
        };
    }
    Some(match op {
        Op::Add => folding!(0, |total, next| total.wrapping_add(next)),
        Op::Min => folding!(T::MAX, |total, next| total.min(next)),
        Op::Max => folding!(T::MIN, |total, next| total.max(next)),
        Op::And => folding!(!0, |total, next| total & next),
        Op::Or => folding!(0, |total, next| total | next),
        Op::Xor => folding!(0, |total, next| total ^ next),
        _ => return None,
    })
}
