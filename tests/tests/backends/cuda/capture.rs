//! Another library's CUDA graph capture, and waits that fail without ending the device.
//!
//! The stand-in logs each call that would invalidate the capture, and the rig fails the test for it.

use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use registry_core::loader::{Buffer, DeviceHandle};
use registry_core::{DType, DeviceError};

use super::rig::{Rig, buffers, gather_op, names, ptx_op, run};

/// An import of `owner`'s memory, and where its release is heard.
fn import(device: &DeviceHandle, owner: &Buffer) -> (Result<Buffer, DeviceError>, Receiver<()>) {
    let (release, released) = channel();
    let release = move || release.send(()).unwrap();
    // SAFETY: each test keeps `owner`, which holds four floats, until the release.
    (unsafe { device.import(owner.address().unwrap(), DType::F32, 4, release) }, released)
}

#[test]
fn nothing_that_a_device_does_invalidates_a_capture() {
    let rig = Rig::new("capture 77");
    let device = rig.open();
    let [x, y] = buffers(&device);
    let large = device.alloc(DType::U8, 16 << 20).unwrap();
    let mut bytes = vec![7; 16 << 20];
    large.write(0, &bytes).unwrap();
    large.read(0, &mut bytes).unwrap();
    let kernel = device.prepare(&gather_op()).unwrap().kernel;
    run(&device, &kernel, &[&x, &x], &y, &[]).unwrap();
    assert_eq!(device.wait(Some(Duration::from_secs(30))), Ok(true));

    for is_passed_on in [false, true] {
        let (imported, released) = import(&device, &x);
        let imported = imported.unwrap();
        if is_passed_on {
            imported.address().unwrap();
        }
        drop(imported);
        released.recv().unwrap();
    }
    for _ in 0..300 {
        buffers::<1>(&device)[0].address().unwrap();
    }
    drop((x, y, large, kernel));
    device.trim().unwrap();
    assert_eq!(device.sample().unwrap().pool_cached, Some(0));
    drop(device);
}

#[test]
fn an_export_to_a_stream_that_is_being_captured_waits_on_the_host() {
    let rig = Rig::new("capture 77");
    let device = rig.open();
    buffers::<1>(&device)[0].write(0, &[7; 16]).unwrap();
    // SAFETY: the stand-in only compares the handle.
    let calls = rig.calls_of(|| unsafe { device.precede(77).unwrap() });
    assert!(names(&calls).contains(&"cuEventSynchronize"), "{calls:?}");
}

#[test]
fn a_stream_that_was_drawn_into_a_capture_refuses_work_until_it_ends() {
    let rig = Rig::new("");
    let device = rig.open();
    let [x, y] = buffers(&device);
    let kernel = device.prepare(&ptx_op()).unwrap().kernel;
    let (earlier, released) = import(&device, &x);

    rig.driver.script("capture -1");
    let (refused, _heard) = import(&device, &x);
    for outcome in [refused.map(drop), run(&device, &kernel, &[&x], &y, &[0, 0])] {
        assert!(outcome.unwrap_err().to_string().contains("CUDA graph capture"));
    }
    drop(earlier);
    assert!(released.recv_timeout(Duration::from_millis(100)).is_err());

    rig.driver.script("capture 0");
    released.recv().unwrap();
    run(&device, &kernel, &[&x], &y, &[0, 0]).unwrap();
}

#[test]
fn after_a_failed_wait_nothing_is_freed_released_or_reused() {
    let rig = Rig::new("");
    let device = rig.open();
    let [owner, private, shared] = buffers(&device);
    let (imported, released) = import(&device, &owner);
    private.write(0, &[7; 16]).unwrap();
    drop(private);

    rig.driver.script("cuStreamSynchronize 900 cuEventSynchronize 900");
    assert!(matches!(device.wait(None), Err(DeviceError::Driver(_))));
    drop(imported);
    assert!(!names(&rig.calls_of(|| device.trim().unwrap())).contains(&"cuMemFree_v2"));
    assert!(released.recv_timeout(Duration::from_millis(100)).is_err());

    let address = shared.address().unwrap();
    drop(shared);
    rig.driver.script("cuMemFree_v2 900");
    assert!(matches!(device.trim(), Err(DeviceError::Driver(_))));
    let [next] = buffers(&device);
    assert_ne!(next.address().unwrap(), address);

    rig.driver.script("cuMemFree_v2 0 cuStreamSynchronize 0 cuEventSynchronize 0");
    released.recv().unwrap();
    assert_eq!(device.wait(None), Ok(true));
    let calls = rig.calls_of(|| device.trim().unwrap());
    // Two free the bytes that this wait and the failed one were made with, and two the buffers.
    assert_eq!(names(&calls).iter().filter(|&&name| name == "cuMemFree_v2").count(), 4);
}
