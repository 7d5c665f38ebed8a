//! Running out of memory, the memory limit and `trim`, in process and isolated.

use registry_host::{DType, Device, DeviceError, OpenOptions, Registry, Result, Tensor};

use crate::work::{Random, step};

const MIB: usize = 1 << 20;

pub fn run(registry: &Registry, selector: &str) {
    for isolate in [false, true] {
        println!("{selector}, isolated: {isolate}");
        let options = OpenOptions::new().isolate(isolate);
        let device = registry.open_with(selector, &options).unwrap();
        assert_eq!(device.worker_pid().is_some(), isolate);
        more_than_the_machine_has(&device);
        trim_gives_memory_back(&device);
        let limit = 16 * MIB as u64;
        the_limit_holds(
            &registry.open_with(selector, &options.memory_limit(limit)).unwrap(),
            limit,
        );
    }
}

fn mebibyte(device: &Device, byte: u8) -> Result<Tensor> {
    device.upload(&vec![byte; MIB], [MIB])
}

#[track_caller]
fn requested<T: std::fmt::Debug>(result: Result<T>) -> u64 {
    match result.as_ref().map_err(|error| error.device_error()) {
        Err(Some(&DeviceError::OutOfMemory { requested, .. })) => requested,
        _ => panic!("not out of memory: {result:?}"),
    }
}

fn more_than_the_machine_has(device: &Device) {
    let kept = device.scalar(3i32).unwrap();
    for _ in 0..2 {
        // More than an address space, so that no system can promise it.
        let huge = device.full(DType::F32, [1 << 24, 1 << 24], 1.0);
        assert!(requested(huge.and_then(|_huge| device.wait())) >= 1 << 50);
        assert_eq!(kept.add(&kept).unwrap().item::<i32>().unwrap(), 6);
        step(device, &mut Random(1)).unwrap();
    }
}

/// The bytes in use and those kept for reuse, once the device is idle.
fn pool(device: &Device) -> (u64, u64) {
    device.wait().unwrap();
    let metrics = device.metrics().unwrap();
    (metrics.pool_used.unwrap(), metrics.pool_cached.unwrap_or(0))
}

fn trim_gives_memory_back(device: &Device) {
    let kept = mebibyte(device, 9).unwrap();
    device.trim().unwrap();
    let before = pool(device);
    let tensors: Vec<_> = (0..24).map(|byte| mebibyte(device, byte).unwrap()).collect();
    assert!(pool(device).0 >= before.0 + 24 * MIB as u64);
    drop(tensors);
    assert_eq!(pool(device).0, before.0);
    device.trim().unwrap();
    assert_eq!(pool(device), (before.0, 0));
    assert!(kept.to_vec::<u8>().unwrap() == vec![9; MIB]);
}

fn the_limit_holds(device: &Device, limit: u64) {
    for _ in 0..2 {
        let tensors: Vec<_> = (0..16).map(|byte| mebibyte(device, byte).unwrap()).collect();
        assert_eq!(requested(mebibyte(device, 0)), MIB as u64);
        assert_eq!(requested(tensors[1].add(&tensors[2])), MIB as u64);
        assert!(tensors[15].to_vec::<u8>().unwrap() == vec![15; MIB]);
        drop(tensors);
        // This fits only if what was dropped makes way.
        let large = device.full(DType::I32, [3 * MIB], 2.0).unwrap();
        assert_eq!(large.sum().unwrap().item::<i32>().unwrap(), 6 * MIB as i32);
        let (used, cached) = pool(device);
        assert!(used + cached <= limit, "{used} and {cached} bytes pass the limit");
    }
    assert!(device.metrics().unwrap().pool_peak.unwrap() <= limit);
}
