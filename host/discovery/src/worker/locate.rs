//! Finds the program that a worker runs.

use std::env::consts::EXE_SUFFIX;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use registry_core::{Cause, Reason};

use super::os;
use crate::plugins::directories::INSTALLED;
use crate::plugins::{Origin, permissions};

static THIS_PROGRAM_SERVES: AtomicBool = AtomicBool::new(false);

/// Records that this program's `main` serves worker requests.
pub(crate) fn offer_this_program() {
    THIS_PROGRAM_SERVES.store(!os::is_privileged(), Ordering::Relaxed);
}

/// The programs that can be workers for one registry.
#[derive(Clone, Debug)]
pub(crate) struct Programs {
    configured: Option<PathBuf>,
    installed: Option<PathBuf>,
}

impl Programs {
    pub(crate) fn find(configured: Option<PathBuf>, directories: &[PathBuf]) -> Self {
        Self { configured, installed: directories.iter().find_map(|path| installed_with(path)) }
    }

    /// The program that can run this backend, if any can.
    pub(crate) fn serving(&self, origin: &Origin) -> Option<PathBuf> {
        match origin {
            Origin::Linked(_) => this_program(),
            Origin::File { .. } => {
                self.configured.clone().or_else(this_program).or_else(|| self.installed.clone())
            }
        }
    }

    /// The program that can host a device of this backend. Every worker has the CPU backend.
    pub(crate) fn hosting(&self, origin: &Origin) -> Option<PathBuf> {
        let other = self.configured.as_ref().or(self.installed.as_ref());
        self.serving(origin).or_else(|| other.filter(|_| origin.is_driverless()).cloned())
    }
}

fn this_program() -> Option<PathBuf> {
    if !THIS_PROGRAM_SERVES.load(Ordering::Relaxed) {
        return None;
    }
    // Once an upgrade has replaced the file, Linux can still start the code that is running.
    let named = std::env::current_exe().ok();
    named.into_iter().chain([PathBuf::from("/proc/self/exe")]).find(|path| path.exists())
}

/// The `registry-host` command of the tree that a plugin directory belongs to.
fn installed_with(directory: &Path) -> Option<PathBuf> {
    let depth = Path::new(INSTALLED).components().count();
    let prefix = directory.ancestors().nth(depth).filter(|_| directory.ends_with(INSTALLED))?;
    let program = prefix.join("bin").join(format!("registry-host{EXE_SUFFIX}"));
    (program.is_file() && permissions::check(&program).is_ok()).then_some(program)
}

/// Why `subject` can't be run outside the application.
pub(crate) fn no_worker(subject: &dyn std::fmt::Display) -> Reason {
    let cause = Cause::RequirementUnmet { requirement: "isolation".to_owned() };
    Reason::new(
        cause,
        format!("{subject} must run in a process of its own, and there is no worker"),
    )
    .remedy(
        "Call `registry_host::worker_entry()` first in the application's `main`. For a plugin \
         file, the `registry-host` command can be set as the worker instead.",
    )
}
