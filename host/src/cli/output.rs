//! Standard output, which only results reach.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Write};

use registry_discovery::table::{Style, Table};
use registry_discovery::text;
use serde::Serialize;

use super::failure::{Failure, Outcome};

fn wants_colour(stream: &impl IsTerminal) -> bool {
    let set = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    stream.is_terminal() && set("NO_COLOR").is_none() && set("TERM").is_none_or(|it| it != "dumb")
}

/// The real standard output, unbuffered.
///
/// A failed write is remembered and later ones are dropped, so that a closed pipe changes no exit
/// code. A command that would go on for ever asks [`is_closed`](Self::is_closed).
pub(super) struct Output {
    file: File,
    colour: bool,
    error: Option<io::Error>,
}

impl Output {
    pub(super) fn take() -> io::Result<Self> {
        let file = registry_discovery::take_stdout()?;
        Ok(Self { colour: wants_colour(&file), file, error: None })
    }

    /// Prints a line, with any control characters in it made harmless.
    pub(super) fn line(&mut self, line: impl Display) {
        self.styled(Style::Plain, line);
    }

    /// As [`line`](Self::line), in a style.
    pub(super) fn styled(&mut self, style: Style, line: impl Display) {
        let line = style.paint(&text::printable(&line.to_string()), self.colour);
        self.raw(&format!("{line}\n"));
    }

    pub(super) fn table(&mut self, table: &Table) {
        self.raw(&table.render(self.colour));
    }

    /// Prints indented JSON.
    pub(super) fn json(&mut self, value: &impl Serialize) {
        match serde_json::to_string_pretty(value) {
            Ok(json) => self.line(json),
            Err(error) => self.error = Some(error.into()),
        }
    }

    /// Prints `text` as it is.
    pub(super) fn raw(&mut self, text: &str) {
        if !self.is_closed() {
            self.error = self.file.write_all(text.as_bytes()).err();
        }
    }

    pub(super) fn has_colour(&self) -> bool {
        self.colour
    }

    /// Whether the output is a terminal that understands cursor movement.
    pub(super) fn can_redraw(&self) -> bool {
        self.file.is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
    }

    /// Whether nothing more can be printed.
    pub(super) fn is_closed(&self) -> bool {
        self.error.is_some()
    }

    pub(super) fn finish(self) -> Outcome {
        match self.error {
            Some(error) if error.kind() != ErrorKind::BrokenPipe => {
                Err(Failure::failed(format!("can't write to standard output: {error}")))
            }
            _ => Ok(()),
        }
    }
}
