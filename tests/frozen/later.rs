//! A plugin of an imagined release 1.9, which has grown in each way that version 1 allows.

mod kernels;
mod tables;
#[allow(dead_code)]
mod v1;

use abi_stable::StableAbi;
use abi_stable::std_types::{ROption, RString};

use tables::{answer, offer};
use v1::{DeviceMetricsTable, Handle, HostTable, Outcome, RawExtension};

const METADATA: &str = "registry-host plugin\nabi=1\nsigned-by=nobody\ncore=1.9.0\nkind=later\n\
    version=9.0.0\nadopts=\ndescription=From the future\n";

const DRIVERS: &str =
    r#"[{"name": "later", "settings": {"token": "kept"}, "sandbox": {"net": false}}]"#;

const ENTRIES: &str = r#"[
    {"device_index": 0, "device_uid": "00000000-0000-4000-8000-000000000190", "device_name": "Later",
     "device_type": "photonic", "mem_total": 4096, "mem_kind": {"kind": "tiered", "tiers": 3},
     "execution": "streaming", "dtypes": ["f8e4m3", "f32", "i4"], "caps": ["telepathy"],
     "own_ops": ["frozen.scale", "later.overheat", "later.quantise"],
     "source": {"kind": "firmware", "detail": "slot 2", "signed": true},
     "links": {"peers": ["later:1"]}, "numa_node": 3, "status": {"state": "ready", "since": 12}},
    {"device_index": 1, "device_name": "Later",
     "status": {"state": "unavailable", "kind": "laser-misaligned", "details": {"microns": 3},
                "message": "the laser is off by 3 microns", "remedy": "Tap it.", "severity": 2}},
    {"device_index": 2, "device_name": "Later",
     "status": {"state": "unavailable", "kind": "driver-not-ready", "details": {"code": 7, "eta": 5},
                "message": "it is warming up", "remedy": "Wait."}},
    {"device_index": 3, "device_name": "Later", "status": {"state": "hibernating", "until": 9}}
]"#;

const KERNEL_INFO: &str = r#"{"any_layout": true, "registers": 12}"#;

fn greet(host: &HostTable) {
    assert!((host.extension)("allocator".into()).is_none());
    (host.log)(9, "registry_later".into(), "a level that 1.0 doesn't have".into());
}

/// The JSON of the error, or of the kernel, that an op gives.
fn own_op(name: &str) -> Option<&'static str> {
    match name {
        "later.overheat" => Some(
            r#"{"kind": "overheated", "details": {"kelvin": 400}, "message": "too hot to go on"}"#,
        ),
        "later.quantise" => Some(
            r#"{"outputs": [{"dtype": "f8e4m3", "shape": [1], "strides": [1], "offset": 0,
                             "buffer_len": 1}]}"#,
        ),
        _ => None,
    }
}

/// Not the `PoolTable` of version 1.
#[repr(C)]
#[derive(StableAbi)]
struct PoolTable {
    trim: unsafe extern "C" fn(this: Handle, down_to: u64) -> Outcome<()>,
}

#[repr(C)]
#[derive(StableAbi)]
struct TimingTable {
    start: unsafe extern "C" fn(this: Handle, clock: u64) -> Outcome<()>,
}

fn device_extension(name: &str) -> ROption<RawExtension> {
    extern "C" fn sample(_: Handle) -> Outcome<RString> {
        answer(r#"{"mem_total": 4096, "photons": 1e30, "temperature_celsius": 40.5}"#)
    }
    extern "C" fn never(_: Handle, _: u64) -> Outcome<()> {
        std::process::abort()
    }
    match name {
        "metrics" => offer(&DeviceMetricsTable { sample }),
        "pool" => offer(&PoolTable { trim: never }),
        // Whatever else the host asks for, it gets a table that it has never seen.
        _ => offer(&TimingTable { start: never }),
    }
}
