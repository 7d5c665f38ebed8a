//! Installs copies of the scripted plugin, under any kind.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use registry_tests::{Machine, entry, example};
use serde_json::{Value, json};

/// A machine with nothing on its PCI bus.
pub fn machine() -> Machine {
    Machine::new().with_own_root()
}

/// The plugin's bytes, with its metadata edited.
pub fn plugin_bytes(from: &str, to: &str) -> Vec<u8> {
    let mut bytes = fs::read(example("scripted")).unwrap();
    let image = object::File::parse(&*bytes).unwrap();
    let section = object::Object::section_by_name(&image, ".regplug").unwrap();
    let (start, length) = object::ObjectSection::file_range(&section).unwrap();
    let range = start as usize..(start + length) as usize;
    let mut edited = String::from_utf8_lossy(&bytes[range.clone()]).replace(from, to).into_bytes();
    edited.resize(range.len(), 0);
    bytes[range].copy_from_slice(&edited);
    bytes
}

/// An installed copy.
pub struct Plugin(pub PathBuf);

impl Plugin {
    pub fn install(machine: &Machine, kind: &str, drivers: Value) -> Self {
        Self::at(&machine.plugin_dir().join(format!("lib{kind}.so")), kind, drivers)
    }

    pub fn at(path: &Path, kind: &str, drivers: Value) -> Self {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, plugin_bytes("kind=scripted", &format!("kind={kind}"))).unwrap();
        let plugin = Self(path.to_owned());
        plugin.script(drivers);
        plugin
    }

    pub fn script(&self, drivers: Value) {
        fs::write(self.0.with_extension("so.json"), drivers.to_string()).unwrap();
    }

    /// What followed `word` in each call that was logged.
    pub fn calls(&self, word: &str) -> Vec<String> {
        let log = fs::read_to_string(self.0.with_extension("so.log")).unwrap_or_default();
        log.lines().filter_map(|line| Some(line.strip_prefix(word)?.trim().to_owned())).collect()
    }

    /// The processes that probed it, and their children.
    pub fn processes(&self) -> Vec<String> {
        let probes = self.calls("discover");
        let probes = probes.iter().map(|call| call.split(' ').nth(1).unwrap().to_owned());
        probes.chain(self.calls("child")).collect()
    }
}

/// One driver that reports `entries`.
pub fn reporting(entries: impl Into<Value>) -> Value {
    json!([driver("only", "", entries)])
}

/// A driver that does `actions` when probed, and then reports `entries`.
pub fn driver(name: &str, actions: &str, entries: impl Into<Value>) -> Value {
    let mut driver = json!({"name": name, "settings": {"entries": entries.into().to_string()}});
    if !actions.is_empty() {
        driver["settings"]["discover"] = actions.into();
    }
    driver
}

/// A discrete GPU with `fields` changed.
pub fn gpu(index: u32, fields: Value) -> Value {
    let gpu = json!({
        "device_index": index, "device_name": "Acme 9000", "device_type": "discrete-gpu",
        "execution": "full", "dtypes": ["f32"], "vendor_id": 0x10de,
    });
    with(gpu, fields)
}

/// Card number `n`, with its UUID and address.
pub fn card(index: u32, n: u32, fields: Value) -> Value {
    with(gpu(index, json!({"device_uid": uid(n), "pci": format!("0000:{n:02x}:00.0")})), fields)
}

pub fn uid(n: u32) -> String {
    format!("abcdef00-0000-0000-0000-{n:012}")
}

pub fn with(mut record: Value, fields: Value) -> Value {
    record.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    record
}

pub fn unavailable(kind: &str) -> Value {
    json!({"status": {"state": "unavailable", "kind": kind, "details": {}, "message": "scripted"}})
}

/// `ready`, or the kind of the entry's Reason, which must come with a remedy.
#[track_caller]
pub fn state<'a>(report: &'a Value, id: &str) -> &'a str {
    let status = &entry(report, id)["status"];
    assert!(status["state"] == "ready" || status["remedy"].is_string(), "{status}");
    status["kind"].as_str().unwrap_or("ready")
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A zombie counts as gone, since reaping an orphan is up to the machine's init.
#[track_caller]
pub fn assert_gone(processes: &[String]) {
    assert!(!processes.is_empty());
    for pid in processes {
        let stat = || fs::read_to_string(format!("/proc/{pid}/stat"));
        eventually("the process ends", || stat().map_or(true, |stat| stat.contains(") Z ")));
    }
}
