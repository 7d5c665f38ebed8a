//! A plugin of release 1.0.

mod kernels;
mod tables;
#[allow(dead_code)]
mod v1;

use abi_stable::std_types::ROption;

use tables::{answer, offer};
use v1::{DeviceMetricsTable, Handle, HostTable, Outcome, PoolTable, RawExtension};

const METADATA: &str = "registry-host plugin\nabi=1\ncore=1.0.0\nkind=first\nversion=0.1.0\nadopts=\ndescription=Frozen\n";

const DRIVERS: &str = r#"[{"name": "first", "label": null, "path": null, "env": {},
    "settings": {"token": "kept"}, "fallbacks": []}]"#;

const ENTRIES: &str = r#"[
    {"device_index": 0, "device_uid": "00000000-0000-4000-8000-000000000100", "device_name": "First",
     "device_type": "accelerator", "mem_total": 4096, "mem_kind": {"kind": "discrete"},
     "execution": "partial", "dtypes": ["f32"], "own_ops": ["frozen.scale"],
     "status": {"state": "ready"}},
    {"device_index": 1, "device_name": "First",
     "status": {"state": "unavailable", "kind": "driver-not-ready", "details": {"code": 7},
                "message": "it is warming up", "remedy": "Wait.", "retryable": true}}
]"#;

const KERNEL_INFO: &str = r#"{"outputs": [], "any_layout": true}"#;

fn greet(host: &HostTable) {
    (host.log)(3, "registry_first".into(), "hello from 1.0".into());
}

fn own_op(_name: &str) -> Option<&'static str> {
    None
}

fn device_extension(name: &str) -> ROption<RawExtension> {
    extern "C" fn sample(_: Handle) -> Outcome<abi_stable::std_types::RString> {
        answer(r#"{"mem_total": 4096, "temperature_celsius": 40.5}"#)
    }
    extern "C" fn trim(_: Handle) -> Outcome<()> {
        Outcome::RErr(r#"{"kind": "driver", "details": "trim was called"}"#.into())
    }
    match name {
        "metrics" => offer(&DeviceMetricsTable { sample }),
        "pool" => offer(&PoolTable { trim }),
        _ => ROption::RNone,
    }
}
