//! Convolution over one to three axes, its transpose, pooling and resizing.

use registry_core::DType::{self, BF16, F16, F32};

use super::{FLOATS, INFINITY, NAN, NUMBERS, Set};
use crate::call::{Call, call};
use crate::input::input;
use crate::layout::Layout;

pub fn add(set: &mut Set) {
    conv(set);
    convolution_kernels(set);
    conv_transpose(set);
    pooling(set);
    resize(set);
}

fn of(op: &'static str, dtype: DType, shapes: &[&[usize]]) -> Call {
    call(op, shapes.iter().map(|shape| input(dtype, shape)))
}

fn conv(set: &mut Set) {
    for &dtype in FLOATS {
        let causal = of("conv", dtype, &[&[2, 3, 19], &[5, 3, 3], &[5]]).int("dilation", 2);
        set.add(causal.int("before", 4).int("after", 1).case("values"));
    }
    let uneven = of("conv", F32, &[&[1, 4, 8, 9], &[8, 2, 3, 2]]).int("groups", 2).int("stride", 2);
    set.add(uneven.ints("before", &[0, 2]).ints("after", &[1, 1]).case("uneven-padding"));
    for (name, filters) in [("3-d", 8), ("3-d-few-filters", 2)] {
        let volume = of("conv", F32, &[&[2, 4, 4, 5, 6], &[filters, 2, 2, 3, 2], &[filters]]);
        let spaced =
            volume.int("groups", 2).ints("stride", &[1, 2, 3]).ints("dilation", &[2, 1, 2]);
        set.add(spaced.ints("before", &[1, 0, 2]).int("after", 1).case(name));
    }
}

/// Sizes for which backends have kernels of their own, with either order of the output's axes.
fn convolution_kernels(set: &mut Set) {
    // The name, the input, the weight, and the stride, padding and dilation.
    type Sizes = (&'static str, [usize; 4], [usize; 4], [i64; 3]);
    let cases: [Sizes; _] = [
        ("3x3", [3, 24, 9, 11], [40, 24, 3, 3], [1, 1, 1]),
        ("stem", [2, 3, 20, 23], [16, 3, 7, 7], [2, 3, 1]),
        ("1x1", [2, 72, 6, 8], [24, 72, 1, 1], [1, 0, 1]),
        ("1x1-strided", [2, 16, 9, 9], [33, 16, 1, 1], [2, 0, 1]),
        ("grouped", [2, 24, 7, 7], [36, 12, 2, 3], [1, 2, 2]),
        ("deep", [1, 264, 4, 5], [16, 264, 3, 3], [1, 1, 1]),
        ("depthwise", [2, 12, 11, 13], [12, 1, 3, 3], [1, 1, 1]),
        ("depthwise-5x5", [1, 7, 13, 10], [14, 1, 5, 5], [2, 4, 2]),
    ];
    for dtype in set.either(&[F32, F16], &[F32, F16, BF16]) {
        for (turn, (name, x, weight, [stride, padding, dilation])) in cases.into_iter().enumerate()
        {
            for last in set.either(&[turn % 2 == 0], &[false, true]) {
                let conv = of("conv2d", dtype, &[&x, &weight, &weight[..1]]);
                let conv = conv.int("stride", stride).int("padding", padding);
                let conv = conv.int("dilation", dilation).int("groups", (x[1] / weight[1]) as i64);
                let order = if last { "channels-last" } else { "channels-first" };
                set.add(conv.flag("channels_last", last).case(format!("{name}/{order}")));
            }
        }
    }
    let signal = of("conv", F32, &[&[2, 6, 19], &[5, 6, 3], &[5]]).int("before", 2);
    set.add(signal.flag("channels_last", true).case("channels-last"));
    for op in ["max_pool", "avg_pool"] {
        let pool =
            of(op, F16, &[&[2, 8, 7, 10]]).int("window", 3).int("stride", 2).int("before", 1);
        set.add(pool.flag("ceil_mode", true).flag("channels_last", true).case("channels-last"));
    }
}

fn conv_transpose(set: &mut Set) {
    let transposed = |dtype, shapes: &[&[usize]]| of("conv_transpose", dtype, shapes);
    for &dtype in FLOATS {
        let doubled = transposed(dtype, &[&[2, 3, 4, 5], &[3, 2, 3, 4], &[2]]).int("stride", 2);
        set.add(
            doubled
                .int("before", 1)
                .ints("after", &[1, 0])
                .ints("output_padding", &[1, 0])
                .case("values"),
        );
    }
    let spaced = transposed(F32, &[&[1, 4, 7], &[4, 3, 3]]).int("groups", 2).int("stride", 4);
    set.add(spaced.int("dilation", 6).int("output_padding", 3).case("strided-dilated"));
    let volume = transposed(F32, &[&[1, 2, 2, 3, 4], &[2, 3, 2, 1, 3]]).ints("stride", &[1, 3, 2]);
    set.add(volume.ints("dilation", &[2, 1, 1]).case("3-d"));
    let spoilt = input(F32, &[1, 2, 6]).plant([2], INFINITY).plant([11], NAN);
    let weight = input(F32, &[2, 2, 3]).laid(Layout::Reversed);
    set.add(call("conv_transpose", [spoilt, weight]).int("stride", 2).case("non-finite"));
}

fn pooling(set: &mut Set) {
    for (op, dtypes) in [("max_pool", NUMBERS), ("avg_pool", FLOATS)] {
        for &dtype in dtypes {
            let halved = of(op, dtype, &[&[2, 3, 7, 10]]).int("window", 3).int("stride", 2);
            set.add(halved.int("before", 1).int("after", 1).case("values"));
        }
        let signal = input(F32, &[1, 2, 41]).plant([7], NAN).plant([60], -INFINITY);
        let wide = call(op, [signal]).int("window", 9).int("dilation", 2).int("stride", 3);
        set.add(wide.int("before", 3).flag("ceil_mode", true).case("wide-window"));
        let volume = call(op, [input(F32, &[1, 2, 4, 5, 2]).laid(Layout::Transposed)]);
        let volume = volume.ints("window", &[2, 3, 1]).ints("stride", &[2, 3, 2]);
        set.add(volume.ints("after", &[1, 0, 0]).flag("ceil_mode", true).case("3-d"));
    }
    let counted = of("avg_pool", F32, &[&[1, 2, 6, 7]]).int("window", 3).int("stride", 2);
    let counted = counted.int("before", 1).int("after", 1).flag("ceil_mode", true);
    set.add(counted.flag("count_padding", true).case("count-padding"));
}

fn resize(set: &mut Set) {
    let resized = |dtype, mode, to: &[i64]| {
        of("resize", dtype, &[&[2, 6, 8]]).ints("shape", to).text("mode", mode)
    };
    for &dtype in DType::ALL {
        set.add(resized(dtype, "nearest", &[2, 12, 4]).case("values"));
    }
    for &dtype in FLOATS {
        set.add(resized(dtype, "linear", &[2, 11, 5]).case("linear"));
    }
    for rounding in ["round_prefer_ceil", "floor", "ceil"] {
        let nearest = resized(F32, "nearest", &[2, 24, 8]).text("coordinates", "asymmetric");
        set.add(nearest.text("rounding", rounding).case(rounding));
    }
    for coordinates in
        ["half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "tf_half_pixel_for_nn"]
    {
        let scaled = resized(F32, "cubic", &[2, 1, 13]).text("scales", "1,0.3,1.7");
        set.add(scaled.text("coordinates", coordinates).case(coordinates));
    }
    let keys = resized(F32, "cubic", &[2, 9, 5]).float("cubic_a", -0.5);
    set.add(keys.flag("exclude_outside", true).case("exclude-outside"));
    for mode in ["linear", "cubic"] {
        set.add(
            resized(F32, mode, &[2, 9, 3])
                .flag("antialias", true)
                .case(format!("{mode}-antialias")),
        );
    }
    let crop = resized(F32, "linear", &[2, 4, 5]).text("coordinates", "tf_crop_and_resize");
    set.add(crop.text("roi", "0,0.4,-0.2,1,1.3,0.9").int("extrapolation_value", 10).case("crop"));
    let spoilt = call("resize", [input(F32, &[5]).plant([2], INFINITY)]).ints("shape", &[9]);
    set.add(spoilt.text("mode", "linear").text("coordinates", "align_corners").case("non-finite"));
}
