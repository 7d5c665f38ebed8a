//! Matrix products, convolution and attention.

use registry_core::DType::{self, BF16, Bool, F16, F32, I32};
use registry_core::Faults;

use super::{FLOATS, INDICES, INFINITY, NAN, NUMBERS, Set, label};
use crate::call::{Call, call};
use crate::input::{Input, input};
use crate::layout::Layout;

pub fn add(set: &mut Set) {
    matmul(set);
    matrix_units(set);
    einsum(set);
    conv2d(set);
    attention(set);
    half_attention(set);
    hidden_keys(set);
}

fn of(op: &'static str, dtype: DType, shapes: &[&[usize]]) -> Call {
    call(op, shapes.iter().map(|shape| input(dtype, shape)))
}

fn matmul(set: &mut Set) {
    for &dtype in NUMBERS {
        set.add(of("matmul", dtype, &[&[19, 37], &[37, 23]]).case("values"));
    }
    let tiled: [[&[usize]; 2]; _] = [
        [&[128, 64], &[64, 128]],
        [&[131, 35], &[35, 133]],
        [&[136, 40], &[40, 264]],
        [&[1, 264], &[264, 136]],
    ];
    let others: [[&[usize]; 2]; _] = [
        [&[1, 1], &[1, 1]],
        [&[67, 1], &[1, 33]],
        [&[133, 261], &[261]],
        [&[77], &[3, 77, 5]],
        [&[9], &[9]],
        [&[3, 8195], &[8195, 5]],
        [&[2, 1, 17, 9], &[3, 9, 18]],
        [&[301, 2, 3], &[301, 3, 2]],
        [&[3, 0], &[0, 4]],
        [&[0, 3], &[3, 4]],
    ];
    for dtype in [F32, F16, BF16] {
        let extra = if dtype == F32 || set.full { &others[..] } else { &[] };
        for shapes in tiled.iter().chain(extra) {
            let name = format!("{}-by-{}", label(shapes[0]), label(shapes[1]));
            set.add(of("matmul", dtype, shapes).case(name));
        }
    }
    for dtype in set.either(&[F32, BF16], FLOATS) {
        let (a, at, b, bt) = (&[136, 24][..], &[24, 136][..], &[24, 144][..], &[144, 24][..]);
        let flipped = |shapes: [&[usize]; 2], a, b| {
            of("matmul", dtype, &shapes).flag("transpose_a", a).flag("transpose_b", b)
        };
        set.add(flipped([at, b], true, false).case("transpose-a"));
        set.add(flipped([a, bt], false, true).case("transpose-b"));
        set.add(flipped([at, bt], true, true).case("transpose-both"));
        set.add(flipped([&[1, 264], &[133, 264]], false, true).case("vector-by-transpose"));
    }
    for dtype in set.either(&[F32], &[F32, F16]) {
        for layout in Layout::VIEWS {
            let operands =
                [[2, 68, 24], [2, 24, 72]].map(|shape| input(dtype, &shape).laid(layout));
            set.add(call("matmul", operands).case(layout.name()));
        }
    }
    let square = of("matmul", F32, &[&[33, 33], &[33, 33]]);
    set.add(square.flag("transpose_b", true).aliased().case("one-tensor-twice"));
    set.add(of("matmul", F32, &[&[136, 40], &[40, 132]]).flag("tf32", true).case("tf32"));
    // Each reaches one row or column, unless a tile's padding is multiplied in.
    let a = input(F32, &[19, 37]).plant([37], NAN).plant([5 * 37 + 36], INFINITY);
    set.add(
        call("matmul", [a, input(F32, &[37, 23]).plant([36 * 23 + 4], -INFINITY)])
            .case("non-finite"),
    );
    let positive = [[16, 2048], [2048, 16]].map(|shape| input(F16, &shape).between(0.5, 1.5));
    set.add(call("matmul", positive).case("accumulates-in-f32"));
    if set.full {
        for dtype in [F32, F16, BF16] {
            set.add(of("matmul", dtype, &[&[2, 384, 200], &[2, 200, 520]]).case("many-tiles"));
        }
    }
}

/// Products that are aligned and large enough for matrix units, and that end inside a tile.
fn matrix_units(set: &mut Set) {
    for dtype in [F16, BF16, F32] {
        let product =
            |a: &[usize], b: &[usize]| of("matmul", dtype, &[a, b]).flag("tf32", dtype == F32);
        // `k` is long enough to go round a pipeline's stages.
        let (m, n, k) = (72, 24, 584);
        let layouts = [
            ("plain", [m, k], [k, n]),
            ("transpose-a", [k, m], [k, n]),
            ("transpose-b", [m, k], [n, k]),
            ("transpose-both", [k, m], [n, k]),
        ];
        for (name, a, b) in layouts {
            let flipped = product(&a, &b).flag("transpose_a", a[0] == k);
            set.add(flipped.flag("transpose_b", b[1] == k).case(format!("aligned/{name}")));
        }
        let odd = product(&[67, 72], &[69, 72]).flag("transpose_b", true);
        set.add(odd.case("aligned/odd-output"));
        set.add(product(&[2, 1, 41, 168], &[3, 168, 40]).case("aligned/broadcast-batches"));
    }
}

fn einsum(set: &mut Set) {
    for &dtype in NUMBERS {
        let chain = of("einsum", dtype, &[&[2, 3, 5], &[5, 4], &[4, 2]]);
        set.add(chain.text("equation", "bij,jk,kb->ib").case("values"));
    }
    let equations: [(&str, &str, &[&[usize]]); _] = [
        ("heads", "...qhd, ...khd -> ...hqk", &[&[2, 1, 3, 2, 5], &[3, 4, 2, 5]]),
        ("diagonal", "...ii->...i", &[&[2, 4, 4]]),
        ("trace", "ii", &[&[5, 5]]),
        ("implicit", "jA,ij", &[&[3, 4], &[2, 3]]),
        ("outer", "i,,j->ji", &[&[3], &[], &[4]]),
        ("summed-alone", "ijk,jl->l", &[&[3, 1, 2], &[4, 5]]),
        ("over-nothing", "ij,jk", &[&[2, 0], &[0, 3]]),
    ];
    for (name, equation, shapes) in equations {
        set.add(of("einsum", F32, shapes).text("equation", equation).case(name));
    }
}

fn conv2d(set: &mut Set) {
    for &dtype in FLOATS {
        let conv = of("conv2d", dtype, &[&[2, 3, 9, 11], &[5, 3, 3, 3], &[5]]);
        set.add(conv.int("padding", 1).case("values"));
    }
    let conv = |shapes: &[&[usize]]| of("conv2d", F32, shapes);
    set.add(conv(&[&[17, 19], &[3, 5]]).case("plain"));
    let spaced = conv(&[&[1, 2, 13, 16], &[3, 2, 2, 3]]).ints("stride", &[2, 3]);
    set.add(spaced.ints("padding", &[0, 2]).ints("dilation", &[3, 2]).case("strided-dilated"));
    set.add(
        conv(&[&[2, 6, 7, 7], &[4, 3, 3, 3], &[4]])
            .int("groups", 2)
            .int("stride", 2)
            .case("groups"),
    );
    set.add(conv(&[&[1, 5, 8, 8], &[5, 1, 3, 3]]).int("groups", 5).case("depthwise"));
    set.add(conv(&[&[1, 33, 6, 6], &[35, 33, 1, 1]]).case("pointwise"));
    set.add(conv(&[&[1, 1, 2, 2], &[1, 1, 4, 4]]).int("padding", 1).case("kernel-past-the-image"));
    set.add(conv(&[&[0, 2, 5, 5], &[3, 2, 3, 3]]).case("empty-batch"));
    let views = [
        input(F32, &[2, 3, 6, 7]).laid(Layout::Transposed),
        input(F32, &[2, 3, 2, 2]).laid(Layout::Reversed),
    ];
    set.add(call("conv2d", views).case("views"));
}

fn attention(set: &mut Set) {
    let attend = |dtype, shapes: [&[usize]; 3]| of("attention", dtype, &shapes);
    for &dtype in FLOATS {
        let plain = attend(dtype, [&[2, 2, 9, 16], &[2, 2, 21, 16], &[2, 2, 21, 12]]);
        set.add(plain.case("values"));
    }
    for dtype in set.either(&[F32], &[F32, F16, BF16]) {
        let causal = |shapes| attend(dtype, shapes).flag("causal", true);
        set.add(causal([&[2, 70, 64]; 3]).case("causal"));
        set.add(causal([&[3, 5], &[11, 5], &[11, 7]]).float("scale", 0.75).case("causal-suffix"));
        set.add(causal([&[7, 8], &[3, 8], &[3, 8]]).case("queries-without-keys"));
        set.add(attend(dtype, [&[2, 6, 3, 8], &[1, 2, 5, 8], &[1, 2, 5, 8]]).case("grouped-heads"));
        set.add(attend(dtype, [&[3, 1, 64], &[3, 1031, 64], &[3, 1031, 64]]).case("one-query"));
        set.add(attend(dtype, [&[2, 160], &[5, 160], &[5, 272]]).case("wide-heads"));
    }
    let qkv = [[2, 5, 8], [2, 37, 8], [2, 37, 8]].map(|shape| input(F32, &shape));
    let masked = |mask| call("attention", qkv.iter().cloned().chain([mask]));
    set.add(masked(input(Bool, &[5, 37]).plant(37..74, 0.0)).case("bool-mask"));
    let additive = input(F32, &[2, 1, 37]).plant(0..33, -INFINITY);
    set.add(masked(additive).flag("causal", true).case("additive-mask"));
    set.add(call("attention", qkv.clone().map(|x| x.laid(Layout::Transposed))).case("transposed"));
    set.add(call("attention", qkv.clone()).float("scale", 40.0).case("large-scores"));

    // What lies past `kv_len` must not reach the result.
    let cache = input(F32, &[2, 37, 8]).plant((20 * 8..37 * 8).chain(57 * 8..74 * 8), NAN);
    let cached = call("attention", [qkv[0].clone(), cache.clone(), cache]).flag("causal", true);
    set.add(cached.clone().int("kv_len", 20).case("kv-len"));
    for &dtype in INDICES {
        set.add(cached.clone().tensor("kv_len", dtype, 20.0).case(format!("{dtype}-kv-len")));
    }
    set.add(cached.clone().tensor("kv_len", I32, 0.0).case("no-keys"));
    set.add(cached.tensor("kv_len", I32, 38.0).faults("kv-len", Faults::INDEX_OUT_OF_RANGE));
}

/// Head sizes, masks and groups in the half types, for which GPUs use their matrix units.
fn half_attention(set: &mut Set) {
    for (turn, width) in [32, 64, 80, 128, 256].into_iter().enumerate() {
        for dtype in set.either(&[[F16, BF16][turn % 2]], &[F16, BF16]) {
            let (queries, keys) = ([1, 2, 70, width], [1, 1, 267, width]);
            let attend = of("attention", dtype, &[&queries, &keys, &keys]);
            set.add(attend.flag("causal", turn % 2 == 1).case(format!("heads-of-{width}")));
        }
    }
    for dtype in set.either(&[F16], &[F16, BF16]) {
        let qkv = [[2, 2, 35, 40], [2, 2, 132, 40], [2, 2, 132, 24]].map(|it| input(dtype, &it));
        let masks = [
            ("padding-mask", input(dtype, &[2, 1, 1, 132]).plant(200..264, -65_504.0)),
            ("full-mask", input(dtype, &[2, 35, 132]).plant(0..140, -INFINITY)),
            ("full-bool-mask", input(Bool, &[35, 132]).plant(132..264, 0.0)),
        ];
        for (name, mask) in masks {
            set.add(call("attention", qkv.iter().cloned().chain([mask])).case(name));
        }
        set.add(call("attention", qkv.clone()).float("scale", -30.0).case("negative-scale"));
        let cache = input(dtype, &[2, 1500, 64]).plant(1100 * 64..1500 * 64, NAN);
        let decode = call("attention", [input(dtype, &[8, 2, 64]), cache.clone(), cache]);
        set.add(decode.flag("causal", true).tensor("kv_len", I32, 1100.0).case("decoding"));
    }
}

/// NaN or infinity in a key or its value must reach only the queries that see that key.
fn hidden_keys(set: &mut Set) {
    const KEYS: usize = 150;
    const WIDTH: usize = 8;
    // Each spoilt key has one element that isn't finite, in itself or in its value.
    let spoilt = [3, 70, KEYS - 4, KEYS - 3, KEYS - 2, KEYS - 1];
    let element = |nth: usize| [spoilt[nth] * WIDTH + nth];
    for dtype in set.either(&[F32, F16], FLOATS) {
        let cache = || input(dtype, &[KEYS, WIDTH]);
        // Backends have other kernels for few queries than for many.
        for queries in [5, 70] {
            let mut add = |k: Input, v: Input, mask: Option<Input>, name: &str| {
                let causal = mask.is_none();
                let inputs = [input(dtype, &[queries, WIDTH]), k, v].into_iter().chain(mask);
                let attend = call("attention", inputs).flag("causal", causal);
                set.add(attend.case(format!("hidden-keys/{name}/{queries}-queries")));
            };
            let k = cache().plant(element(5), NAN);
            let v = cache().plant(element(2), INFINITY).plant(element(3), -INFINITY);
            let v = v.plant(element(4), NAN);
            add(k.clone(), v.clone(), None, "causal");

            // Every query is masked from every spoilt key, except that query 1 sees two values.
            let (k, v) = (k.plant(element(0), INFINITY), v.plant(element(1), NAN));
            let hidden = || (0..queries).flat_map(|query| spoilt.map(|key| query * KEYS + key));
            let seen = [KEYS + spoilt[1], KEYS + spoilt[2]];
            let flags = input(Bool, &[queries, KEYS]).plant(hidden(), 0.0).plant(seen, 1.0);
            add(k.clone(), v.clone(), Some(flags), "bool-mask");
            let shifts = input(dtype, &[queries, KEYS]).plant(hidden(), -INFINITY).plant(seen, 0.5);
            add(k, v, Some(shifts), "additive-mask");
        }
    }
}
