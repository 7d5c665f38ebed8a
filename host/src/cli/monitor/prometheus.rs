//! A sample in Prometheus's text format. A figure that isn't known has no line.

use crate::{Reading, Sample};

type Gauge = (&'static str, &'static str, fn(&Reading) -> Option<f64>);

fn count(value: Option<u64>) -> Option<f64> {
    value.map(|value| value as f64)
}

const GAUGES: &[Gauge] = &[
    ("up", "Whether the device could be read.", |it| Some(it.error.is_none().into())),
    ("memory_total_bytes", "The device's memory.", |it| count(it.metrics.mem_total)),
    ("memory_used_bytes", "Memory in use by all processes.", |it| count(it.metrics.mem_used)),
    ("memory_free_bytes", "Memory that is free.", |it| count(it.metrics.mem_free)),
    ("utilization_ratio", "The share of recent time that it was busy.", |it| {
        it.metrics.utilization
    }),
    ("temperature_celsius", "Its temperature.", |it| it.metrics.temperature_celsius),
    ("power_watts", "Its power draw.", |it| it.metrics.power_watts),
    ("clock_hertz", "The clock of its compute units.", |it| Some(it.metrics.clock_mhz? * 1e6)),
    ("memory_clock_hertz", "The clock of its memory.", |it| {
        Some(it.metrics.memory_clock_mhz? * 1e6)
    }),
    ("pcie_rx_bytes_per_second", "What it receives over PCIe.", |it| {
        count(it.metrics.pcie_rx_bytes_per_second)
    }),
    ("pcie_tx_bytes_per_second", "What it sends over PCIe.", |it| {
        count(it.metrics.pcie_tx_bytes_per_second)
    }),
];

pub(super) fn text(sample: &Sample) -> String {
    // A textfile collector refuses timestamps on lines, so the time is a gauge of its own.
    const TIME: &str = "registry_host_sample_timestamp_seconds";
    let mut text = format!(
        "# HELP {TIME} When the devices were read.\n# TYPE {TIME} gauge\n{TIME} {:.3}\n",
        sample.time
    );
    for (name, help, read) in GAUGES {
        let name = format!("registry_host_device_{name}");
        let line =
            |reading: &Reading| Some(format!("{name}{{{}}} {}\n", labels(reading), read(reading)?));
        let lines: String = sample.devices.iter().filter_map(line).collect();
        if !lines.is_empty() {
            text += &format!("# HELP {name} {help}\n# TYPE {name} gauge\n{lines}");
        }
    }
    text
}

fn labels(reading: &Reading) -> String {
    let labels =
        [("id", Some(&reading.id)), ("uid", reading.uid.as_ref()), ("name", reading.name.as_ref())];
    let escaped =
        |value: &str| value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    let known = labels
        .into_iter()
        .filter_map(|(key, value)| Some(format!("{key}=\"{}\"", escaped(value?))));
    known.collect::<Vec<_>>().join(",")
}
