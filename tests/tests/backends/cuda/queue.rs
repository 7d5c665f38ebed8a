//! Waiting, faults, and losing the device.

use std::sync::mpsc::channel;
use std::time::Duration;

use registry_core::{DType, DeviceError, Faults};

use super::rig::{Rig, buffers, gather_op, names, ptx_op, run};

const BRIEFLY: Duration = Duration::from_millis(20);
const OUT_OF_RANGE: DeviceError = DeviceError::Fault(Faults::INDEX_OUT_OF_RANGE);

#[test]
fn wait_times_out_and_notify_waits() {
    let rig = Rig::new("");
    let device = rig.open();
    let [buffer] = buffers(&device);
    rig.driver.script("busy 1");
    buffer.write(0, &[1; 16]).unwrap();
    let (done, finished) = channel();
    device.notify(move || done.send(()).unwrap());
    let waits = [device.wait(Some(Duration::ZERO)), device.wait(Some(BRIEFLY))];
    let early = finished.try_recv();
    rig.driver.script("busy 0");
    assert_eq!(waits, [Ok(false), Ok(false)]);
    assert!(early.is_err());
    finished.recv().unwrap();
    assert_eq!(device.wait(Some(Duration::MAX)), Ok(true));
}

#[test]
fn the_fault_flag_is_read_only_after_a_kernel_that_binds_it() {
    let rig = Rig::new("");
    let device = rig.open();
    let ([x, y], indices) = (buffers(&device), device.alloc(DType::I32, 4).unwrap());
    let wait = || rig.calls_of(|| assert_eq!(device.wait(None), Ok(true)));
    run(&device, &device.prepare(&ptx_op()).unwrap().kernel, &[&x], &y, &[0, 0]).unwrap();
    assert_eq!(wait(), ["cuStreamSynchronize"]);
    run(&device, &device.prepare(&gather_op()).unwrap().kernel, &[&x, &indices], &y, &[]).unwrap();
    assert_eq!(names(&wait()), ["cuMemcpyDtoHAsync_v2", "cuStreamSynchronize"]);
    assert_eq!(wait(), ["cuStreamSynchronize"]);
}

#[test]
fn a_fault_is_raised_once_even_after_a_wait_timed_out() {
    let rig = Rig::new("");
    let device = rig.open();
    let ([x, y], indices) = (buffers(&device), device.alloc(DType::I32, 4).unwrap());
    let gather = device.prepare(&gather_op()).unwrap().kernel;
    rig.driver.script("raise 1 busy 1");
    run(&device, &gather, &[&x, &indices], &y, &[]).unwrap();
    let timed_out = device.wait(Some(Duration::ZERO));
    rig.driver.script("raise 0 busy 0");
    assert_eq!(timed_out, Ok(false));
    assert_eq!(y.read(0, &mut [0; 16]), Err(OUT_OF_RANGE));
    run(&device, &gather, &[&x, &indices], &y, &[]).unwrap();
    assert_eq!(y.read(0, &mut [0; 16]), Ok(()));
}

#[test]
fn a_sticky_error_loses_the_device_for_every_later_call() {
    let rig = Rig::new("");
    let device = rig.open();
    let [x, y] = buffers(&device);
    let kernel = device.prepare(&ptx_op()).unwrap().kernel;
    run(&device, &kernel, &[&x], &y, &[0, 0]).unwrap();
    rig.driver.script("cuStreamSynchronize 700");
    let lost = device.wait(None).unwrap_err();
    assert!(matches!(&lost, DeviceError::Lost(why) if why.contains("ILLEGAL_ADDRESS")), "{lost}");

    let calls = rig.calls_of(|| {
        let errors = [
            device.alloc(DType::F32, 4).err(),
            x.write(0, &[0; 16]).err(),
            x.read(0, &mut [0; 16]).err(),
            device.prepare(&ptx_op()).err(),
            run(&device, &kernel, &[&x], &y, &[0, 0]).err(),
            device.wait(Some(BRIEFLY)).err(),
            device.sample().err(),
        ];
        errors.iter().for_each(|error| assert_eq!(error.as_ref(), Some(&lost)));
        let (done, finished) = channel();
        device.notify(move || done.send(()).unwrap());
        finished.recv().unwrap();
    });
    assert_eq!(calls, [""; 0]);
}

#[test]
fn a_refused_launch_leaves_the_device_usable() {
    let rig = Rig::new("cuLaunchKernel 701");
    let device = rig.open();
    let [x, y] = buffers(&device);
    let kernel = device.prepare(&ptx_op()).unwrap().kernel;
    let error = run(&device, &kernel, &[&x], &y, &[0, 0]).unwrap_err();
    assert_eq!(error, DeviceError::Driver("cuLaunchKernel failed with error 701".into()));
    rig.driver.script("cuLaunchKernel 0");
    run(&device, &kernel, &[&x], &y, &[0, 0]).unwrap();
    assert_eq!(device.wait(None), Ok(true));
}

#[test]
fn a_device_lost_in_a_large_transfer_is_an_error() {
    let rig = Rig::new("");
    let device = rig.open();
    let (buffer, mut data) = (device.alloc(DType::U8, 16 << 20).unwrap(), vec![0; 16 << 20]);
    rig.driver.script("cuEventSynchronize 719 cuStreamSynchronize 719");
    assert!(matches!(buffer.read(0, &mut data), Err(DeviceError::Lost(_))));
}
