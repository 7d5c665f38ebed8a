//! Reductions.

use registry_core::DType::{self, BF16, F16, F32, I32, U8};

use super::{FLOATS, INFINITY, NAN, NUMBERS, Set, label};
use crate::call::call;
use crate::input::{Input, input};
use crate::layout::Layout;

pub fn add(set: &mut Set) {
    values(set);
    shapes(set);
    accuracy(set);
}

/// Nine rows. For floats, the first five hold NaN and infinities in different places.
fn rows(dtype: DType) -> Input {
    let x = input(dtype, &[9, 67]);
    if !dtype.is_float() {
        return x;
    }
    let x =
        x.plant([0, 67 + 40, 67 + 66], NAN).plant([2 * 67 + 5, 3 * 67 + 1, 3 * 67 + 9], INFINITY);
    x.plant([3 * 67 + 65], -INFINITY).plant(4 * 67..5 * 67, -INFINITY)
}

fn values(set: &mut Set) {
    for &dtype in DType::ALL {
        for op in ["sum", "max", "min"] {
            set.add(call(op, [rows(dtype)]).ints("axes", &[1]).case("values"));
        }
        for op in ["argmax", "argmin"] {
            set.add(call(op, [rows(dtype)]).int("axis", 1).case("values"));
        }
        set.add(call("prod", [input(dtype, &[3, 9, 2])]).ints("axes", &[1]).case("values"));
    }
    for &dtype in FLOATS {
        set.add(call("mean", [rows(dtype)]).ints("axes", &[-1]).case("values"));
        set.add(call("var", [rows(dtype)]).ints("axes", &[1]).int("ddof", 1).case("values"));
    }
    for &dtype in NUMBERS {
        set.add(call("dot", [input(dtype, &[1027]), input(dtype, &[1027])]).case("values"));
    }
    // A reduction that starts from 0 instead of its identity gets these wrong.
    for dtype in [F32, I32] {
        set.add(call("max", [input(dtype, &[301]).between(-900.0, -5.0)]).case("all-negative"));
        set.add(call("min", [input(dtype, &[301]).between(5.0, 900.0)]).case("all-positive"));
    }
    let tied = input(F32, &[3, 20_011]).plant([700, 701, 9000, 20_010, 40_021], 5.0);
    set.add(call("argmax", [tied.plant([55_000, 59_000], NAN)]).int("axis", -1).case("ties"));
}

fn shapes(set: &mut Set) {
    let shapes: [(&[usize], &[i64]); _] = [
        (&[1], &[0]),
        (&[5, 1], &[1]),
        (&[2, 4099], &[1]),
        (&[4, 1024], &[1]),
        (&[2051, 3], &[1]),
        (&[4099, 3], &[0]),
        (&[3, 1028], &[0]),
        (&[130, 132], &[0]),
        (&[5, 33, 7], &[1]),
        (&[5, 6, 7, 3], &[0, 2]),
        (&[0, 5], &[1]),
    ];
    for (op, dtype) in set.either(
        &[("sum", F32), ("max", F16)],
        &[("sum", F32), ("max", F16), ("sum", U8), ("min", I32), ("mean", BF16)],
    ) {
        for (shape, axes) in shapes {
            set.add(call(op, [input(dtype, shape)]).ints("axes", axes).case(label(shape)));
        }
        for layout in Layout::VIEWS {
            let x = input(dtype, &[13, 68]).laid(layout);
            set.add(call(op, [x]).ints("axes", &[1]).flag("keepdims", true).case(layout.name()));
        }
        set.add(call(op, [input(dtype, &[])]).case("0-d"));
        set.add(call(op, [input(dtype, &[7, 9, 11]).laid(Layout::Transposed)]).case("every-axis"));
    }
    for op in ["sum", "prod", "mean", "var"] {
        set.add(call(op, [input(F32, &[3, 0])]).ints("axes", &[1]).case("over-nothing"));
    }
    set.add(call("argmax", [input(F32, &[7, 9, 11]).laid(Layout::Transposed)]).case("flattened"));
    set.add(
        call("argmax", [input(F32, &[301, 5])])
            .int("axis", 0)
            .flag("keepdims", true)
            .case("first-axis"),
    );
    set.add(
        call("argmax", [input(F16, &[5, 77]).laid(Layout::Reversed)])
            .int("axis", 1)
            .case("reversed"),
    );
    set.add(call("argmax", [input(F32, &[5, 1])]).int("axis", 1).case("5x1"));
    set.add(call("dot", [input(F32, &[0]), input(F32, &[0])]).case("0"));
    set.add(
        call("dot", vec![input(F32, &[515]).laid(Layout::Strided); 2])
            .aliased()
            .case("one-tensor-twice"),
    );
}

/// Sums that a running total in the operand's own type gets wrong.
fn accuracy(set: &mut Set) {
    let tenths = |dtype, shape: &[usize]| [input(dtype, shape).cycle(&[0.1])];
    set.add(call("sum", tenths(F32, &[300_007])).case("long"));
    set.add(call("sum", tenths(F32, &[50_021, 4])).ints("axes", &[0]).case("long-columns"));
    set.add(call("sum", tenths(BF16, &[20_011])).case("long"));
    set.add(call("sum", [input(U8, &[20_011])]).case("long"));
    set.add(call("mean", [input(F16, &[20_011]).between(100.0, 200.0)]).case("sum-overflows"));
    set.add(call("var", [input(F32, &[3, 1001]).between(1e6, 1e6 + 1.0)]).case("large-mean"));
    let [tenth] = tenths(F32, &[100_003]);
    set.add(call("dot", [tenth.clone(), tenth]).case("long"));
}
