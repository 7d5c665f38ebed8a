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
