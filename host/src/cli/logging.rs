//! Sends the libraries' log records to standard error.

use std::io::stderr;

use tracing_subscriber::EnvFilter;

/// Our own warnings, but not those of the graphics libraries, which warn about every absent driver.
const DEFAULT_FILTER: &str = "off,registry=warn";

pub(super) fn start() {
    let wanted = std::env::var("REGISTRY_HOST_LOG").ok().filter(|filter| !filter.is_empty());
    let filter = EnvFilter::new(wanted.as_deref().unwrap_or(DEFAULT_FILTER));
    let logger = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(stderr)
        .log_internal_errors(false)
        .with_ansi(super::output::wants_colour(&stderr()));
    // It fails only if the embedding program has a logger, which then gets the records.
    let _ = match wanted {
        Some(_) => logger.with_timer(tracing_subscriber::fmt::time::uptime()).try_init(),
        None => logger.without_time().with_target(false).try_init(),
    };
}
