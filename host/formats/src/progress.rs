//! Counting the bytes of a load as they are read.

use std::io::{self, Read};
use std::sync::Arc;

pub(crate) type Report = Arc<dyn Fn(u64, u64) + Send + Sync>;

/// How far a load of one or more tensors has come.
pub(crate) struct Progress {
    report: Option<Report>,
    done: u64,
    total: u64,
}

impl Progress {
    pub fn new(report: Option<Report>, total: u64) -> Self {
        let mut progress = Self { report, done: 0, total };
        progress.advance(0);
        progress
    }

    fn advance(&mut self, bytes: u64) {
        // An archive's member may have more bytes than its array.
        self.done = self.total.min(self.done + bytes);
        self.report.iter().for_each(|report| report(self.done, self.total));
    }

    /// `data`, with each read counted.
    pub fn counting<'a>(&'a mut self, data: &'a mut dyn Read) -> impl Read {
        Counted { data, progress: self }
    }
}

struct Counted<'a> {
    data: &'a mut dyn Read,
    progress: &'a mut Progress,
}

impl Read for Counted<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.data.read(into).inspect(|&count| self.progress.advance(count as u64))
    }
}
