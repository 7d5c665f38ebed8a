//! The root module, the factory and the device, written straight against the tables.
//!
//! A request that isn't as version 1 spells it panics, which ends the process and fails the test.

use std::sync::Mutex;

use abi_stable::prefix_type::PrefixTypeTrait;
use abi_stable::std_types::{ROption, RSlice, RSliceMut, RStr, RString};
use abi_stable::{StableAbi, export_root_module};
use serde_json::{Value, json};

use crate::kernels::{self, Buffer, Kernel};
use crate::v1::*;

#[used]
#[no_mangle]
#[cfg_attr(target_vendor = "apple", link_section = "__DATA,__regplug")]
#[cfg_attr(not(target_vendor = "apple"), link_section = ".regplug")]
static REGISTRY_PLUGIN_METADATA: [u8; 1024] = {
    let mut section = [0; 1024];
    section.split_at_mut(crate::METADATA.len()).0.copy_from_slice(crate::METADATA.as_bytes());
    section
};

#[export_root_module]
fn root() -> RootRef {
    Root { create }.leak_into_prefix()
}

pub fn answer(json: &str) -> Outcome<RString> {
    Outcome::ROk(json.into())
}

pub fn offer<T: StableAbi>(table: &'static T) -> ROption<RawExtension> {
    ROption::RSome(RawExtension { layout: T::LAYOUT, table: std::ptr::from_ref(table).cast() })
}

fn parse(text: RStr<'_>) -> Value {
    serde_json::from_str(&text).unwrap()
}

fn boxed<T>(value: T) -> Handle {
    Box::into_raw(Box::new(value)).cast_const().cast()
}

unsafe extern "C" fn free<T>(this: Handle) {
    drop(Box::from_raw(this.cast_mut().cast::<T>()));
}

extern "C" fn create(host: &'static HostTable, config: RStr<'_>) -> Outcome<RawFactory> {
    assert!(parse(config)["search_user_environment"].is_boolean());
    crate::greet(host);
    let table =
        &FactoryTable { drivers, discover, open, extension: no_extension, drop: free::<u8> };
    Outcome::ROk(RawFactory { this: boxed(0u8), table })
}

extern "C" fn drivers(_: Handle) -> Outcome<RString> {
    answer(crate::DRIVERS)
}

extern "C" fn discover(_: Handle, driver: RStr<'_>) -> Outcome<RString> {
    assert_eq!(parse(driver)["settings"]["token"], "kept");
    answer(crate::ENTRIES)
}

extern "C" fn no_extension(_: Handle, _: RStr<'_>) -> ROption<RawExtension> {
    ROption::RNone
}

extern "C" fn open(_: Handle, request: RStr<'_>) -> Outcome<RawDevice> {
    let request = parse(request);
    assert_eq!(request["driver"]["settings"]["token"], "kept");
    assert_eq!(request["identity"]["index"], 0);
    let table = &DeviceTable {
        alloc,
        drop_buffer: free::<Buffer>,
        write,
        read,
        prepare,
        drop_kernel: free::<Kernel>,
        submit,
        wait,
        notify,
        extension,
        drop: free::<u8>,
    };
    Outcome::ROk(RawDevice { this: boxed(0u8), table })
}

extern "C" fn alloc(_: Handle, dtype: RStr<'_>, len: usize) -> Outcome<Handle> {
    assert_eq!(dtype, "f32");
    if len > 1024 {
        let details = json!({"requested": 4 * len, "free": 4096});
        let error = json!({"kind": "out-of-memory", "details": details, "message": "no room"});
        return Outcome::RErr(error.to_string().into());
    }
    Outcome::ROk(boxed::<Buffer>(Mutex::new(vec![0; 4 * len])))
}

unsafe extern "C" fn write(_: Handle, to: Handle, at: usize, data: RSlice<'_, u8>) -> Outcome<()> {
    (*to.cast::<Buffer>()).lock().unwrap()[at..][..data.len()].copy_from_slice(&data);
    Outcome::ROk(())
}

unsafe extern "C" fn read(
    _: Handle,
    from: Handle,
    at: usize,
    mut into: RSliceMut<'_, u8>,
) -> Outcome<()> {
    let len = into.len();
    into.copy_from_slice(&(*from.cast::<Buffer>()).lock().unwrap()[at..][..len]);
    Outcome::ROk(())
}

extern "C" fn prepare(
    _: Handle,
    op: RStr<'_>,
    attachment: ROption<RSlice<'_, u8>>,
) -> Outcome<RawKernel> {
    let op = parse(op);
    let ready = |kernel, info: &str| {
        Outcome::ROk(RawKernel { this: boxed::<Kernel>(kernel), info: info.into() })
    };
    let name = op["name"].as_str().unwrap();
    match (name, crate::own_op(name)) {
        ("map", _) => ready(op["primitive"]["map"]["expr"].clone(), crate::KERNEL_INFO),
        // `x * by`, plus the attachment's length.
        ("frozen.scale", _) => {
            let by = f64::from_bits(op["attrs"]["by"]["float"].as_u64().unwrap()) as f32;
            let extra = attachment.map_or(0, |bytes| bytes.len()) as f32;
            let nodes = json!([
                {"input": 0},
                {"const": ["f32", by.to_bits()]},
                {"const": ["f32", extra.to_bits()]},
                {"fma": [0, 1, 2]},
            ]);
            ready(nodes, &json!({"outputs": [op["inputs"][0]]}).to_string())
        }
        (_, Some(error)) if error.contains("\"message\"") => Outcome::RErr(error.into()),
        (_, Some(info)) => ready(Value::Null, info),
        _ => Outcome::RErr(r#"{"kind": "unsupported", "details": "no", "message": "no"}"#.into()),
    }
}

unsafe extern "C" fn submit(_: Handle, dispatches: RSlice<'_, RawDispatch<'_>>) -> Outcome<()> {
    dispatches.iter().for_each(|dispatch| kernels::run(dispatch));
    Outcome::ROk(())
}

extern "C" fn wait(_: Handle, _: ROption<u64>) -> Outcome<bool> {
    Outcome::ROk(true)
}

unsafe extern "C" fn notify(_: Handle, done: RawCallback) {
    (done.call)(done.this);
}

extern "C" fn extension(_: Handle, name: RStr<'_>) -> ROption<RawExtension> {
    crate::device_extension(&name)
}
