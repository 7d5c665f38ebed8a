//! What a run of the suite found.

use std::fmt;

use serde::Serialize;

/// The results of one device.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The entry's id.
    pub device: String,
    /// What the results add up to.
    pub verdict: Verdict,
    /// How long the run took.
    pub seconds: f64,
    /// Each selected case, in the suite's order.
    pub cases: Vec<CaseResult>,
}

impl Report {
    /// The cases that ended with this status.
    pub fn with_status(&self, status: CaseStatus) -> impl Iterator<Item = &CaseResult> {
        self.cases.iter().filter(move |case| case.status == status)
    }
}

/// What a device's results add up to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Verdict {
    /// Something was tested, and nothing failed.
    Passed,
    /// A case failed.
    Failed,
    /// The device runs none of the selected work, so nothing is known.
    Untested,
}

/// How one case ended.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CaseResult {
    /// Its name, such as `softmax/f16/long-rows`. As a filter, that selects it.
    pub name: String,
    /// Whether it passed.
    pub status: CaseStatus,
    /// Why it didn't.
    pub message: Option<String>,
    /// The first wrong element, if that is why.
    pub mismatch: Option<Mismatch>,
    /// How long it took.
    pub seconds: f64,
}

/// Whether a case passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum CaseStatus {
    /// It did.
    Passed,
    /// The device gave a wrong answer or an error, or declined what it must run.
    Failed,
    /// The device doesn't run it, and needn't.
    Unsupported,
    /// The device was lost earlier, and could not be opened again.
    NotRun,
}

/// A wrong element. Values are text, since JSON has no NaN and no 64-bit integers.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Mismatch {
    /// Where it is.
    pub index: Vec<usize>,
    /// The reference's value, rounded to the dtype.
    pub expected: String,
    /// The device's value.
    pub actual: String,
    /// The absolute error allowed before that rounding.
    pub allowed_error: f64,
    /// The element at that index of each input that has the output's shape.
    pub inputs: Vec<String>,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at {:?}: expected {}", self.index, self.expected)?;
        if self.allowed_error > 0.0 {
            write!(f, " within {:.1e}", self.allowed_error)?;
        }
        write!(f, ", got {}", self.actual)?;
        if !self.inputs.is_empty() {
            write!(f, ", from {}", self.inputs.join(", "))?;
        }
        Ok(())
    }
}
