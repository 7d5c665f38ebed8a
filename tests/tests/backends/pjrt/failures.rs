//! What the device makes of a library's answers, against the stand-in.

use std::sync::mpsc;
use std::time::Duration;

use registry_core::expr::Node;
use registry_core::{DType, DeviceError};
use registry_tests::PjrtStandIn;
use tempfile::TempDir;

use super::rig::{FACTORY, Rig, dense, map, request};

fn stand_in(script: &[&str]) -> (TempDir, PjrtStandIn, Rig) {
    let folder = TempDir::new().unwrap();
    let library = PjrtStandIn::new(&folder.path().join("cuda.so"), script);
    let rig = Rig::open(&request(&library.path, 0));
    (folder, library, rig)
}

fn fill(rig: &Rig, len: usize) -> Result<(), DeviceError> {
    let op = map(&[Node::Const(DType::U32, 1)], vec![], dense(DType::U32, &[len]));
    rig.submit(&op, &[], &rig.0.alloc(DType::U32, len)?, &[])
}

#[test]
fn a_cuda_device_is_linked_to_the_ordinal_of_its_hardware_id() {
    let (_folder, library, _) = stand_in(&[]);
    let entries = FACTORY.discover(&request(&library.path, 0).driver).unwrap();
    assert_eq!(entries[0].links.same_as.as_deref(), Some("cuda:1"));
    assert_eq!(entries[0].links.consult, ["cuda"]);
}

#[test]
fn devices_of_one_library_share_a_client_that_ends_with_the_last() {
    let (_folder, library, first) = stand_in(&[]);
    let second = Rig::open(&request(&library.path, 1));
    drop(first);
    fill(&second, 1).unwrap();
    assert_eq!((library.count("client"), library.count("executed on 1")), (1, 1));
    drop(second);
    assert_eq!(library.calls().last().unwrap(), "client destroyed");
    assert_eq!(FACTORY.open(&request(&library.path, 2)).err().unwrap().kind(), "no-device");
}

#[test]
fn grown_and_bare_libraries_run_kernels() {
    for script in ["GROWTH=64", "BARE=1", "BARE=2"] {
        let (_folder, library, rig) = stand_in(&[script]);
        fill(&rig, 1).unwrap();
        assert_eq!(rig.0.wait(None), Ok(true));
        assert_eq!((library.count("executed"), library.count("uploaded")), (1, 0), "{script}");
    }
}

#[test]
fn a_refused_flag_is_dropped_once_and_the_others_stay() {
    let (_folder, library, rig) = stand_in(&["UNKNOWN_FLAG=\"xla_gpu_enable_triton_gemm\""]);
    [1, 2, 1].into_iter().try_for_each(|len| fill(&rig, len)).unwrap();
    assert_eq!((library.count("flag refused"), library.count("compiled, untuned")), (1, 2));
}

#[test]
fn the_cache_of_executables_is_bounded() {
    let (_folder, library, rig) = stand_in(&[]);
    (1..=1100).try_for_each(|len| fill(&rig, len)).unwrap();
    assert_eq!(rig.compiled() as usize - library.count("executable destroyed"), 1024);
}

#[test]
fn waiting_times_out_and_notify_comes_after_all_earlier_work() {
    let gate = TempDir::new().unwrap();
    let release = gate.path().join("release");
    let (_folder, _, rig) =
        stand_in(&[&format!("ON_EXECUTE=if (count == 1) event.held_until = {release:?}")]);
    fill(&rig, 1).and_then(|()| fill(&rig, 1)).unwrap();
    let (done, notified) = mpsc::channel();
    rig.0.notify(move || done.send(()).unwrap());
    let early = (rig.0.wait(Some(Duration::from_millis(20))), notified.try_recv().is_ok());
    std::fs::write(release, "").unwrap();
    assert_eq!(early, (Ok(false), false));
    notified.recv().unwrap();
    assert_eq!(rig.0.wait(Some(Duration::ZERO)), Ok(true));
}

#[test]
fn running_out_of_memory_is_typed_and_passes() {
    let (_folder, _, rig) = stand_in(&["ON_EXECUTE=\
        if (count == 1) return fail(8, \"Out of memory while trying to allocate 1.00KiB.\"); \
        if (count == 2) event.error = fail(8, \"Out of memory allocating 777 bytes.\")"]);
    let free = Some((1 << 30) - 1000);
    assert_eq!(fill(&rig, 256), Err(DeviceError::OutOfMemory { requested: 1024, free }));
    fill(&rig, 256).unwrap();
    assert_eq!(rig.0.wait(None), Err(DeviceError::OutOfMemory { requested: 777, free }));
    fill(&rig, 256).unwrap();
    assert_eq!(rig.0.wait(None), Ok(true));
}

#[test]
fn a_lost_device_stays_lost() {
    let (_folder, _, rig) =
        stand_in(&["ON_EXECUTE=event.error = fail(13, \"CUDA_ERROR_ILLEGAL_ADDRESS\")"]);
    fill(&rig, 1).unwrap();
    for outcome in [rig.0.wait(None).map(drop), rig.0.wait(None).map(drop), fill(&rig, 1)] {
        assert!(matches!(outcome, Err(DeviceError::Lost(why)) if why.contains("ILLEGAL_ADDRESS")));
    }
}

#[test]
fn opening_a_device_leaves_the_environment_alone() {
    // Other tests have opened devices already, so this compares with what the process was given.
    let given = std::fs::read("/proc/self/environ").unwrap();
    let was_given =
        given.split(|&byte| byte == 0).any(|item| item.starts_with(b"TF_CPP_MIN_LOG_LEVEL="));
    let _rig = Rig::cpu();
    assert_eq!(std::env::var_os("TF_CPP_MIN_LOG_LEVEL").is_some(), was_given);
}
