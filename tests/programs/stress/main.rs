//! An application that is hard on its devices. Each scenario has a process to itself, so that it
//! can count that process's descriptors, children and memory. It panics if anything is wrong.
//!
//! ```text
//! stress PLUGIN_DIR kills COUNT SELECTOR
//! stress PLUGIN_DIR threads SECONDS SELECTOR...
//! stress PLUGIN_DIR memory SELECTOR
//! stress PLUGIN_DIR parent FILE [fork]
//! ```

mod kills;
mod memory;
mod parent;
mod threads;
mod work;

use registry_host::{OpenOptions, Registry};

fn isolated() -> OpenOptions {
    OpenOptions::new().isolate(true)
}

fn main() {
    registry_host::worker_entry();
    // SAFETY: no handler is involved. This is how a C application starts.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let registry = Registry::builder().default_plugins(false).plugin_dir(args[0]).build();
    match args[1..] {
        ["kills", count, selector] => kills::run(&registry, selector, count.parse().unwrap()),
        ["threads", seconds, ref selectors @ ..] => {
            threads::run(&registry, selectors, seconds.parse().unwrap());
        }
        ["memory", selector] => memory::run(&registry, selector),
        ["parent", file] => parent::run(&registry, file, false),
        ["parent", file, "fork"] => parent::run(&registry, file, true),
        _ => panic!("no such scenario: {args:?}"),
    }
}
