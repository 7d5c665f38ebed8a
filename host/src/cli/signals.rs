//! Removing unfinished files when a signal ends the command.

use std::io;

use crate::files::WholeFile;

/// From now on, a signal that ends the process first removes the files that are being written.
#[cfg(unix)]
pub(super) fn abandon_files_on_signal() -> io::Result<()> {
    use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};

    // Under `nohup`, or in a shell's background job, some are ignored and must stay so.
    let ending = [SIGHUP, SIGINT, SIGQUIT, SIGTERM].into_iter().filter(|&it| !is_ignored(it));
    // Once SIGXFSZ is caught, a write past the limit on a file's size is an ordinary error.
    let mut signals = signal_hook::iterator::Signals::new(ending.chain([SIGXFSZ]))?;
    let watch = move || {
        if let Some(signal) = signals.forever().find(|&signal| signal != SIGXFSZ) {
            WholeFile::abandon_all();
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    };
    std::thread::Builder::new().name("signals".into()).spawn(watch).map(drop)
}

#[cfg(unix)]
fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// From now on, Ctrl-C first removes the files that are being written.
#[cfg(windows)]
pub(super) fn abandon_files_on_signal() -> io::Result<()> {
    use signal_hook::consts::SIGINT;
    use signal_hook::low_level::{emulate_default_handler, register};

    let handler = || {
        WholeFile::abandon_all();
        let _ = emulate_default_handler(SIGINT);
    };
    // SAFETY: Windows runs this handler on a new thread, where it may lock and allocate.
    unsafe { register(SIGINT, handler) }.map(drop)
}
