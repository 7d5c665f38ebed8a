//! What an application wants of a device.

use std::fmt;
use std::sync::Arc;

use registry_core::{BackendEntry, Cause, DType, Execution, Reason};

use super::selector::Term;
use crate::text;

type Policy = Arc<dyn Fn(&BackendEntry) -> Option<i64> + Send + Sync>;

/// A selector, and what its device must have. A plain string converts into one.
///
/// ```
/// use registry_host::{DType, Query, Registry};
///
/// let query = Query::new("gpu,cpu").dtype(DType::F64).reserve(1 << 20);
/// let choice = Registry::new().select(query)?;
/// println!("{}: {}", choice.entry.id, choice.reason);
/// # Ok::<(), registry_host::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Query {
    pub(super) selector: String,
    pub(super) low_power: bool,
    dtypes: Vec<DType>,
    capabilities: Vec<String>,
    reserve: u64,
    allow_partial: bool,
    policy: Option<Policy>,
}

impl Query {
    /// `selector` is `auto`, `gpu`, a kind (`cuda`), an entry's id (`wgpu:0`), a UUID or a PCI
    /// address, or several of these, separated by commas, in order of preference.
    pub fn new(selector: impl Into<String>) -> Self {
        Self {
            selector: selector.into(),
            low_power: false,
            dtypes: Vec::new(),
            capabilities: Vec::new(),
            reserve: 0,
            allow_partial: false,
            policy: None,
        }
    }

    /// Requires a dtype.
    pub fn dtype(mut self, dtype: DType) -> Self {
        self.dtypes.push(dtype);
        self
    }

    /// Requires a name in the entry's `caps`.
    pub fn capability(mut self, name: impl Into<String>) -> Self {
        self.capabilities.push(name.into());
        self
    }

    /// Refuses a device that is known to have fewer bytes free.
    pub fn reserve(mut self, bytes: u64) -> Self {
        self.reserve = bytes;
        self
    }

    /// Whether integrated GPUs come before discrete ones.
    pub fn low_power(mut self, low_power: bool) -> Self {
        self.low_power = low_power;
        self
    }

    /// Whether `auto` and `gpu` may pick a route that runs only some ops.
    pub fn allow_partial(mut self, allow: bool) -> Self {
        self.allow_partial = allow;
        self
    }

    /// Scores each route that meets the rest of the query. The highest score wins, `None` refuses
    /// the route, and the usual ranking breaks ties.
    pub fn policy(
        mut self,
        score: impl Fn(&BackendEntry) -> Option<i64> + Send + Sync + 'static,
    ) -> Self {
        self.policy = Some(Arc::new(score));
        self
    }

    /// The score of an entry that `term` matches, or why it won't do.
    pub(super) fn judge(&self, term: &Term, entry: &BackendEntry) -> Result<i64, Reason> {
        if let Some(reason) = entry.reason() {
            return Err(reason.clone());
        }
        let id = &entry.id;
        if term.is_open() && entry.execution == Some(Execution::None) {
            return Err(only_reports(id));
        }
        let partial = self.allow_partial && entry.execution == Some(Execution::Partial);
        if term.is_open() && entry.execution != Some(Execution::Full) && !partial {
            return Err(unmet("execution: full", format!("{id} doesn't run every op"))
                .remedy(format!("Ask for {id} by name.")));
        }
        if let Some(dtype) =
            self.dtypes.iter().find(|dtype| !entry.dtypes.contains(&dtype.stored()))
        {
            return Err(unmet(dtype.name(), format!("{id} has no {dtype}"))
                .remedy("Choose another device, or cast the data (--cast on the command line)."));
        }
        if let Some(name) = self.capabilities.iter().find(|name| !entry.caps.contains(name)) {
            return Err(unmet(name, format!("{id} lacks the capability `{name}`")));
        }
        check_reserve(entry, self.reserve)?;
        let score = self.policy.as_ref().map_or(Some(0), |policy| policy(entry));
        score.ok_or_else(|| unmet("policy", format!("the application's policy refuses {id}")))
    }
}

fn unmet(requirement: &str, message: String) -> Reason {
    Reason::new(Cause::RequirementUnmet { requirement: requirement.to_owned() }, message)
        .remedy("Choose another device, or ask for less.")
}

/// Why a route whose `execution` is `none` can't compute.
pub(crate) fn only_reports(id: &str) -> Reason {
    unmet("execution", format!("{id} only reports its device, and runs no ops"))
        .remedy("Choose another device, or install a backend that computes on this one.")
}

/// Refuses an entry that is known to have less than `reserve` bytes free.
pub(crate) fn check_reserve(entry: &BackendEntry, reserve: u64) -> Result<(), Reason> {
    let Some(free) = entry.mem_free.filter(|&free| free < reserve) else { return Ok(()) };
    let message = format!(
        "{} ({reserve} bytes) were to be reserved, and {} has {} ({free} bytes) free",
        text::size(reserve),
        entry.id,
        text::size(free),
    );
    Err(Reason::new(Cause::ReserveExceedsFree { reserve, free }, message)
        .remedy("Reserve less, or stop other work on the device.")
        .retryable())
}

impl fmt::Debug for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Query").field("selector", &self.selector).finish_non_exhaustive()
    }
}

impl From<&str> for Query {
    fn from(selector: &str) -> Self {
        Self::new(selector)
    }
}

impl From<String> for Query {
    fn from(selector: String) -> Self {
        Self::new(selector)
    }
}

impl From<&String> for Query {
    fn from(selector: &String) -> Self {
        Self::new(selector)
    }
}

impl From<&Query> for Query {
    fn from(query: &Query) -> Self {
        query.clone()
    }
}
