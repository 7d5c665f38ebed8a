//! The ops that the backend claims.

use registry_core::{Attr, DType, DeviceError, OpSpec};

use super::rig::{Rig, Seeded, assert_close, dense};

fn f32_op(name: &str, inputs: &[&[usize]], output: &[usize]) -> OpSpec {
    let inputs = inputs.iter().map(|shape| dense(DType::F32, shape)).collect();
    OpSpec::new(name, inputs, vec![dense(DType::F32, output)])
}

fn run(op: &OpSpec, inputs: &[&[f32]]) -> Vec<f32> {
    let rig = Rig::cpu();
    let buffers: Vec<_> =
        inputs.iter().zip(&op.inputs).map(|(data, spec)| rig.upload(spec.dtype, data)).collect();
    rig.run(op, &buffers.iter().collect::<Vec<_>>())
}

fn softmax(row: &[f64]) -> Vec<f64> {
    let total: f64 = row.iter().map(|x| x.exp()).sum();
    row.iter().map(|x| x.exp() / total).collect()
}

#[test]
fn matmul_takes_a_transposed_operand_that_is_batched_or_repeated() {
    let mut random = Seeded(4);
    let (a, b) = (random.floats(2 * 3 * 5), random.floats(2 * 5 * 4));
    for batch_stride in [0, 20] {
        let mut op = f32_op("matmul", &[&[2, 3, 5], &[2, 5, 4]], &[2, 3, 4]);
        op.inputs[1].strides = vec![batch_stride as isize, 1, 5];
        let element = |at: usize| {
            let column = at / 12 * batch_stride + at % 4 * 5;
            (0..5).map(|k| f64::from(a[at / 4 * 5 + k]) * f64::from(b[column + k])).sum()
        };
        assert_close(&run(&op, &[&a, &b]), &(0..24).map(element).collect::<Vec<_>>());
    }
}

#[test]
fn half_types_accumulate_in_f32() {
    let rig = Rig::cpu();
    // The bits of 1 and of 4096, which adding ones in either half type never reaches.
    for (dtype, one, total) in [(DType::F16, 0x3c00u16, 0x6c00u16), (DType::BF16, 0x3f80, 0x4580)] {
        let inputs = vec![dense(dtype, &[2, 4096]), dense(dtype, &[4096, 2])];
        let (op, ones) = (
            OpSpec::new("matmul", inputs, vec![dense(dtype, &[2, 2])]),
            rig.upload(dtype, &[one; 8192]),
        );
        assert_eq!(rig.run::<u16>(&op, &[&ones, &ones]), [total; 4]);
    }
}

#[test]
fn argmax_gives_the_first_nan_or_the_first_greatest() {
    let (rig, low) = (Rig::cpu(), f32::NEG_INFINITY);
    let x = rig.upload(DType::F32, &[1.0, 3.0, 3.0, 9.0, f32::NAN, f32::NAN, low, low, low]);
    let op = OpSpec::new("argmax", vec![dense(DType::F32, &[3, 3])], vec![dense(DType::I32, &[3])]);
    assert_eq!(rig.run::<i32>(&op.with("axis", Attr::Int(1)), &[&x]), [1, 1, 0]);
}

#[test]
fn softmax_and_the_norms_match_their_definitions() {
    let (x, weight, bias) = ([101.0f32, 103.0, 99.5], [1.0f32, 2.0, -1.0], [0.5f32, 0.0, 1.0]);
    let row = x.map(f64::from);
    let along_row = |name| f32_op(name, &[&[1, 3]], &[1, 3]).with("axis", Attr::Int(1));
    assert_close(&run(&along_row("softmax"), &[&x]), &softmax(&row));
    let logs: Vec<_> = softmax(&row).iter().map(|p| p.ln()).collect();
    assert_close(&run(&along_row("log_softmax"), &[&x]), &logs);

    let normed = |mean: f64, at: usize| {
        let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / 3.0;
        (row[at] - mean) / (variance + 0.1).sqrt() * f64::from(weight[at])
    };
    let op = f32_op("rms_norm", &[&[1, 3], &[3]], &[1, 3]).with("eps", Attr::Float(0.1));
    assert_close(&run(&op, &[&x, &weight]), &[0, 1, 2].map(|at| normed(0.0, at)));
    let op = f32_op("layer_norm", &[&[1, 3], &[3], &[3]], &[1, 3]).with("eps", Attr::Float(0.1));
    let expected =
        [0, 1, 2].map(|at| normed(row.iter().sum::<f64>() / 3.0, at) + f64::from(bias[at]));
    assert_close(&run(&op, &[&x, &weight, &bias]), &expected);
}

#[test]
fn conv2d_strides_pads_dilates_and_groups() {
    let mut random = Seeded(5);
    let (x, weight) = (random.floats(2 * 5 * 6), random.floats(2 * 2 * 2));
    let op = f32_op("conv2d", &[&[1, 2, 5, 6], &[2, 1, 2, 2]], &[1, 2, 3, 4])
        .with("stride", Attr::Ints(vec![2, 1]))
        .with("padding", Attr::Ints(vec![1, 0]))
        .with("dilation", Attr::Ints(vec![1, 2]))
        .with("groups", Attr::Int(2));
    let element = |at: usize| {
        let (channel, row, column) = (at / 12, at / 4 % 3, at % 4);
        let term = |tap: usize| {
            let y = (2 * row + tap / 2).checked_sub(1).filter(|&y| y < 5)?;
            Some(
                f64::from(x[channel * 30 + y * 6 + column + tap % 2 * 2])
                    * f64::from(weight[channel * 4 + tap]),
            )
        };
        (0..4).filter_map(term).sum()
    };
    assert_close(&run(&op, &[&x, &weight]), &(0..24).map(element).collect::<Vec<_>>());
}

#[test]
fn attention_shares_groups_and_ignores_the_unused_part_of_a_cache() {
    let mut random = Seeded(6);
    let (q, mut k, mut v) = (random.floats(4 * 3), random.floats(2 * 4), random.floats(2 * 4));
    (k[2], v[3], v[6]) = (f32::NAN, f32::NAN, f32::INFINITY);
    let mut op = f32_op("attention", &[&[4, 3, 1], &[2, 4, 1], &[2, 4, 1]], &[4, 3, 1])
        .with("scale", Attr::Float(2.0))
        .with("causal", Attr::Bool(true))
        .with("kv_len", Attr::Input(3));
    op.inputs.push(dense(DType::I32, &[]));
    // With two keys for three queries, query `i` sees `i` of them.
    let element = |at: usize| {
        let seen = at / 6 * 4..at / 6 * 4 + at % 3;
        let scores: Vec<_> =
            k[seen.clone()].iter().map(|&k| 2.0 * f64::from(k) * f64::from(q[at])).collect();
        softmax(&scores).iter().zip(&v[seen]).map(|(p, &v)| p * f64::from(v)).sum()
    };
    let got = run(&op, &[&q, &k, &v, &[f32::from_bits(2)]]);
    assert_close(&got, &(0..12).map(element).collect::<Vec<_>>());
}

#[test]
fn unknown_ops_and_attributes_are_declined() {
    let rig = Rig::cpu();
    let matmul = f32_op("matmul", &[&[1, 1], &[1, 1]], &[1, 1]);
    for op in [f32_op("gelu", &[&[1]], &[1]), matmul.with("later", Attr::Int(1))] {
        assert!(matches!(rig.0.prepare(&op).err(), Some(DeviceError::Unsupported(_))));
    }
}

#[test]
fn norms_of_constant_rows_are_zero_and_of_huge_rows_are_ones() {
    let norm = |name, row: &[f32]| {
        let (shape, arity): (&[usize], _) = (&[row.len()], if name == "rms_norm" { 2 } else { 3 });
        let op = f32_op(name, &[shape; 3][..arity], shape).with("eps", Attr::Float(1e-5));
        run(&op, &[row, &vec![1.0; row.len()], &vec![0.0; row.len()]][..arity])
    };
    for value in [1234.567, -3e38, 1e-30] {
        assert_eq!(norm("layer_norm", &[value; 768]), [0.0; 768]);
    }
    for (name, size) in [("layer_norm", 1e20), ("rms_norm", 1e20), ("layer_norm", 3e38)] {
        assert_close(&norm(name, &[size, -size]), &[1.0, -1.0]);
    }
}

#[test]
fn attention_takes_in_nan_and_infinity_only_where_a_query_sees_them() {
    const BAD: [f32; 3] = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY];
    // Two heads share one group of keys.
    let ([heads, queries, keys, width], mut random) = ([2, 3, 5, 4], Seeded(9));
    let by_query = [queries * keys, keys, 1];
    let masks = [None, Some([0, 0, 1]), Some([keys, 0, 1]), Some(by_query)];
    let rig = Rig::cpu();
    for (case, strides) in masks.into_iter().flat_map(|strides| [strides; 4]).enumerate() {
        let (causal, additive) = (case & 1 == 1, case & 2 == 2);
        let shapes: [&[usize]; 3] = [&[heads, queries, 1], &[1, keys, 1], &[1, keys, width]];
        let mut op = f32_op("attention", &shapes, &[heads, queries, width])
            .with("scale", Attr::Float(1.0))
            .with("causal", Attr::Bool(causal))
            .with("kv_len", Attr::Input(3));
        op.inputs.push(dense(DType::I32, &[]));
        if let Some(strides) = strides {
            let mut mask =
                dense(if additive { DType::F32 } else { DType::Bool }, &[heads, queries, keys]);
            mask.strides = strides.map(|stride| stride as isize).into();
            op.inputs.push(mask);
            op = op.with("mask", Attr::Input(4));
        }
        for _ in 0..20 {
            let (q, mut k, mut v) =
                (random.floats(heads * queries), random.floats(keys), random.floats(keys * width));
            k[random.below(keys)] = [0.5, 0.5, f32::NAN][random.below(3)];
            for _ in 0..random.below(8) {
                v[random.below(keys * width)] = BAD[random.below(3)];
            }
            let attends: Vec<u8> =
                (0..heads * queries * keys).map(|_| random.below(2) as u8).collect();
            let shifts: Vec<f32> =
                attends.iter().map(|&it| [f32::NEG_INFINITY, 0.0][it as usize]).collect();
            let length = keys - random.below(2);

            let mut expected = Vec::new();
            for (head, query) in
                (0..heads).flat_map(|head| (0..queries).map(move |query| (head, query)))
            {
                let sees = |&key: &usize| {
                    (!causal || key + queries <= query + length)
                        && strides.is_none_or(|by| attends[head * by[0] + query * by[1] + key] == 1)
                };
                let seen: Vec<_> = (0..length).filter(sees).collect();
                let scores: Vec<_> =
                    seen.iter().map(|&key| f64::from(q[head * queries + query] * k[key])).collect();
                expected.extend((0..width).map(|column| {
                    let terms = seen.iter().zip(softmax(&scores));
                    terms
                        .map(|(key, weight)| weight * f64::from(v[key * width + column]))
                        .sum::<f64>()
                }));
            }
            let [q, k, v] = [&q, &k, &v].map(|data| rig.upload(DType::F32, data));
            let length = rig.upload(DType::I32, &[length as i32]);
            let mask = if additive {
                rig.upload(DType::F32, &shifts)
            } else {
                rig.upload(DType::Bool, &attends)
            };
            let got: Vec<f32> = rig.run(&op, &[&q, &k, &v, &length, &mask][..op.inputs.len()]);
            for (got, expected) in got.into_iter().map(f64::from).zip(expected) {
                let agrees = got == expected
                    || (got - expected).abs() < 1e-6
                    || (got.is_nan() && expected.is_nan());
                assert!(agrees, "case {case}: {got}, not {expected}");
            }
        }
    }
}

#[test]
fn long_sums_of_equal_terms_stay_accurate() {
    let check = |op: &OpSpec, k: usize, allowed: f64| {
        let got = run(op, &[&vec![0.1; op.inputs[0].len()], &vec![1.0; op.inputs[1].len()]]);
        let exact = k as f64 * f64::from(0.1f32);
        let error = got.iter().map(|&sum| (f64::from(sum) - exact).abs()).fold(0.0, f64::max);
        let units = error / exact / f64::from(f32::EPSILON);
        assert!(got.iter().all(|sum| sum.is_finite()) && units <= allowed, "{units} units: {op:?}");
    };
    // The last is what a convolution with a long window becomes.
    for [m, k, n] in [[64, 4096, 64], [300, 16384, 1], [64, 515, 64], [4, 16384, 1]] {
        check(&f32_op("matmul", &[&[m, k], &[k, n]], &[m, n]), k, 16.0);
    }
    let conv = |k| f32_op("conv2d", &[&[1, k, 1, 1], &[4, k, 1, 1]], &[1, 4, 1, 1]);
    check(&conv(512), 512, 16.0 + 512.0 / 4.0);
    for k in [513, 16384] {
        assert!(matches!(Rig::cpu().0.prepare(&conv(k)).err(), Some(DeviceError::Unsupported(_))));
    }
}
