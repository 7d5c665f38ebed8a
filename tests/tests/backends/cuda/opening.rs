//! Finding a card again, the context, and watching without one.

use std::ffi::c_void;

use registry_core::{Cause, DType, DeviceError, Driver, Identity};

use super::rig::{Rig, first_device};

fn identity(uid: &str) -> Identity {
    let mut identity = first_device().identity;
    identity.uid = Some(format!("00000000-0000-0000-0000-00000000{uid}"));
    identity
}

#[test]
fn a_card_is_opened_by_its_identity_not_its_old_index() {
    let rig = Rig::new("gpus 3");
    let mut request = first_device();
    request.identity = identity("0003");
    assert_eq!(rig.factory.open(&request).unwrap().queue().unwrap().ordinal, 2);
    assert!(rig.driver.calls().contains(&"cuDevicePrimaryCtxRetain card=2".into()));
    assert!(rig.driver.calls().contains(&"cuStreamCreate flags=1".into()));

    request.identity.uid = None;
    request.identity.pci = Some("0000:02:00.0".into());
    assert_eq!(rig.factory.open(&request).unwrap().queue().unwrap().ordinal, 1);

    request.identity = identity("0009");
    assert_eq!(rig.factory.open(&request).err().unwrap().kind(), "no-device");
}

#[test]
fn each_failure_to_open_has_its_reason() {
    for (script, kind) in [
        ("cuInit 803", "driver-mismatch"),
        ("cuDevicePrimaryCtxRetain 46", "device-busy"),
        ("cuDevicePrimaryCtxRetain 2", "device-busy"),
        ("cuDevicePrimaryCtxRetain 700", "probe-failed"),
        ("cuModuleLoadDataEx 221", "driver-not-found"),
        ("cuMemHostAlloc 2", "probe-failed"),
    ] {
        let rig = Rig::new(script);
        let reason = rig.factory.open(&first_device()).err().unwrap();
        assert_eq!(reason.kind(), kind, "{script}");
        assert!(reason.remedy.is_some(), "{script}");
    }
}

#[test]
fn a_driver_that_rejects_our_ptx_is_too_old() {
    let rig = Rig::new("cuModuleLoadDataEx 222 version 11020");
    let reason = rig.factory.open(&first_device()).err().unwrap();
    let Cause::DriverTooOld { found, log, .. } = *reason.cause else { panic!("{reason}") };
    assert_eq!(found.as_deref(), Some("11.2"));
    assert!(log.unwrap().contains("scripted refusal"));
}

#[test]
fn the_threads_own_context_is_left_as_it_was() {
    type Context = *mut c_void;
    let rig = Rig::new("");
    // SAFETY: these are the stand-in's signatures, and it never follows a context's pointer.
    let (push, get) = unsafe {
        (
            *rig.cuda.get::<extern "C" fn(Context) -> i32>("cuCtxPushCurrent_v2").unwrap(),
            *rig.cuda.get::<extern "C" fn(&mut Context) -> i32>("cuCtxGetCurrent").unwrap(),
        )
    };
    let device = rig.open();
    for foreign in [0, 0x1000] {
        let on_a_new_thread = || {
            if foreign != 0 {
                push(foreign as Context);
            }
            device.alloc(DType::U8, 4).unwrap().write(0, b"abcd").unwrap();
            device.trim().unwrap();
            let mut current = std::ptr::null_mut();
            get(&mut current);
            current as usize
        };
        assert_eq!(
            std::thread::scope(|scope| scope.spawn(on_a_new_thread).join().unwrap()),
            foreign
        );
    }
}

#[test]
fn masked_cards_and_only_those_are_flagged_to_hide_other_routes() {
    // The mask is a variable, so this test runs itself again in a process that has one.
    if std::env::var_os("CUDA_VISIBLE_DEVICES").is_none_or(|mask| mask != "1") {
        let _turn = Rig::new("");
        let name = std::thread::current().name().unwrap().to_owned();
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        again.args(["--exact", &name]).env("CUDA_VISIBLE_DEVICES", "1");
        again.env("REGISTRY_TESTS_PREBUILT", "1").env("STAND_IN_FOLDER", "cuda-device-masked");
        let run = registry_tests::Run::of(&mut again).exits(0);
        return assert!(run.stdout.contains("1 passed"), "{run:#?}");
    }
    let rig = Rig::new("gpus 2");
    let entries = rig.factory.discover(&Driver::default()).unwrap();
    let flags: Vec<_> = entries
        .iter()
        .map(|entry| (entry.pci.as_deref(), entry.links.hides_other_routes))
        .collect();
    assert_eq!(flags, [(Some("0000:02:00.0"), false), (Some("0000:01:00.0"), true)]);

    let mut request = first_device();
    request.identity = entries[1].identity();
    assert_eq!(rig.factory.open(&request).err().unwrap().kind(), "hidden");
}

#[test]
fn watching_uses_nvml_alone() {
    let rig = Rig::new("gpus 2 gpu0.slices 1");
    let sample = |uid| rig.factory.sample(&Driver::default(), &identity(uid)).unwrap();
    let metrics = sample("0002").unwrap();
    assert_eq!((metrics.mem_used, metrics.mem_free), (Some(9 << 30), Some(71 << 30)));
    assert_eq!((metrics.utilization, metrics.power_watts), (Some(0.25), Some(123.5)));
    assert_eq!((metrics.clock_mhz, metrics.memory_clock_mhz), (Some(1980.0), Some(3200.0)));
    assert_eq!(metrics.temperature_celsius, Some(41.0));
    assert_eq!(metrics.pcie_rx_bytes_per_second, Some(3072));
    assert_eq!(metrics.pcie_tx_bytes_per_second, Some(2048));
    assert_eq!(sample("0101").unwrap().mem_total, Some(10 << 30));

    rig.driver.script("nvmlDeviceGetPowerUsage 3");
    assert_eq!(sample("0002").unwrap().power_watts, None);
    rig.driver.script("gpu1.nvml_error 15");
    assert!(matches!(sample("0002"), Err(DeviceError::Lost(_))));
    assert!(rig.driver.calls().iter().all(|call| call.starts_with("nvml")));
}
