// What both norms do to keep their squares in range.
//
// An invocation first summarises its elements as they are. If their squares turn out huge, or tiny
// where `eps` doesn't swamp them, it does so again with each element scaled by a power of two. Every
// summary carries its scale, and two are merged at the smaller one.
//
// The second attempt is a plain loop that loads the elements again. So it needs no registers beyond
// those of the first, and costs ordinary rows nothing.

const SCALE_UP = 0x1p80f;
const SCALE_DOWN = 0x1p-80f;

// An element `x` is normalised as `(x * factors.x + factors.y) * factors.z`.
alias Factors = vec3<f32>;

// The scale for elements whose squares add up to about `squares`, which may have overflowed.
fn scale_for(squares: f32) -> f32 {
    // These are the bits of 2^80, 2^-80 and 2^-60.
    let huge = magnitude_bits(squares) > 0x67800000u;
    let tiny = (magnitude_bits(squares) < 0x17800000u) & (p.eps < 0x21800000u);
    return select(select(1.0, SCALE_UP, tiny), SCALE_DOWN, huge);
}

// The trips of such a loop, as a number that a compiler can't unroll it by.
fn turns() -> u32 {
    return VECTORS + p.zero;
}

// `a / b` for powers of two, or zero if that is too small for an `f32`.
fn ratio(a: f32, b: f32) -> f32 {
    return bitcast<f32>(max(bitcast<i32>(a) - bitcast<i32>(b) + 0x3f800000i, 0i));
}

// `x * scale^2`, where the square alone could leave the range.
fn scale_twice(x: f32, scale: f32) -> f32 {
    return opaque(x * scale) * scale;
}

// From the row's mean and its sum of squared distances from that, both for elements times `scale`.
fn factors_of(mean: f32, squares: f32, scale: f32) -> Factors {
    let inverse = inverseSqrt(squares / f32(p.length) + scale_twice(bitcast<f32>(p.eps), scale));
    // The scale is applied in two steps, so that neither an element nor the last factor underflows.
    let first = clamp(scale, 0x1p-8f, 0x1p40f);
    return Factors(first, -mean * ratio(first, scale), opaque(inverse * ratio(scale, first)));
}
