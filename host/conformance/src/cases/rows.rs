//! Softmax, the norms and rope.

use registry_core::DType::{self, BF16, F16, F32, F64};

use super::{FLOATS, INDICES, INFINITY, NAN, Set, label};
use crate::call::{Call, call};
use crate::input::{Input, input};
use crate::layout::Layout;

const OPS: [&str; 4] = ["softmax", "log_softmax", "layer_norm", "rms_norm"];

/// `op` on `x`, with any weight and bias over its last `axes` axes.
fn over(op: &'static str, x: Input, axes: usize) -> Call {
    let parameter = input(x.dtype, &x.shape[x.shape.len() - axes..]).laid(x.layout);
    let count = match op {
        "layer_norm" => 2,
        "rms_norm" => 1,
        _ => 0,
    };
    call(op, [vec![x], vec![parameter; count]].concat())
}

pub fn add(set: &mut Set) {
    for op in OPS {
        for &dtype in FLOATS {
            let x = input(dtype, &[7, 77]).between(-9.0, 9.0).plant([76], NAN).plant(77..154, 0.0);
            set.add(over(op, x, 1).case("values"));
        }
    }
    shapes(set);
    extremes(set);
    rope(set);
}

fn shapes(set: &mut Set) {
    let shapes: [&[usize]; _] =
        [&[5, 1], &[1027, 3], &[9, 128], &[3, 1024], &[3, 4099], &[2, 40_004], &[0, 5]];
    let every: Vec<(&str, DType)> =
        OPS.into_iter().flat_map(|op| [F32, F16, BF16].map(|dtype| (op, dtype))).collect();
    for (op, dtype) in
        set.either(&[("softmax", F32), ("layer_norm", F32), ("rms_norm", F16)], &every)
    {
        for shape in shapes {
            set.add(over(op, input(dtype, shape), 1).case(label(shape)));
        }
        for layout in set.either(&Layout::VIEWS[..3], &Layout::VIEWS) {
            set.add(over(op, input(dtype, &[6, 36]).laid(layout), 1).case(layout.name()));
        }
    }
    // Rows that several workgroups share: unevenly, several chunks to each, and in two launches.
    let long: [&[usize]; _] = [&[3, 70_001], &[17, 270_004], &[1, 300_001]];
    for op in set.either(&["layer_norm"], &OPS) {
        for shape in set.either(&long[..1], &long) {
            set.add(over(op, input(F32, shape), 1).case(label(shape)));
        }
    }
    set.add(call("softmax", [input(F32, &[37, 5])]).int("axis", 0).case("first-axis"));
    set.add(call("log_softmax", [input(F32, &[3, 33, 5])]).int("axis", -2).case("middle-axis"));
    set.add(over("log_softmax", input(BF16, &[2, 20_011]), 1).case("long-rows"));
    set.add(over("layer_norm", input(F32, &[2, 3, 5, 7]), 2).float("eps", 0.25).case("two-axes"));
    set.add(over("rms_norm", input(F32, &[5, 7]), 2).float("eps", 0.25).case("two-axes"));
}

fn extremes(set: &mut Set) {
    // Rows: a masked start, all masked, an infinity, one huge, all very negative, and wide.
    let logits =
        input(F32, &[7, 300]).between(-1000.0, 1000.0).plant((0..290).chain(300..600), -INFINITY);
    let logits = logits.plant([607], INFINITY).plant([999], 1e30).plant(1200..1500, -1e30);
    let long = input(F32, &[2, 20_000]).plant(0..19_000, -INFINITY).plant([39_999], 200.0);
    for op in ["softmax", "log_softmax"] {
        set.add(call(op, [logits.clone()]).case("extremes"));
        set.add(call(op, [long.clone()]).case("long-masked-rows"));
    }
    // `mean(x²) - mean(x)²` cancels here.
    set.add(over("layer_norm", input(F32, &[3, 768]).between(999.0, 1001.0), 1).case("large-mean"));
    for op in ["layer_norm", "rms_norm"] {
        set.add(over(op, input(F16, &[3, 96]).between(-6e4, 6e4), 1).case("squares-overflow"));
    }
    norms_of_extreme_rows(set);
}

fn norms_of_extreme_rows(set: &mut Set) {
    let rows = |dtype, width, size: f64| input(dtype, &[3, width]).between(-size, size);
    for op in ["layer_norm", "rms_norm"] {
        let mut add = |x: Input, eps, name: &str| {
            let name = format!("{name}/{}", label(&x.shape));
            set.add(over(op, x, 1).float("eps", eps).case(name));
        };
        let greatest = f64::from(f32::MAX);
        let pairs = [1e20, -1e20, greatest, -greatest, greatest, 1e38, 1e30, 1.0];
        add(input(F32, &[4, 2]).cycle(&pairs), 1e-5, "huge");
        add(rows(BF16, 77, 1e30), 1e-5, "huge");
        add(rows(F64, 77, 1e300), 1e-5, "huge");
        add(rows(F64, 77, 1e-300), 0.0, "tiny");
        add(rows(F32, 77, 1e-30), 1e-5, "tiny-beside-eps");
        // The second width is shared among workgroups.
        for width in [768, 20_001] {
            add(rows(F32, width, greatest), 1e-5, "huge");
            add(rows(F32, width, 1e-30), 0.0, "tiny");
            // Each row has one element that dwarfs the rest: its first, its last, and one inside.
            let outliers = input(F32, &[3, width]).plant([0], 1e7).plant([2 * width - 1], -1e25);
            add(outliers.plant([2 * width + 300], 3e38), 1e-5, "outliers");
            let levels = [1234.567, -1e20, 3e38, 1e-30, 0.0];
            let values: Vec<f64> = levels.iter().flat_map(|&level| vec![level; width]).collect();
            add(input(F32, &[levels.len(), width]).cycle(&values), 1e-5, "constant");
        }
    }
    let (grad, weight) = (input(F32, &[3, 77]), input(F32, &[77]));
    set.add(call("rms_norm_backward", [grad, rows(F32, 77, 1e25), weight]).case("huge"));
}

fn rope(set: &mut Set) {
    let rope = |dtype, shape: &[usize]| call("rope", [input(dtype, shape)]);
    for &dtype in FLOATS {
        set.add(rope(dtype, &[2, 3, 9, 16]).case("values"));
    }
    for &dtype in INDICES {
        set.add(
            rope(F32, &[3, 1, 8]).tensor("offset", dtype, 41.0).case(format!("{dtype}-offset")),
        );
    }
    set.add(
        rope(F32, &[5, 6]).text("layout", "interleaved").float("theta", 500.0).case("interleaved"),
    );
    set.add(rope(F16, &[2, 5, 64]).int("offset", 4093).case("far-offset"));
    for offset in [131_071, -131_071, 2_000_000_000] {
        set.add(rope(F32, &[3, 128]).int("offset", offset).case(format!("offset-{offset}")));
        let moving =
            rope(F32, &[3, 128]).tensor("offset", registry_core::DType::I32, offset as f64);
        set.add(moving.case(format!("i32-offset-{offset}")));
    }
    set.add(rope(F32, &[3, 16]).float("offset", 70_000.25).case("fractional-offset"));
    set.add(rope(F32, &[3, 16]).tensor("offset", F32, -70_000.25).case("f32-offset"));
    set.add(rope(F32, &[3, 4]).tensor("offset", F32, -4_563_402_752.0).case("far-f32-offset"));
    set.add(rope(F32, &[0, 4]).case("0x4"));
    set.add(call("rope", [input(F32, &[3, 5, 4]).laid(Layout::Transposed)]).case("transposed"));
}
