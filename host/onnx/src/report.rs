//! Joins the explanations or the profiles of a model's segments.

use std::cell::RefCell;

use registry_runtime::{Explanation, Profile, Result, Tensor};
use rustc_hash::FxHashSet;

use crate::segments::{Compiled, Observer};

/// An account of some segments, to which those of later segments can be added.
pub(crate) trait Report: Default {
    fn add(&mut self, graph: &Compiled, inputs: &[&Tensor]) -> Result<()>;
    fn explanation(&mut self) -> &mut Explanation;
}

impl Report for Explanation {
    fn add(&mut self, graph: &Compiled, inputs: &[&Tensor]) -> Result<()> {
        graph.explain(inputs).map(|later| self.append(later))
    }

    fn explanation(&mut self) -> &mut Explanation {
        self
    }
}

impl Report for Profile {
    fn add(&mut self, graph: &Compiled, inputs: &[&Tensor]) -> Result<()> {
        graph.profile(inputs).map(|later| self.append(later))
    }

    fn explanation(&mut self) -> &mut Explanation {
        &mut self.explanation
    }
}

#[derive(Default)]
pub(crate) struct Reporter<T> {
    whole: RefCell<T>,
    /// The segments and the driven nodes that are in the report already.
    seen: RefCell<FxHashSet<(bool, [usize; 2])>>,
}

impl<T> Reporter<T> {
    pub fn into_report(self) -> T {
        self.whole.into_inner()
    }
}

impl<T: Report> Observer for Reporter<T> {
    fn segment(&self, key: [usize; 2], graph: &Compiled, inputs: &[&Tensor]) -> Result<()> {
        let is_new = self.seen.borrow_mut().insert((true, key));
        if is_new { self.whole.borrow_mut().add(graph, inputs) } else { Ok(()) }
    }

    fn driven(&self, key: [usize; 2], label: &str, fallback: Option<&str>) {
        if self.seen.borrow_mut().insert((false, key)) {
            let place = fallback.map(|id| format!(", on {id}")).unwrap_or_default();
            self.whole.borrow_mut().explanation().module +=
                &format!("\n\nThe host drives {label}{place}.");
        }
    }
}
