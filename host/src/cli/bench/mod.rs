//! `registry-host bench`.

mod cases;
mod model;
mod timing;
mod workload;

use std::path::PathBuf;

use clap::Args;
use registry_discovery::table::{Cell, Style, Table};
use serde::Serialize;

use self::cases::Case;
use self::workload::Amount;
use super::Context;
use super::args::{DeviceArgs, ModelArgs};
use super::failure::{FAILED, Failure, Outcome};
use crate::{Device, DeviceError, DeviceType, Error};

#[derive(Args)]
pub(super) struct Bench {
    /// Time this model, on inputs that are all ones, in place of the cases
    #[arg(value_name = "MODEL.onnx", conflicts_with_all = ["ops", "cases", "size"])]
    model: Option<PathBuf>,
    /// The length of one of the model's named dimensions, which is otherwise 1 (repeatable)
    #[arg(long = "dim", value_name = "NAME=LENGTH", requires = "model", value_parser = model::name_and_length)]
    dims: Vec<(String, usize)>,
    /// Run only the cases of this op, or with this name (repeatable)
    #[arg(long = "op", value_name = "NAME")]
    ops: Vec<String>,
    /// Run only the case with exactly this name (repeatable)
    #[arg(long = "case", value_name = "NAME")]
    cases: Vec<String>,
    /// Large cases have 2^N elements [default: 28 on a GPU, 26 on a CPU, 20 in software]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(18..=32))]
    size: Option<u32>,
    #[command(flatten)]
    device: DeviceArgs,
    #[command(flatten)]
    loading: ModelArgs,
}

#[derive(Serialize)]
struct DeviceReport {
    device: String,
    device_name: Option<String>,
    /// The base-2 logarithm of the elements in a large case.
    size: u32,
    copy_gb_per_second: f64,
    cases: Vec<Measured>,
}

#[derive(Default, Serialize)]
struct Measured {
    name: String,
    op: &'static str,
    shape: String,
    seconds: Option<f64>,
    gb_per_second: Option<f64>,
    tflop_per_second: Option<f64>,
    share_of_copy: Option<f64>,
    /// Why the device can't run the case.
    skipped: Option<String>,
    error: Option<String>,
}

impl Bench {
    pub(super) fn run(self, context: &mut Context) -> Outcome {
        if let Some(path) = &self.model {
            return self.run_model(context, path);
        }
        if self.loading.fallback.is_some() {
            return Err(Failure::usage("--fallback is for a model: a .onnx file"));
        }
        let known = cases::all(20);
        if let Some(unknown) =
            self.ops.iter().find(|name| !known.iter().any(|case| case.answers_to(name)))
        {
            let mut ops: Vec<&str> = known.iter().map(|case| case.op).collect();
            ops.dedup();
            return Err(Failure::usage(format!(
                "no case is named `{unknown}`; there are {}",
                ops.join(", ")
            )));
        }
        if let Some(unknown) =
            self.cases.iter().find(|&name| !known.iter().any(|case| case.name == *name))
        {
            let names: Vec<&str> = known.iter().map(|case| case.name.as_str()).collect();
            return Err(Failure::usage(format!(
                "no case is named `{unknown}`; there are {}",
                names.join(", ")
            )));
        }
        let mut reports = Vec::new();
        for entry in self.device.entries(&context.registry, "auto")? {
            let report = self.measure(&self.device.open_entry(&context.registry, &entry)?)?;
            if !context.json {
                print(context, &report);
            }
            reports.push(report);
        }
        if context.json {
            context.out.json(&serde_json::json!({"devices": reports}));
        }
        let failed =
            reports.iter().flat_map(|report| &report.cases).any(|case| case.error.is_some());
        if failed { Err(Failure::silent(FAILED)) } else { Ok(()) }
    }

    fn measure(&self, device: &Device) -> Result<DeviceReport, Error> {
        let size = self.size.unwrap_or_else(|| default_size(device));
        let everything = self.ops.is_empty() && self.cases.is_empty();
        let named = |case: &Case| {
            self.cases.contains(&case.name) || self.ops.iter().any(|name| case.answers_to(name))
        };
        let wanted = |case: &Case| everything || case.op == "copy" || named(case);
        let cases: Vec<Case> = cases::all(size).into_iter().filter(wanted).collect();
        let progress = indicatif::ProgressBar::new(cases.len() as u64);
        let (mut copy, mut measured) = (None, Vec::new());
        for case in cases {
            let mut result = Measured {
                name: case.name.clone(),
                op: case.op,
                shape: case.shape(),
                ..Measured::default()
            };
            let seconds =
                case.workload.start(device).and_then(|mut step| timing::median(device, &mut step));
            match seconds {
                Ok(seconds) => result.record(seconds, case.amount, &mut copy),
                // The first case is the copy, which the others are compared with.
                Err(error) if copy.is_none() => return Err(error),
                Err(error) if is_out_of_reach(&error) => result.skipped = Some(error.to_string()),
                Err(error) => result.error = Some(error.to_string()),
            }
            measured.push(result);
            progress.inc(1);
        }
        progress.finish_and_clear();
        Ok(DeviceReport {
            device: device.id().to_owned(),
            device_name: device.entry().device_name.clone(),
            size,
            copy_gb_per_second: copy.unwrap_or_default(),
            cases: measured,
        })
    }
}

/// Several times any cache, and no more than a twelfth of the free memory for each tensor.
fn default_size(device: &Device) -> u32 {
    let wanted = match device.entry().device_type {
        Some(DeviceType::Software) => 20,
        Some(DeviceType::Cpu) => 26,
        _ => 28,
    };
    let room = device.entry().mem_free.and_then(|free| (free / 48).checked_ilog2());
    room.map_or(wanted, |room| room.clamp(18, wanted))
}

fn is_out_of_reach(error: &Error) -> bool {
    matches!(error, Error::MissingDType { .. })
        || matches!(
            error.device_error(),
            Some(DeviceError::Unsupported(_) | DeviceError::OutOfMemory { .. })
        )
}

impl Measured {
    fn record(&mut self, seconds: f64, amount: Amount, copy: &mut Option<f64>) {
        self.seconds = Some(seconds);
        match amount {
            Amount::DeviceBytes(bytes) => {
                let rate = bytes as f64 / seconds / 1e9;
                (self.gb_per_second, self.share_of_copy) =
                    (Some(rate), Some(rate / *copy.get_or_insert(rate)));
            }
            Amount::HostBytes(bytes) => self.gb_per_second = Some(bytes as f64 / seconds / 1e9),
            Amount::Flops(flops) => self.tflop_per_second = Some(flops as f64 / seconds / 1e12),
            Amount::Items(items) => self.seconds = Some(seconds / items as f64),
        }
    }
}

fn time(seconds: f64) -> Cell {
    match seconds < 1e-3 {
        true => format!("{:.2} µs", seconds * 1e6).into(),
        false => format!("{:.2} ms", seconds * 1e3).into(),
    }
}

fn print(context: &mut Context, report: &DeviceReport) {
    context.out.styled(
        Style::Bold,
        format!("{}  {}", report.device, report.device_name.as_deref().unwrap_or_default()),
    );
    let mut table = Table::new(["CASE", "SHAPE", "MEDIAN", "RATE", "OF COPY"]).right([2, 3, 4]);
    let mut notes = Vec::new();
    for case in &report.cases {
        let time = match case.seconds {
            Some(seconds) => time(seconds),
            None if case.error.is_some() => Cell::new(Style::Bad, "failed"),
            None => Cell::new(Style::Dim, "skipped"),
        };
        let bandwidth = case.gb_per_second.map(|rate| format!("{rate:.1} GB/s"));
        let rate = bandwidth.or(case.tflop_per_second.map(|rate| format!("{rate:.3} TFLOP/s")));
        let share = case.share_of_copy.map(|share| format!("{share:.2}"));
        table.row([
            (&case.name).into(),
            (&case.shape).into(),
            time,
            rate.unwrap_or_default().into(),
            share.unwrap_or_default().into(),
        ]);
        notes.extend(
            case.error.iter().chain(&case.skipped).map(|why| format!("{}: {why}", case.name)),
        );
    }
    context.out.table(&table);
    notes.into_iter().for_each(|note| context.out.styled(Style::Dim, note));
}
