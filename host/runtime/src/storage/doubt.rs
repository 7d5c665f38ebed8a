//! The record of a run that may have met bad data, which its results carry until that is known.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::thread::ThreadId;

use registry_core::Faults;
use registry_core::fork::Hold;
use registry_ir::Module;
use registry_ir::passes::Audit;
use smallvec::SmallVec;

use super::{BriefLock, Placed, Storage};

/// A module, with its nodes that can fault.
pub(crate) struct Audited {
    pub module: Module,
    pub audit: Audit,
}

/// One output of a run that may have met bad data, or have read the result of one that did.
#[derive(Clone)]
pub(crate) struct Doubt {
    pub run: Arc<Run>,
    /// Its position in [`Module::kept`].
    pub output: usize,
}

/// One run of a module.
pub(crate) struct Run {
    pub audited: Arc<Audited>,
    /// The thread that queued it.
    pub thread: ThreadId,
    /// What it keeps until it has a verdict.
    pub kept: BriefLock<Option<Arc<Kept>>>,
    /// How each output failed. It is empty if none did.
    pub verdict: OnceLock<Vec<Option<Arc<Failure>>>>,
}

impl Run {
    /// Gives it its verdict, unless it has one.
    pub fn decide(&self, verdict: Vec<Option<Arc<Failure>>>) {
        // A forked child must not find the cell half set.
        let _hold = Hold::take();
        self.verdict.get_or_init(|| verdict);
    }
}

/// What is needed to judge a run.
#[derive(Default)]
pub(crate) struct Kept {
    /// The doubts on its inputs, each with the input's position.
    pub inherited: SmallVec<[(usize, Doubt); 2]>,
    /// The positions that its nodes took.
    pub witnesses: SmallVec<[Placed; 1]>,
    /// The inputs of [`Audit::retained`].
    pub retained: Vec<Arc<Storage>>,
    /// The device memory that all this may hold back.
    pub bytes: usize,
}

/// Bad data that one op met.
pub(crate) struct Failure {
    pub faults: Faults,
    /// The op, and what was wrong.
    pub detail: String,
    /// The thread that queued the op.
    pub thread: ThreadId,
    /// Whether a read or a wait has returned it.
    pub reported: AtomicBool,
}

impl Doubt {
    pub fn failure(&self) -> Option<&Arc<Failure>> {
        self.run.verdict.get()?.get(self.output)?.as_ref()
    }

    pub fn is_open(&self) -> bool {
        self.run.verdict.get().is_none()
    }

    pub fn is_cleared(&self) -> bool {
        !self.is_open() && self.failure().is_none()
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.run, &other.run) && self.output == other.output
    }
}
