//! The process's resource limits, which workers inherit. A driver that meets one fails in ways that
//! look like its own fault.

use registry_core::{Cause, Reason};

use crate::text;

/// Drivers open dozens of files as they start, and few say so when they can't.
const FEW_FILES: u64 = 64;

/// The limits of `ulimit`. `None` is no limit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Limits {
    pub(crate) open_files: Option<u64>,
    pub(crate) file_bytes: Option<u64>,
}

impl Limits {
    #[cfg(unix)]
    pub(crate) fn current() -> Self {
        let soft = |resource| {
            let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
            // SAFETY: the call writes one record.
            let known = unsafe { libc::getrlimit(resource, &mut limit) } == 0;
            #[allow(clippy::useless_conversion, reason = "the type is narrower on some systems")]
            (known && limit.rlim_cur != libc::RLIM_INFINITY).then(|| u64::from(limit.rlim_cur))
        };
        Self { open_files: soft(libc::RLIMIT_NOFILE), file_bytes: soft(libc::RLIMIT_FSIZE) }
    }

    #[cfg(not(unix))]
    pub(crate) fn current() -> Self {
        Self::default()
    }

    /// `reason`, with a limit named as its cause if it is or may well be.
    pub(crate) fn blame(self, mut reason: Reason) -> Reason {
        if reason.remedy.as_ref().is_some_and(|remedy| remedy.contains("`ulimit -")) {
            return reason;
        }
        let (signal, output) = match &*reason.cause {
            Cause::ProbeCrashed { signal, output, .. } => (*signal, output.as_str()),
            _ => (None, ""),
        };
        let says = |words| reason.message.contains(words) || output.contains(words);
        let certain = |what: String, remedy| {
            Reason::failed(format!("{what}: {}", reason.message)).remedy(remedy)
        };
        // The system's loader gives the number of the error, and not its text.
        if let Some(files) = self.open_files
            && (says("Too many open files") || says(": Error 24"))
        {
            let what = format!("the limit of {files} open files was reached");
            return certain(what, "Raise it with `ulimit -n`, or close some files.").retryable();
        }
        if let Some(bytes) = self.file_bytes
            && (signal.is_some_and(is_file_size_signal) || says("File too large"))
        {
            let what = format!("the limit of {} on a file's size was reached", text::size(bytes));
            return certain(what, "Raise it with `ulimit -f`. It applies to shared memory too.");
        }
        if let Some(files) = self.open_files.filter(|&files| files < FEW_FILES)
            && may_come_from_a_driver(&reason.cause)
        {
            let otherwise = reason.remedy.take().map(|it| format!(" If that doesn't help: {it}"));
            reason.remedy = Some(format!(
                "The limit on open files is only {files}, which may be the cause: raise it with \
                 `ulimit -n`.{}",
                otherwise.unwrap_or_default()
            ));
        }
        reason
    }
}

#[cfg(unix)]
fn is_file_size_signal(signal: i32) -> bool {
    signal == libc::SIGXFSZ
}

#[cfg(not(unix))]
fn is_file_size_signal(_signal: i32) -> bool {
    false
}

fn may_come_from_a_driver(cause: &Cause) -> bool {
    matches!(
        cause,
        Cause::DriverNotFound { .. }
            | Cause::DriverNotReady { .. }
            | Cause::NoDevice { .. }
            | Cause::ProbeFailed { .. }
            | Cause::ProbeCrashed { .. }
            | Cause::LoadFailed { .. }
    )
}
