//! Records the launches of an op while the planner works them out.

use crate::{LaunchList, Resource, Target};

/// Collects launches, and lends them scratch buffers.
pub(crate) struct Recorder<'a> {
    pub target: &'a Target,
    pub list: LaunchList,
    idle: Vec<usize>,
}

impl<'a> Recorder<'a> {
    pub fn new(target: &'a Target) -> Self {
        Self { target, list: LaunchList::default(), idle: Vec::new() }
    }

    /// A buffer of at least `bytes`, which holds anything.
    pub fn scratch(&mut self, bytes: u64) -> Resource {
        let sizes = &mut self.list.scratch;
        let index = self.idle.pop().unwrap_or_else(|| {
            sizes.push(0);
            sizes.len() - 1
        });
        sizes[index] = sizes[index].max(bytes.next_multiple_of(16));
        Resource::Scratch(index)
    }

    /// Lets later launches reuse a scratch buffer.
    pub fn release(&mut self, scratch: Resource) {
        if let Resource::Scratch(index) = scratch {
            self.idle.push(index);
        }
    }
}
