use std::time::SystemTime;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use registry_core::{DType, Execution};

use super::*;
use crate::report::Report;

const UID: &str = "3cf830b7-39ef-00c3-cb0e-cced8aa6aa0b";

fn route(id: &str, device_type: DeviceType, free: u64) -> BackendEntry {
    let mut entry = BackendEntry::ready(0, "a device", device_type);
    entry.id = id.to_owned();
    entry.kind = id.split(['.', ':']).next().unwrap().to_owned();
    entry.mem_free = Some(free);
    entry.dtypes = vec![DType::F32];
    entry
}

/// A laptop with one card by two routes, a roomier integrated GPU and a software adapter.
fn laptop() -> Vec<BackendEntry> {
    let mut entries = vec![
        route("cpu:0", DeviceType::Cpu, 64),
        route("wgpu:0", DeviceType::IntegratedGpu, 32),
        route("wgpu:1", DeviceType::DiscreteGpu, 9),
        route("wgpu:2", DeviceType::Software, 99),
        route("cuda:0", DeviceType::DiscreteGpu, 8),
        route("pjrt.cpu:0", DeviceType::Cpu, 99),
    ];
    entries[0].dtypes.push(DType::F64);
    entries[4].caps.push("native".into());
    for at in [2, 4] {
        entries[at].device_uid = Some(UID.into());
        entries[at].pci = Some("0000:0a:00.0".into());
    }
    entries
}

fn report(entries: Vec<BackendEntry>) -> Report {
    Report::new(entries, None, SystemTime::UNIX_EPOCH)
}

fn picks(query: impl Into<Query>) -> String {
    report(laptop()).select(query).unwrap().entry.id
}

#[test]
fn every_form_of_selector_finds_its_route() {
    let upper = format!("GPU-{}", UID.to_uppercase());
    for card in ["auto", "GPU", "cuda", " Cuda:0 ", UID, &upper, "0A:00.0", "00000000:0a:00.0"] {
        assert_eq!(picks(card), "cuda:0", "{card}");
    }
    assert_eq!(picks(format!("MIG-{UID}")), "cuda:0");
    assert_eq!(picks("wgpu"), "wgpu:1");
    assert_eq!(picks("wgpu:2"), "wgpu:2");
    assert_eq!(picks("pjrt.CPU"), "pjrt.cpu:0");
    assert_eq!(picks("cuda:5,wgpu:0,cpu"), "wgpu:0");
}

#[test]
fn requirements_power_and_policy_change_the_choice() {
    assert_eq!(picks(Query::new("auto").dtype(DType::F64)), "cpu:0");
    assert_eq!(picks(Query::new("auto").reserve(9)), "wgpu:1");
    assert_eq!(picks(Query::new("auto").reserve(33)), "cpu:0");
    assert_eq!(picks(Query::new("auto").low_power(true)), "wgpu:0");
    assert_eq!(picks(Query::new("cpu,gpu").capability("native")), "cuda:0");
    assert_eq!(picks(Query::new("gpu").policy(|it| Some(it.mem_free? as i64))), "wgpu:0");
    let refused = report(laptop()).select(Query::new("auto").policy(|_| None)).unwrap_err();
    assert_eq!(refused.reason().unwrap().kind(), "requirement-unmet");
}

#[test]
fn a_partial_route_answers_auto_only_when_allowed() {
    let mut npu = route("npu:0", DeviceType::Accelerator, 1);
    npu.execution = Some(Execution::Partial);
    let report = report(vec![route("cpu:0", DeviceType::Cpu, 1), npu]);
    assert_eq!(report.select("auto").unwrap().entry.id, "cpu:0");
    assert_eq!(report.select("npu").unwrap().entry.id, "npu:0");
    assert_eq!(report.select(Query::new("auto").allow_partial(true)).unwrap().entry.id, "npu:0");
}

#[test]
fn a_route_that_fails_to_open_is_passed_over_and_reported() {
    let busy = Reason::new(Cause::DeviceBusy {}, "held");
    let open = |entry: &BackendEntry| if entry.kind == "cuda" { Err(busy.clone()) } else { Ok(()) };
    let ((), chosen) = first(&report(laptop()), &"auto".into(), open).unwrap();
    assert_eq!(chosen.entry.id, "wgpu:1");
    assert_eq!(chosen.skipped, [Skipped { id: "cuda:0".into(), reason: busy.clone() }]);
    let error = first(&report(laptop()), &"cuda".into(), open).unwrap_err();
    assert_eq!(error.reason(), Some(&busy));
}

#[test]
fn a_failed_driver_explains_its_missing_entries() {
    let mut failed = BackendEntry::unavailable(Reason::failed("no luck"));
    (failed.id, failed.kind) = ("pjrt.tpu".into(), "pjrt".into());
    let report = report([laptop(), vec![failed]].concat());
    let kind = |selector| report.select(selector).unwrap_err().reason().unwrap().kind().to_owned();
    assert_eq!(kind("pjrt.tpu:0"), "probe-failed");
    assert_eq!(kind("pjrt.cpu:7"), "no-device");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..ProptestConfig::default() })]

    #[test]
    fn the_choice_ignores_the_order_of_entries(entries in Just(laptop()).prop_shuffle()) {
        let report = report(entries);
        prop_assert_eq!(report.selected.unwrap().id, "cuda:0");
        prop_assert_eq!(report.devices.len(), 5);
    }

    #[test]
    fn a_term_reads_back_as_it_prints(text in "(GPU-)?[0-9a-fA-F:.,é+-]{0,36}") {
        if let Ok(term) = Term::parse(&text) {
            prop_assert_eq!(Term::parse(&term.to_string()), Ok(term));
        }
    }
}
