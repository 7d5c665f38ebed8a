//! What holds of the tuned kernels' plans, checked without a device.

use std::collections::HashSet;

use registry_core::{Attr, DType, OpSpec, OperandSpec};
use registry_shaders::{LaunchList, Target, plan};

const TARGET: Target = Target::cuda(90, 132);

fn dense(shape: &[usize]) -> OperandSpec {
    OperandSpec::contiguous(DType::F32, shape)
}

fn matmul(m: usize, n: usize, k: usize) -> OpSpec {
    OpSpec::new("matmul", vec![dense(&[m, k]), dense(&[k, n])], vec![dense(&[m, n])])
}

fn softmax(length: usize) -> OpSpec {
    let x = dense(&[3, length]);
    OpSpec::new("softmax", vec![x.clone()], vec![x]).with("axis", Attr::Int(1))
}

fn argmax(length: usize) -> OpSpec {
    let index = OperandSpec::contiguous(DType::I32, &[]);
    OpSpec::new("argmax", vec![dense(&[length])], vec![index]).with("axis", Attr::Int(0))
}

fn attention(m: usize, n: usize) -> OpSpec {
    let (q, cache) = (dense(&[12, m, 64]), dense(&[12, n, 64]));
    OpSpec::new("attention", vec![q.clone(), cache.clone(), cache], vec![q])
        .with("scale", Attr::Float(0.125))
}

fn planned(op: &OpSpec) -> LaunchList {
    plan(op, &TARGET).unwrap()
}

#[test]
fn many_lengths_share_a_few_sources() {
    let families: [fn(usize) -> OpSpec; 5] =
        [softmax, argmax, |n| attention(1, n), |n| matmul(1, 768, n), |n| matmul(n + 8, 768, 768)];
    for family in families {
        let plans = (1..=100).map(|i| planned(&family(i + i * i * i)));
        let sources: HashSet<_> = plans.flat_map(|plan| plan.launches).map(|l| l.source).collect();
        assert!(sources.len() <= 8, "{} for {:?}", sources.len(), family(9));
    }
}

#[test]
fn each_op_of_a_decoding_step_is_one_launch() {
    let mut logits = matmul(1, 50_257, 768);
    logits.inputs[1].strides = vec![1, 768];
    for op in
        [matmul(1, 2304, 768), matmul(1, 768, 3072), logits, attention(1, 1024), argmax(50_257)]
    {
        assert_eq!(planned(&op).launches.len(), 1, "{op:?}");
    }
}

#[test]
fn attention_stores_no_scores() {
    assert!(planned(&attention(60_000, 60_000)).scratch.is_empty());
    // Longer sequences are split, and each part has an output of its own.
    let scratch: u64 = planned(&attention(100_000, 100_000)).scratch.iter().sum();
    assert!(scratch < 3 * 4 * 12 * 100_000 * 64, "{scratch}");
    let scratch: u64 = planned(&attention(1, 4_000_000)).scratch.iter().sum();
    assert!(scratch < 1 << 20, "{scratch}");
}

#[test]
fn a_slow_device_gets_launches_of_bounded_work() {
    let slow = Target { max_binding_bytes: 1 << 31, workgroup_bytes: 32 << 10, ..Target::BASELINE };
    let multiply_adds = [(matmul(4096, 4096, 4096), 1 << 36), (attention(8192, 8192), 12 << 33)];
    for (op, least) in multiply_adds {
        let launches = plan(&op, &slow).unwrap().launches;
        assert!(launches.iter().all(|launch| launch.work <= slow.max_work), "{op:?}");
        let total: u64 = launches.iter().map(|launch| launch.work).sum();
        assert!((least..2 * least).contains(&total), "{total} for {op:?}");
        assert_eq!(planned(&op).launches.len(), 1);
    }
}

#[test]
fn matrices_past_the_binding_limit_are_cut_to_fit() {
    for op in [matmul(40_000, 40_000, 40_000), matmul(1, 70_001, 70_003), matmul(1, 1, 1 << 33)] {
        let bindings = planned(&op).launches.into_iter().flat_map(|launch| launch.bindings);
        let largest = bindings.map(|binding| binding.size).max().unwrap();
        assert!(largest <= TARGET.max_binding_bytes, "{op:?}");
    }
}
