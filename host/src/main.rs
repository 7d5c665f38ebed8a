//! The `registry-host` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    registry_host::worker_entry();
    registry_host::cli::main(std::env::args_os(), registry_host::Registry::builder()).into()
}
