//! `registry-host check`.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use registry_core::sync::Mutex;
use registry_discovery::table::Style;
use registry_discovery::text;
use serde_json::{Value, json};

use super::args::DeviceArgs;
use super::failure::{FAILED, UNAVAILABLE};
use super::output::Output;
use super::{Context, Failure, Outcome};
use crate::check::{CaseResult, CaseStatus, Event, Report, Suite, Verdict};
use crate::{BackendEntry, Execution, Registry};

/// How often progress is printed where there is no terminal to draw a bar on.
const HEARTBEAT: Duration = Duration::from_secs(10);

#[derive(Args)]
pub(super) struct Check {
    /// Run only the cases with these parts in their names, such as matmul, f16 or sum/f32
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    /// Leave out the cases that this filter selects (repeatable)
    #[arg(long, value_name = "FILTER")]
    skip: Vec<String>,
    #[command(flatten)]
    device: DeviceArgs,
    /// Add large sizes, more shapes and more random programs
    #[arg(long)]
    full: bool,
    /// Turn off the backend's own kernels, so that every op runs as primitives
    #[arg(long)]
    decomposed: bool,
    /// Picks the inputs and the random programs
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many cases run at once [default: one for each core, up to 16]
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    jobs: Option<u16>,
    /// Name each case as it starts, to find one that crashes the driver
    #[arg(long, short)]
    verbose: bool,
    /// Print the names of the cases, and run none
    #[arg(long)]
    list: bool,
}

impl Check {
    pub(super) fn run(self, context: &mut Context) -> Outcome {
        let matches = |filter| !Suite::new().full(self.full).filter(filter).names().is_empty();
        if let Some(filter) = self.filters.iter().find(|filter| !matches(filter)) {
            let problem =
                format!("no case matches `{filter}`; `check --full --list` names them all");
            return Err(Failure::usage(problem));
        }
        let names = self.suite().names();
        if self.list && context.json {
            context.out.json(&names);
            return Ok(());
        } else if self.list {
            names.iter().for_each(|name| context.out.line(name));
            return Ok(());
        }

        let entries = self.device.entries(&context.registry, "auto")?;
        let (mut verdicts, mut records, mut unopened) = (Vec::new(), Vec::new(), false);
        for entry in &entries {
            match self.check(&context.registry, entry, names.len()) {
                Ok(report) => {
                    let rerun =
                        |case: &CaseResult| self.rerun(&context.plugin_flags, &entry.id, case);
                    if !context.json {
                        print(&mut context.out, &report, rerun);
                    }
                    verdicts.push(report.verdict);
                    records.push(record(&report, rerun));
                }
                Err(error) if entries.len() == 1 => return Err(error.into()),
                Err(error) => {
                    if !context.json {
                        context
                            .out
                            .styled(Style::Warning, format!("{}: untested: {error}", entry.id));
                    }
                    unopened |= entry.execution != Some(Execution::None);
                    records.push(json!({"device": entry.id, "verdict": Verdict::Untested, "error": error.to_string()}));
                }
            }
        }
        if context.json {
            let Self { seed, full, decomposed, .. } = self;
            context.out.json(&json!({"schema": 1, "seed": seed, "full": full, "decomposed": decomposed, "devices": records}));
        }
        if verdicts.contains(&Verdict::Failed) {
            Err(Failure::silent(FAILED))
        } else if unopened || !verdicts.contains(&Verdict::Passed) {
            Err(Failure::silent(UNAVAILABLE))
        } else {
            Ok(())
        }
    }

    fn suite<'a>(&self) -> Suite<'a> {
        let mut suite = Suite::new().full(self.full).decomposed(self.decomposed).seed(self.seed);
        if let Some(jobs) = self.jobs {
            suite = suite.jobs(jobs.into());
        }
        suite = self.skip.iter().fold(suite, |suite, filter| suite.skip(filter));
        self.filters.iter().fold(suite, |suite, filter| suite.filter(filter))
    }

    fn check(
        &self,
        registry: &Registry,
        entry: &BackendEntry,
        total: usize,
    ) -> crate::Result<Report> {
        let open = || self.device.open_entry(registry, entry);
        let device = open()?;
        let progress = &Progress::new(&entry.id, total, self.verbose);
        let suite = self.suite().observe(|event| progress.note(event)).reopen_with(open);
        let (running, finished) = mpsc::channel::<()>();
        let report = std::thread::scope(|scope| {
            scope.spawn(move || {
                while finished.recv_timeout(HEARTBEAT) == Err(mpsc::RecvTimeoutError::Timeout) {
                    progress.beat();
                }
            });
            let _running = running;
            suite.run(&device)
        });
        progress.bar.finish_and_clear();
        Ok(report)
    }

    /// The command that runs this case again, on the same inputs.
    fn rerun(&self, plugin_flags: &[String], device: &str, case: &CaseResult) -> String {
        let seed = self.seed.to_string();
        let mut words =
            vec!["registry-host", "check", &case.name, "--device", device, "--seed", &seed];
        let flags = [
            ("--full", self.full),
            ("--decomposed", self.decomposed),
            ("--isolate", self.device.isolate),
        ];
        words.extend(flags.into_iter().filter_map(|(flag, given)| given.then_some(flag)));
        words.extend(plugin_flags.iter().map(String::as_str));
        words.into_iter().map(text::quoted).collect::<Vec<_>>().join(" ")
    }
}

fn count(report: &Report, status: CaseStatus) -> usize {
    report.with_status(status).count()
}

fn record(report: &Report, rerun: impl Fn(&CaseResult) -> String) -> Value {
    let mut record = json!(report);
    record["passed"] = count(report, CaseStatus::Passed).into();
    record["failed"] = count(report, CaseStatus::Failed).into();
    record["unsupported"] = count(report, CaseStatus::Unsupported).into();
    record["not_run"] = count(report, CaseStatus::NotRun).into();
    for (at, case) in report.cases.iter().enumerate() {
        record["cases"][at]["rerun"] =
            json!((case.status == CaseStatus::Failed).then(|| rerun(case)));
    }
    record
}

fn print(out: &mut Output, report: &Report, rerun: impl Fn(&CaseResult) -> String) {
    for case in report.with_status(CaseStatus::Failed) {
        out.styled(Style::Bad, format!("FAILED {}", case.name));
        let details =
            case.message.iter().cloned().chain(case.mismatch.iter().map(ToString::to_string));
        details.for_each(|detail| out.line(format!("  {detail}")));
        out.styled(Style::Dim, format!("  rerun: {}", rerun(case)));
    }
    let mut reasons = BTreeMap::<&str, usize>::new();
    for case in
        report.with_status(CaseStatus::Unsupported).chain(report.with_status(CaseStatus::NotRun))
    {
        *reasons.entry(case.message.as_deref().unwrap_or_default()).or_default() += 1;
    }
    let mut reasons: Vec<_> = reasons.into_iter().collect();
    reasons.sort_by_key(|&(_, cases)| std::cmp::Reverse(cases));
    for (reason, cases) in reasons.iter().take(8) {
        out.styled(Style::Dim, format!("{cases:>5} left out: {}", text::one_line(reason)));
    }
    let (style, verdict) = match report.verdict {
        Verdict::Passed => (Style::Good, "ok"),
        Verdict::Failed => (Style::Bad, "FAILED"),
        _ => (Style::Warning, "untested, since it computed nothing"),
    };
    let [passed, failed, unsupported, not_run] =
        [CaseStatus::Passed, CaseStatus::Failed, CaseStatus::Unsupported, CaseStatus::NotRun]
            .map(|status| count(report, status));
    let not_run = if not_run == 0 { String::new() } else { format!(", {not_run} not run") };
    let Report { device, seconds, .. } = report;
    let tally = format!("{passed} passed, {failed} failed, {unsupported} unsupported{not_run}");
    out.styled(style, format!("{device}: {verdict}: {tally}, in {seconds:.1} s"));
}

/// Progress on standard error: a bar on a terminal, and otherwise a line now and then.
struct Progress<'a> {
    device: &'a str,
    total: usize,
    verbose: bool,
    bar: ProgressBar,
    running: Mutex<BTreeMap<String, Instant>>,
    failed: AtomicUsize,
}

impl<'a> Progress<'a> {
    fn new(device: &'a str, total: usize, verbose: bool) -> Self {
        let style = ProgressStyle::with_template("{prefix} [{bar:30}] {pos}/{len} {wide_msg}");
        let bar = ProgressBar::new(total as u64).with_prefix(device.to_owned());
        let bar = bar.with_style(
            style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> "),
        );
        let progress = Self {
            device,
            total,
            verbose,
            bar,
            running: Mutex::default(),
            failed: AtomicUsize::new(0),
        };
        progress.say(&format!("checking {total} cases"));
        progress
    }

    fn say(&self, line: &str) {
        // Progress is not worth failing for.
        self.bar.suspend(|| {
            _ = writeln!(std::io::stderr(), "{}: {}", self.device, text::one_line(line))
        });
    }

    fn note(&self, event: Event<'_>) {
        match event {
            Event::Started(name) => {
                self.running.lock().insert(name.to_owned(), Instant::now());
                self.bar.set_message(name.to_owned());
                if self.verbose {
                    self.say(name);
                }
            }
            Event::Finished(case) => {
                self.running.lock().remove(&case.name);
                self.bar.inc(1);
                // Said at once, so that a run which is killed has still told what it found.
                if case.status == CaseStatus::Failed {
                    self.failed.fetch_add(1, Relaxed);
                    let message = case.message.as_deref().unwrap_or_default();
                    let element = case.mismatch.as_ref().map(|wrong| format!("; {wrong}"));
                    self.say(&format!(
                        "failed {}: {message}{}",
                        case.name,
                        element.unwrap_or_default()
                    ));
                }
            }
            _ => {}
        }
    }

    fn beat(&self) {
        let running = self.running.lock();
        let oldest = running.iter().min_by_key(|(_, began)| **began);
        let slow = oldest.filter(|(_, began)| began.elapsed() > HEARTBEAT);
        let slow = slow
            .map(|(name, began)| format!("; {name} has run for {} s", began.elapsed().as_secs()));
        if self.bar.is_hidden() || slow.is_some() {
            let (done, failed) = (self.bar.position(), self.failed.load(Relaxed));
            self.say(&format!(
                "{done}/{}, {failed} failed{}",
                self.total,
                slow.unwrap_or_default()
            ));
        }
    }
}
