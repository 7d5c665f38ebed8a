//! What Linux says about processes, and a process of its own for a test.

use std::process::Command;
use std::time::{Duration, Instant};

use crate::Run;

/// Runs the calling test again in a new process, and `body` there.
///
/// This is for a test that measures or changes the whole process: its memory, descriptors, limits
/// or signals.
pub fn alone(body: impl FnOnce()) {
    const INSIDE: &str = "REGISTRY_TESTS_ALONE";
    if std::env::var_os(INSIDE).is_some() {
        return body();
    }
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.args(["--exact", std::thread::current().name().unwrap()]).env(INSIDE, "1");
    let run = Run::of(&mut again).exits(0);
    assert!(run.stdout.contains("1 passed"), "{run:#?}");
}

/// Waits until `condition` holds, and panics with `what` after a minute.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A field of `/proc/PID/status`, or `None` once the process has been reaped.
pub fn status(pid: u32, field: &str) -> Option<String> {
    let text = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    Some(value.trim().to_owned())
}

/// A size in `/proc/PID/status`, such as `RssAnon`, in bytes.
pub fn status_bytes(pid: u32, field: &str) -> u64 {
    status(pid, field).unwrap().trim_end_matches(" kB").parse::<u64>().unwrap() << 10
}

/// Whether the process exists and has not ended.
pub fn is_running(pid: u32) -> bool {
    status(pid, "State").is_some_and(|state| !state.starts_with(['Z', 'X']))
}

/// The children of this process, ended or not.
pub fn children() -> Vec<u32> {
    let this = Some(std::process::id().to_string());
    let names = std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
    let pids = names.filter_map(|name| name.to_str()?.parse().ok());
    pids.filter(|&pid| status(pid, "PPid") == this).collect()
}

/// How many descriptors, threads and shared memories of workers this process has.
pub fn holdings() -> [usize; 3] {
    let count = |folder| std::fs::read_dir(folder).unwrap().count();
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    [count("/proc/self/fd"), count("/proc/self/task"), maps.matches("memfd:registry-host").count()]
}
