//! Segmented reduction: combines a value within each of several equal parts of a workgroup.

use super::Builder;

/// Declares `fn name(value: T, thread: u32, low: u32, high: u32) -> T`, where `T` is `kind`.
///
/// A segment is the invocations whose numbers differ only in the bits from `low` up to but not
/// including `high`, both powers of two: `1, 32` makes segments of 32 neighbours. Each member gets its
/// segment's total under `combine`, a commutative function, by a butterfly whose order never varies.
/// The whole workgroup must make the call. `T` may be a vector, which shares the barriers among its
/// components.
pub(crate) fn declare_segmented_reduction(
    builder: &mut Builder<'_>,
    name: &str,
    kind: &str,
    combine: &str,
) {
    let shuffles = match builder.target.subgroup_sizes {
        // Only at a fixed size is it known which invocations share a subgroup.
        Some((size, most)) if size == most && !kind.contains("64") => format!(
            "for (; bit < min(high, {size}u); bit <<= 1u) {{
        total = {combine}(total, subgroupShuffleXor(total, bit));
    }}"
        ),
        _ => String::new(),
    };
    let threads = builder.threads;
    builder.declare(format_args!(
        "var<workgroup> {name}_totals: array<{kind}, {threads}>;
fn {name}(value: {kind}, thread: u32, low: u32, high: u32) -> {kind} {{
    var total = value;
    var bit = low;
    {shuffles}
    for (; bit < high; bit <<= 1u) {{
        {name}_totals[thread] = total;
        workgroupBarrier();
        total = {combine}(total, {name}_totals[thread ^ bit]);
        workgroupBarrier();
    }}
    return total;
}}"
    ));
}
