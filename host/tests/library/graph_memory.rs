//! What a graph holds on to, by the device's own count of its live buffers.

use registry_host::{Attrs, DType, Device, Graph, Result};

use crate::graphs::cpu;

fn used(device: &Device) -> u64 {
    device.metrics().unwrap().pool_used.unwrap()
}

#[test]
fn signatures_share_the_scratch_of_the_largest_until_it_is_trimmed() -> Result<()> {
    let device = cpu();
    let graph = Graph::new(|x| {
        let scores = x[0].matmul(&x[0].transpose(&[1, 0])?)?.softmax(-1)?;
        Ok(vec![scores.matmul(&x[0])?.matmul(&x[0].transpose(&[1, 0])?)?.max()?])
    });
    let mut largest = 0;
    for rows in (1..=40).map(|step| 8 * (step * 17 % 41)) {
        let x = device.full(DType::F32, [rows, 32], 0.5)?;
        assert!((graph.run(&[&x])?[0].item::<f32>()? - 8.0).abs() < 1e-4);
        largest = largest.max(graph.explain(&[&x], &[])?.scratch_bytes as u64);
        drop(x);
        assert!(used(&device) <= largest * 13 / 10 + 1024, "{} for {largest}", used(&device));
    }
    assert!(used(&device) > largest / 2);
    device.trim()?;
    assert_eq!((used(&device), graph.compiled_signatures()), (0, 16));
    assert_eq!(graph.run(&[&device.full(DType::F32, [4, 32], 0.5)?])?[0].item::<f32>()?, 8.0);
    Ok(())
}

#[test]
fn packed_weights_stay_packed_and_folded_ones_are_kept_once() -> Result<()> {
    let device = cpu();
    // Code 15 is 1.0.
    let (codes, scales) =
        (device.full(DType::U8, [1 << 15], 255.0)?, device.full(DType::F32, [1 << 10], 2.0)?);
    let plain = device.full(DType::F32, [256, 256], 1.0)?;
    let graph = Graph::new(move |x| {
        let unpack =
            || codes.apply("nf4_dequant", &[&scales], &Attrs::new().with("shape", [256, 256]));
        Ok(vec![x[0].matmul(&unpack()?)?.matmul(&plain.neg()?)?.min()?])
    });
    let before = used(&device);
    for rows in 1..=8 {
        let x = device.full(DType::F32, [rows, 256], 1.0)?;
        assert_eq!(graph.run(&[&x])?[0].item::<f32>()?, -2.0 * 256.0 * 256.0);
    }
    device.trim()?;
    assert_eq!(used(&device) - before, 4 * 256 * 256);
    Ok(())
}
