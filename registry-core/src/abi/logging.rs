//! Carries a plugin's `log` records to the host. Each library has its own copy of that crate.

use std::sync::OnceLock;

use abi_stable::std_types::{ROption, RStr};
use log::{Level, LevelFilter, Log, Metadata, Record};

use super::v1::{HostTable, RawExtension};
use super::wire::contain;

pub static HOST: HostTable = HostTable { log: receive, log_level, extension };

extern "C" fn receive(level: u8, target: RStr<'_>, message: RStr<'_>) {
    let level = Level::iter().find(|&known| known as u8 == level).unwrap_or(Level::Trace);
    let text = message.as_str().replace(|c: char| c.is_control() && c != '\n', "\u{fffd}");
    // A logger that panics has nowhere to report it.
    let _ = contain(|| log::log!(target: target.as_str(), level, "{text}"));
}

extern "C" fn log_level() -> u8 {
    log::max_level() as u8
}

extern "C" fn extension(_name: RStr<'_>) -> ROption<RawExtension> {
    ROption::RNone
}

struct Forward(&'static HostTable);

impl Log for Forward {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.level() as u8 <= (self.0.log_level)()
    }

    fn log(&self, record: &Record<'_>) {
        let message = record.args().to_string();
        (self.0.log)(record.level() as u8, record.target().into(), message.as_str().into());
    }

    fn flush(&self) {}
}

/// Sends this library's records to `host`.
pub fn forward_to(host: &'static HostTable) {
    static LOGGER: OnceLock<Forward> = OnceLock::new();
    // It is already set if the plugin loads twice or chose a logger of its own.
    let _ = log::set_logger(LOGGER.get_or_init(|| Forward(host)));
    let wanted = (host.log_level)();
    let level = LevelFilter::iter().find(|&level| level as u8 == wanted);
    log::set_max_level(level.unwrap_or(LevelFilter::Trace));
}
