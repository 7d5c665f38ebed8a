//! The pool, transfers, and memory that is shared with other libraries.

use std::sync::mpsc::channel;
use std::time::Duration;

use registry_core::{DType, DeviceError};

use super::rig::{Rig, buffers, first_device, names};

const WAIT_FOR_EVERY_STREAM: [&str; 2] = ["cuMemAlloc_v2 1", "cuMemFree_v2"];
const MIB: usize = 1 << 20;

/// Bytes with no period that a chunk's length could share.
fn noise(len: usize, seed: u64) -> Vec<u8> {
    let (mut state, mut bytes) = (seed, Vec::with_capacity(len + 8));
    while bytes.len() < len {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        bytes.extend_from_slice(&state.to_be_bytes());
    }
    bytes.truncate(len);
    bytes
}

#[test]
fn transfers_of_every_size_arrive_whole_and_touch_nothing_else() {
    let rig = Rig::new("");
    let device = rig.open();
    for len in [0, 1, 4096, MIB / 4, MIB / 4 + 1, 3 * MIB + 5, 21 * MIB + 7] {
        let buffer = device.alloc(DType::U8, len + 6).unwrap();
        let (mut expected, mut data) = (noise(len + 6, 1), noise(len, 2));
        buffer.write(0, &expected).unwrap();
        buffer.write(3, &data).unwrap();
        expected[3..3 + len].copy_from_slice(&data);
        // The stand-in copies late, so this shows a write that still depends on its source.
        data.fill(0);
        let mut read = vec![0; len + 5];
        buffer.read(1, &mut read).unwrap();
        assert!(read == expected[1..], "{len} bytes");
    }
}

#[test]
fn small_writes_keep_their_bytes_when_the_ring_wraps() {
    let rig = Rig::new("");
    let device = rig.open();
    let (data, buffer) = (noise(4 * MIB, 3), device.alloc(DType::U8, 4 * MIB).unwrap());
    for (at, part) in data.chunks(50_001).enumerate() {
        buffer.write(at * 50_001, part).unwrap();
    }
    let mut read = vec![0; data.len()];
    buffer.read(0, &mut read).unwrap();
    assert!(read == data);
}

#[test]
fn a_small_round_trip_is_two_copies_and_one_wait() {
    let rig = Rig::new("");
    let device = rig.open();
    let [buffer] = buffers(&device);
    let round_trip = || {
        buffer.write(0, &[1; 16]).unwrap();
        buffer.read(0, &mut [0; 16]).unwrap();
    };
    round_trip();
    let expected = ["cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2", "cuStreamSynchronize"];
    assert_eq!(names(&rig.calls_of(round_trip)), expected);
}

#[test]
fn pinned_memory_is_copied_directly() {
    let rig = Rig::new("");
    let device = rig.open();
    let (mut pinned, data) = (device.alloc_host(MIB + 8).unwrap(), noise(MIB, 4));
    let buffer = device.alloc(DType::U8, MIB).unwrap();
    assert!(pinned.as_ref().iter().all(|&byte| byte == 0));
    let part = &mut pinned.as_mut()[8..];
    part.copy_from_slice(&data);
    let calls = rig.calls_of(|| {
        buffer.write(0, part).unwrap();
        part.fill(0);
        buffer.read(0, part).unwrap();
    });
    assert!(*part == data[..]);
    let copy = |call| format!("{call} {MIB} {:p}", part.as_ptr());
    let wait = || "cuStreamSynchronize".to_owned();
    assert_eq!(calls, [copy("cuMemcpyHtoDAsync_v2"), wait(), copy("cuMemcpyDtoHAsync_v2"), wait()]);
}

#[test]
fn the_hosts_own_memory_is_copied_directly_while_it_is_pinned() {
    let rig = Rig::new("");
    let device = rig.open();
    let (mut data, buffer) = (noise(MIB + 4096, 5), device.alloc(DType::U8, MIB).unwrap());
    let skipped = data.as_ptr().align_offset(4096);
    let pages = &mut data[skipped..][..MIB];
    let direct = format!("cuMemcpyHtoDAsync_v2 {MIB} {:p}", pages.as_ptr());

    // SAFETY: these are whole pages, which outlive `pinned`.
    let pinned = unsafe { device.pin(pages.as_mut_ptr(), MIB) }.unwrap();
    assert!(rig.calls_of(|| buffer.write(0, pages).unwrap()).contains(&direct));
    let unregister = format!("cuMemHostUnregister {:p}", pages.as_ptr());
    assert!(rig.calls_of(|| drop(pinned)).contains(&unregister));
    assert!(!rig.calls_of(|| buffer.write(0, pages).unwrap()).contains(&direct));
}

#[test]
fn transfers_work_when_no_more_memory_can_be_pinned() {
    let rig = Rig::new("");
    let device = rig.open();
    rig.driver.script("cuMemHostAlloc 2");
    for len in [100, MIB] {
        let (buffer, mut read) = (device.alloc(DType::U8, len).unwrap(), vec![0; len]);
        buffer.write(0, &noise(len, 5)).unwrap();
        buffer.read(0, &mut read).unwrap();
        assert!(read == noise(len, 5));
    }
    let refused = DeviceError::OutOfMemory { requested: 64, free: None };
    assert_eq!(device.alloc_host(64).err(), Some(refused));
}

#[test]
fn threads_share_a_device() {
    let rig = Rig::new("threads 1");
    let device = &rig.open();
    std::thread::scope(|scope| {
        for seed in 0..8 {
            scope.spawn(move || {
                for len in [1000, 200_000, MIB, 7] {
                    let (buffer, mut read) = (device.alloc(DType::U8, len).unwrap(), vec![0; len]);
                    buffer.write(0, &noise(len, seed)).unwrap();
                    buffer.read(0, &mut read).unwrap();
                    assert!(read == noise(len, seed));
                }
            });
        }
    });
    assert_eq!(device.sample().unwrap().pool_used, Some(0));
}

#[test]
fn a_freed_buffer_is_reused_with_no_call_and_trim_frees_it() {
    let rig = Rig::new("");
    let device = rig.open();
    device.alloc(DType::U8, MIB).unwrap().write(0, b"queued").unwrap();
    assert_eq!(rig.calls_of(|| drop(device.alloc(DType::U8, MIB).unwrap())), [""; 0]);
    let pool = |metrics: registry_core::ext::Metrics| (metrics.pool_cached, metrics.pool_peak);
    assert_eq!(pool(device.sample().unwrap()), (Some(MIB as u64), Some(MIB as u64)));
    let calls = rig.calls_of(|| device.trim().unwrap());
    assert_eq!(calls, ["cuStreamSynchronize", "cuMemFree_v2"]);
    assert_eq!(pool(device.sample().unwrap()), (Some(0), Some(MIB as u64)));
    drop(device);
    assert_eq!(rig.count("cuMemAlloc_v2"), rig.count("cuMemFree_v2"));
    assert_eq!(rig.count("cuMemHostAlloc"), rig.count("cuMemFreeHost"));
}

#[test]
fn out_of_memory_gives_both_sizes_and_the_device_works_on() {
    // The fault flag takes the odd 256 bytes.
    let rig = Rig::new(&format!("capacity {}", 8 * MIB + 256));
    let device = rig.open();
    let held = device.alloc(DType::U8, 6 * MIB).unwrap();
    let refused = |requested| DeviceError::OutOfMemory { requested, free: Some(2 * MIB as u64) };
    assert_eq!(device.alloc(DType::F32, MIB).err(), Some(refused(4 * MIB as u64)));
    assert_eq!(device.alloc(DType::F64, 1 << 50).err(), Some(refused(1 << 53)));
    let overflowing = device.alloc(DType::F64, usize::MAX);
    assert!(matches!(overflowing, Err(DeviceError::OutOfMemory { requested: u64::MAX, .. })));
    drop(held);
    let (buffer, mut read) = (device.alloc(DType::F32, MIB).unwrap(), [0; 4]);
    buffer.write(0, b"fine").unwrap();
    buffer.read(0, &mut read).unwrap();
    assert_eq!(&read, b"fine");
}

#[test]
fn the_memory_limit_holds() {
    let rig = Rig::new("");
    let mut request = first_device();
    request.memory_limit = Some(4096);
    let device = rig.factory.open(&request).unwrap();
    let shared = device.alloc(DType::U8, 3072).unwrap();
    let refused = DeviceError::OutOfMemory { requested: 2048, free: Some(1024) };
    assert_eq!(device.alloc(DType::U8, 2048).err(), Some(refused));
    shared.address().unwrap();
    drop(shared);
    device.alloc(DType::U8, 4096).unwrap();
}

#[test]
fn a_shared_buffer_is_not_reused_until_the_whole_device_has_been_idle() {
    let rig = Rig::new("");
    let device = rig.open();
    let address = buffers::<1>(&device)[0].address().unwrap();
    assert_ne!(buffers::<1>(&device)[0].address().unwrap(), address);
    assert_eq!(rig.calls_of(|| device.trim().unwrap())[..2], WAIT_FOR_EVERY_STREAM);
    for _ in 0..1000 {
        buffers::<1>(&device)[0].address().unwrap();
    }
    assert!(rig.count("cuMemAlloc_v2") < 300, "what is held back is bounded");
}

#[test]
fn an_import_is_released_after_the_work_that_reads_it() {
    let rig = Rig::new("");
    let device = rig.open();
    let [owner] = buffers(&device);
    let (release, released) = channel();
    // SAFETY: `owner` holds four floats until the test ends.
    let imported = unsafe {
        device.import(owner.address().unwrap(), DType::F32, 4, move || release.send(()).unwrap())
    };
    rig.driver.script("busy 1");
    owner.write(0, &[7; 16]).unwrap();
    drop(imported.unwrap());
    let early = released.recv_timeout(Duration::from_millis(50));
    rig.driver.script("busy 0");
    assert!(early.is_err());
    released.recv().unwrap();
}

#[test]
fn an_import_that_was_passed_on_is_released_after_every_stream() {
    let rig = Rig::new("");
    let device = rig.open();
    let [owner] = buffers(&device);
    for (passed_on, waits) in [(false, 0), (true, 1)] {
        let (release, released) = channel();
        let release = move || release.send(()).unwrap();
        // SAFETY: `owner` holds four floats until the test ends.
        let imported = unsafe { device.import(owner.address().unwrap(), DType::F32, 4, release) };
        let imported = imported.unwrap();
        if passed_on {
            imported.address().unwrap();
        }
        drop(imported);
        released.recv().unwrap();
        assert_eq!(
            rig.driver.calls().windows(2).filter(|it| *it == WAIT_FOR_EVERY_STREAM).count(),
            waits
        );
    }
}

#[test]
fn another_stream_can_be_made_to_wait() {
    let rig = Rig::new("");
    let device = rig.open();
    buffers::<1>(&device)[0].write(0, &[7; 16]).unwrap();
    // SAFETY: 1 names the legacy default stream.
    let calls = rig.calls_of(|| unsafe { device.precede(1).unwrap() });
    assert!(calls.contains(&"cuStreamWaitEvent stream=1 behind=0".into()), "{calls:?}");
    assert!(!names(&calls).contains(&"cuStreamSynchronize"));
}
