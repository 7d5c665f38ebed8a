//! Child processes that run a backend's code, so that a broken driver can't harm the application.
//!
//! The host starts a [`Worker`] with a [`Request`], which the child's [`worker_entry`] serves.

mod channel;
mod locate;
mod os;
mod process;
mod protocol;
mod reaper;
mod serve;
mod tail;

pub(crate) use locate::Programs;
pub(crate) use os::end_own_family;
#[cfg(feature = "cli")]
pub(crate) use os::take_stdout;
pub(crate) use process::{Ending, Worker};
pub(crate) use protocol::{Request, probed_at_once};
pub(crate) use reaper::settle;
pub(crate) use serve::{Host, serve_if_asked};

/// Lets the application be its own worker. Call it first in `main`.
///
/// The registry then probes each driver in a new copy of the application, where this call does the
/// probe and ends the process. Otherwise it returns at once.
pub fn worker_entry() {
    serve_if_asked(std::env::args_os().nth(1).as_deref());
    locate::offer_this_program();
}
