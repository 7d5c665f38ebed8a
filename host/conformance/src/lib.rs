//! The conformance suite: proves a device against an independent `f64` reference.
//!
//! ```
//! use registry_host::check::{Suite, Verdict};
//!
//! let device = registry_host::Registry::new().open("cpu")?;
//! let report = Suite::new().filter("relu").run(&device);
//! assert_eq!(report.verdict, Verdict::Passed);
//! # Ok::<(), registry_host::Error>(())
//! ```

mod array;
mod call;
mod case;
mod cases;
mod compare;
mod guard;
mod input;
mod layout;
mod random;
mod raw;
mod reference;
mod report;
mod runner;
mod tolerance;

pub use report::{CaseResult, CaseStatus, Mismatch, Report, Verdict};

use registry_runtime::{Device, Result};

/// What a running suite tells its observer, from any of its threads.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The case of this name began. It begins again if it was running when the device was lost.
    Started(&'a str),
    /// A case ended. Each selected case does so once.
    Finished(&'a CaseResult),
}

type Observer<'a> = Box<dyn Fn(Event<'_>) + Sync + 'a>;
type Opener<'a> = Box<dyn Fn() -> Result<Device> + Sync + 'a>;

/// Which cases to run, and how.
#[derive(Default)]
#[must_use]
pub struct Suite<'a> {
    filters: Vec<String>,
    skipped: Vec<String>,
    full: bool,
    decomposed: bool,
    seed: u64,
    jobs: Option<usize>,
    observer: Option<Observer<'a>>,
    reopen: Option<Opener<'a>>,
}

impl<'a> Suite<'a> {
    /// The default set, with seed 0.
    pub fn new() -> Self {
        Self::default()
    }

    /// Selects the cases whose names hold `parts` between slashes, such as `matmul` or `sum/f16`.
    /// Each call selects more. With none, every case runs.
    pub fn filter(mut self, parts: &str) -> Self {
        self.filters.push(slashed(parts));
        self
    }

    /// Leaves out the cases that [`filter`](Self::filter) would select.
    pub fn skip(mut self, parts: &str) -> Self {
        self.skipped.push(slashed(parts));
        self
    }

    /// Adds the large sizes, more shapes and more random programs.
    pub fn full(mut self, full: bool) -> Self {
        self.full = full;
        self
    }

    /// Hides the backend's own kernels, so that every op runs as primitives.
    pub fn decomposed(mut self, decomposed: bool) -> Self {
        self.decomposed = decomposed;
        self
    }

    /// Picks the inputs and the random programs. One seed gives the same ones on every device.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// How many cases run at once. The default is one for each core, up to 16.
    pub fn jobs(mut self, jobs: usize) -> Self {
        self.jobs = Some(jobs.max(1));
        self
    }

    /// Calls `observer` as cases begin and end.
    pub fn observe(mut self, observer: impl Fn(Event<'_>) + Sync + 'a) -> Self {
        self.observer = Some(Box::new(observer));
        self
    }

    /// Lets the run go on after a case loses the device, on the one that `open` gives.
    pub fn reopen_with(mut self, open: impl Fn() -> Result<Device> + Sync + 'a) -> Self {
        self.reopen = Some(Box::new(open));
        self
    }

    /// The names of the selected cases.
    pub fn names(&self) -> Vec<String> {
        self.selected().into_iter().map(|case| case.name).collect()
    }

    /// Runs every selected case. Nothing else may use the device meanwhile, since some cases raise
    /// faults on it.
    pub fn run(&self, device: &Device) -> Report {
        runner::run(self, &self.selected(), device)
    }

    fn selected(&self) -> Vec<case::Case> {
        let mut cases = cases::all(self.full);
        cases.retain(|case| {
            let name = slashed(&case.name);
            let matches = |list: &[String]| list.iter().any(|parts| name.contains(parts));
            (self.filters.is_empty() || matches(&self.filters)) && !matches(&self.skipped)
        });
        cases
    }
}

/// With a slash at each end, so that only whole parts of a name match.
fn slashed(parts: &str) -> String {
    format!("/{}/", parts.trim_matches('/'))
}
