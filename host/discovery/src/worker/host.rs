//! The worker's side of the conversation.

use std::io::{self, Read, Write};
use std::sync::OnceLock;

use log::{LevelFilter, Log, Metadata, Record};
use registry_core::sync::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::os;
use super::protocol::{Hello, LogRecord, Request, VERSION};
use crate::wire::{self, MAX_REQUEST_BYTES, Tag};

/// Greets the host. This gives its request, the stream of what else it sends, and the way back.
pub(crate) fn accept() -> io::Result<(Request, impl Read + Send + 'static, &'static Host)> {
    static HOST: OnceLock<Host> = OnceLock::new();

    if os::is_privileged() {
        return Err(io::Error::other("this program has more rights than its user"));
    }
    let (mut requests, mut replies) = os::connect_to_host()?;
    Hello { protocol: VERSION, log_level: 0 }.send(&mut replies)?;
    let mut body = Vec::new();
    wire::read_frame(&mut requests, MAX_REQUEST_BYTES, &mut body)?;
    let hello = Hello::parse(&body)?;
    if hello.protocol != VERSION {
        return Err(io::Error::other(format!("the host speaks protocol {}", hello.protocol)));
    }
    let host = HOST.get_or_init(|| Host(Mutex::new(Box::new(replies))));
    // A logger that the application set first prints, and the host keeps the end of that.
    let _ = log::set_logger(host);
    let level = LevelFilter::iter().find(|&level| level as usize == hello.log_level);
    log::set_max_level(level.unwrap_or(LevelFilter::Trace));
    Ok((receive(&mut requests, &mut body)?, requests, host))
}

/// The host's next message. `body` is room for its bytes, which the caller may use again.
pub(crate) fn receive<T: DeserializeOwned>(
    requests: &mut impl Read,
    body: &mut Vec<u8>,
) -> io::Result<T> {
    wire::read_frame(requests, MAX_REQUEST_BYTES, body)?;
    wire::decode(body)
}

/// The stream to the host, which carries replies and the records of any thread.
pub(crate) struct Host(Mutex<Box<dyn Write + Send>>);

impl Host {
    pub(crate) fn reply(&self, message: &impl Serialize) -> io::Result<()> {
        wire::send(&mut *self.0.lock(), Tag::Message, message)
    }
}

impl Log for Host {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &Record<'_>) {
        const MAX_CHARS: usize = 1 << 16;
        let record = LogRecord {
            level: record.level() as usize,
            target: record.target().to_owned(),
            message: record.args().to_string().chars().take(MAX_CHARS).collect(),
        };
        // With the host gone there is nobody to tell.
        let _ = wire::send(&mut *self.0.lock(), Tag::Log, &record);
    }

    fn flush(&self) {}
}
