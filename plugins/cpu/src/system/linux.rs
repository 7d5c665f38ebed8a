//! Reads `/proc` and `/sys`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use super::{Memory, Processor, Ticks, cgroup, vendor_name};

#[derive(Clone, Debug)]
pub struct System {
    root: PathBuf,
}

impl System {
    pub fn new(machine: &registry_support::system::System) -> Self {
        Self { root: machine.path("/") }
    }

    /// The lines of a file, read as they are asked for. A missing file has none.
    fn lines(&self, path: &str) -> impl Iterator<Item = String> {
        let file = File::open(self.root.join(path)).ok();
        file.into_iter().flat_map(|file| BufReader::new(file).lines().map_while(Result::ok))
    }

    pub fn processor(&self) -> Processor {
        let mut processor = Processor::default();
        // Only the first record: the kernel is slow to write hundreds of them.
        for line in self.lines("proc/cpuinfo").take_while(|line| !line.is_empty()) {
            match line.split_once(':').map(|(key, value)| (key.trim(), value.trim())) {
                Some((_, "" | "unknown")) => {}
                Some(("model name" | "cpu" | "uarch", name)) => processor.model = Some(name.into()),
                Some(("vendor_id" | "CPU implementer", id)) => {
                    processor.vendor = Some(vendor_name(id).into());
                }
                _ => {}
            }
        }
        processor
    }

    pub fn memory(&self) -> Memory {
        let meminfo = read(&self.root.join("proc/meminfo"));
        let bytes = |key| field(&meminfo, key)?.checked_mul(1024);
        let mut memory = Memory {
            total: bytes("MemTotal:"),
            free: bytes("MemAvailable:")
                .or_else(|| bytes("MemFree:")?.checked_add(bytes("Cached:").unwrap_or(0))),
            cgroup_limit: None,
        };
        for limit in cgroup::limits(&self.root) {
            if memory.total.is_none_or(|total| limit.total < total) {
                memory.total = Some(limit.total);
                memory.cgroup_limit = Some(limit.total);
            }
            memory.free = memory.free.into_iter().chain(limit.free).min();
        }
        memory.free = memory.free.map(|free| free.min(memory.total.unwrap_or(free)));
        memory
    }

    pub(super) fn ticks(&self) -> Option<Ticks> {
        let line = self.lines("proc/stat").next()?;
        // The columns after the eighth are guest times, which the first two include.
        let columns = line.strip_prefix("cpu ")?.split_whitespace().take(8);
        let times: Vec<u64> = columns.map(|time| time.parse().ok()).collect::<Option<_>>()?;
        let sum = |times: &[u64]| times.iter().copied().fold(0, u64::saturating_add);
        Some(Ticks { idle: sum(times.get(3..5)?), total: sum(&times) })
    }

    pub(super) fn clock_mhz(&self) -> Option<f64> {
        let path = self.root.join("sys/devices/system/cpu/cpu0/cpufreq/scaling_cur_freq");
        Some(number(&path)? as f64 / 1000.0)
    }

    pub(super) fn temperature_celsius(&self) -> Option<f64> {
        let sensors = fs::read_dir(self.root.join("sys/class/hwmon")).ok()?;
        let is_processor = |sensor: &PathBuf| {
            matches!(read(&sensor.join("name")).trim(), "coretemp" | "k10temp" | "cpu_thermal")
        };
        let sensors = sensors.flatten().map(|sensor| sensor.path()).filter(is_processor);
        let hottest = sensors.filter_map(|sensor| number(&sensor.join("temp1_input"))).max()?;
        Some(hottest as f64 / 1000.0)
    }
}

/// A file's text, which is empty if it can't be read.
pub fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

/// The number that a file holds.
pub fn number(path: &Path) -> Option<u64> {
    read(path).trim().parse().ok()
}

/// The number on the line whose first word is `key`.
pub fn field(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|&word| word == key).and(words.next())?.parse().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MEMINFO: (&str, &str) = ("proc/meminfo", "MemTotal: 1000 kB\nMemAvailable: 800 kB\n");

    fn machine(files: &[(&str, &str)]) -> (System, tempfile::TempDir) {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        (System { root: root.path().into() }, root)
    }

    fn memory(files: &[(&str, &str)]) -> (Option<u64>, Option<u64>) {
        let memory = machine(files).0.memory();
        (memory.total, memory.free)
    }

    #[test]
    fn an_empty_tree_gives_no_figures() {
        let (system, _root) = machine(&[]);
        assert_eq!(system.processor(), Processor::default());
        assert_eq!(system.metrics(&mut None), Default::default());
    }

    #[test]
    fn the_processor_is_named() {
        let cpuinfo = "vendor_id\t: AuthenticAMD\ncpu family\t: 25\nmodel name\t: EPYC 7763\n";
        let processor = machine(&[("proc/cpuinfo", cpuinfo)]).0.processor();
        assert_eq!(processor.model.as_deref(), Some("EPYC 7763"));
        assert_eq!(processor.vendor.as_deref(), Some("AMD"));
    }

    #[test]
    fn free_memory_never_exceeds_the_total() {
        let meminfo = ("proc/meminfo", "MemTotal: 10 kB\nMemFree: 8 kB\nCached: 7 kB\n");
        assert_eq!(memory(&[meminfo]), (Some(10_240), Some(10_240)));
    }

    #[test]
    fn a_version_2_ancestor_limits_memory_and_its_cache_is_free() {
        let files = [
            MEMINFO,
            ("proc/self/cgroup", "0::/pod/app\n"),
            ("sys/fs/cgroup/pod/app/memory.max", "max\n"),
            ("sys/fs/cgroup/pod/memory.max", "5000\n"),
            ("sys/fs/cgroup/pod/memory.current", "4000\n"),
            ("sys/fs/cgroup/pod/memory.stat", "anon 2500\ninactive_file 1000\nactive_file 500\n"),
        ];
        assert_eq!(memory(&files), (Some(5000), Some(2500)));
    }

    #[test]
    fn a_version_1_container_finds_its_limit_at_the_mount() {
        let files = |limit| {
            [
                MEMINFO,
                ("proc/self/cgroup", "5:cpu:/docker/1\n4:memory:/docker/1\n"),
                ("sys/fs/cgroup/memory/memory.limit_in_bytes", limit),
                ("sys/fs/cgroup/memory/memory.usage_in_bytes", "4000\n"),
                ("sys/fs/cgroup/memory/memory.stat", "total_inactive_file 1000\n"),
            ]
        };
        assert_eq!(memory(&files("5000\n")), (Some(5000), Some(2000)));
        assert_eq!(memory(&files("9223372036854771712\n")), (Some(1_024_000), Some(819_200)));
    }

    #[test]
    fn utilisation_covers_the_time_between_samples() {
        let (system, root) = machine(&[("proc/stat", "cpu  10 0 10 80 0 0 0 0 0 0\n")]);
        let mut last = None;
        assert_eq!(system.metrics(&mut last).utilization, None);
        fs::write(root.path().join("proc/stat"), "cpu  70 0 25 100 5 0 0 0 9 0\n").unwrap();
        assert_eq!(system.metrics(&mut last).utilization, Some(0.75));
    }
}
