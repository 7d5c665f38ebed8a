//! Allocation, its limits and the pool.

use registry_core::ext::{DeviceMetrics, Pooled};
use registry_core::{DType, Device, DeviceError};

use crate::harness::open;

#[test]
fn an_absurd_allocation_is_refused_and_the_device_works_on() {
    let device = open(1, None);
    for len in [1 << 44, usize::MAX / 8, usize::MAX] {
        assert!(matches!(device.alloc(DType::F64, len), Err(DeviceError::OutOfMemory { .. })));
    }
    let buffer = device.alloc(DType::U8, 3 << 20).unwrap();
    let data: Vec<u8> = (0..251).cycle().take((3 << 20) - 1).collect();
    let mut back = vec![0; data.len()];
    device.write(&buffer, 1, &data).unwrap();
    device.read(&buffer, 1, &mut back).unwrap();
    assert!(back == data);
    assert!(matches!(device.write(&buffer, 2, &data), Err(DeviceError::Invalid(_))));
}

#[test]
fn every_byte_of_the_limit_can_be_used_and_no_more() {
    let device = open(1, Some(1000));
    let first = device.alloc(DType::U8, 700).unwrap();
    let refusal = DeviceError::OutOfMemory { requested: 301, free: Some(300) };
    assert_eq!(device.alloc(DType::U8, 301).err(), Some(refusal));
    drop((first, device.alloc(DType::U8, 300).unwrap()));
    let _whole = device.alloc(DType::U8, 1000).unwrap();
    device.alloc(DType::U8, 0).unwrap();
    let metrics = device.sample().unwrap();
    assert_eq!((metrics.pool_used, metrics.pool_cached), (Some(1000), Some(0)));
}

#[test]
fn freed_buffers_are_reused_until_trimmed() {
    let device = open(1, None);
    for len in 1000..1024 {
        device.alloc(DType::F32, len).unwrap();
    }
    let metrics = device.sample().unwrap();
    assert_eq!(
        [metrics.pool_used, metrics.pool_cached, metrics.pool_peak],
        [0, 4096, 4096].map(Some)
    );
    device.trim().unwrap();
    assert_eq!(device.sample().unwrap().pool_cached, Some(0));
}
