//! What a plugin file says about itself, in a section that is read without running it.
//!
//! The section holds UTF-8 lines of `key=value` after a fixed first line, padded with zero bytes.

use serde::Serialize;

/// The size of the section.
pub const METADATA_BYTES: usize = 1024;
/// The section's name in ELF and PE files, and in Mach-O files.
pub const SECTION_NAMES: [&str; 2] = [".regplug", "__regplug"];
const FIRST_LINE: &str = "registry-host plugin\n";

/// A backend's name and version.
#[derive(Clone, Copy, Debug)]
pub struct BackendInfo {
    kind: &'static str,
    version: &'static str,
    description: &'static str,
    adopts: &'static str,
}

impl BackendInfo {
    /// `kind` begins entry ids.
    ///
    /// # Panics
    ///
    /// Unless `kind` is 1 to 32 of `a-z`, `0-9`, `-` and `_`. This and the other setters also panic
    /// on a control character, such as a line break. In a constant, that stops the build.
    pub const fn new(kind: &'static str, version: &'static str) -> Self {
        assert!(is_kind(kind), "a kind is 1 to 32 of a-z, 0-9, - and _");
        Self { kind, version: one_line(version), description: "", adopts: "" }
    }

    /// Says in one line what the backend drives.
    #[must_use]
    pub const fn description(mut self, description: &'static str) -> Self {
        self.description = one_line(description);
        self
    }

    /// Asks for the libraries in the plugin directories that are not plugins and export `symbol`.
    /// They arrive in [`HostConfig::adopted_libraries`](crate::HostConfig::adopted_libraries).
    #[must_use]
    pub const fn adopts(mut self, symbol: &'static str) -> Self {
        self.adopts = one_line(symbol);
        self
    }

    /// The backend's name.
    pub const fn kind(&self) -> &'static str {
        self.kind
    }
}

/// A line break would start another key of the section, and a zero byte would end it.
const fn one_line(text: &'static str) -> &'static str {
    let mut at = 0;
    while at < text.len() {
        assert!(!text.as_bytes()[at].is_ascii_control(), "a backend's info is text of one line");
        at += 1;
    }
    text
}

const fn is_kind(kind: &str) -> bool {
    let bytes = kind.as_bytes();
    let mut at = 0;
    while at < bytes.len() {
        if !matches!(bytes[at], b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_') {
            return false;
        }
        at += 1;
    }
    0 < at && at <= 32
}

/// The contents of the section.
pub const fn metadata(info: &BackendInfo) -> [u8; METADATA_BYTES] {
    let parts = [
        FIRST_LINE,
        "abi=1\ncore=",
        env!("CARGO_PKG_VERSION"),
        "\nkind=",
        info.kind,
        "\nversion=",
        info.version,
        "\nadopts=",
        info.adopts,
        "\ndescription=",
        info.description,
        "\n",
    ];
    let mut section = [0; METADATA_BYTES];
    let (mut part, mut end) = (0, 0);
    while part < parts.len() {
        let bytes = parts[part].as_bytes();
        assert!(end + bytes.len() <= METADATA_BYTES, "the backend's description is too long");
        section.split_at_mut(end).1.split_at_mut(bytes.len()).0.copy_from_slice(bytes);
        end += bytes.len();
        part += 1;
    }
    section
}

/// A parsed section.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Metadata {
    /// The version of the binary interface.
    pub abi: u32,
    /// The version of `registry-core` that it was built with.
    pub core: String,
    /// The backend's name.
    pub kind: String,
    /// The backend's version.
    pub version: String,
    /// What it drives.
    pub description: String,
    /// The symbol of the libraries that it adopts.
    pub adopts: Option<String>,
}

impl Metadata {
    /// Reads a section, ignoring keys that it doesn't know.
    pub fn parse(section: &[u8]) -> Option<Self> {
        let text = std::str::from_utf8(section.split(|&byte| byte == 0).next()?).ok()?;
        let lines = text.strip_prefix(FIRST_LINE)?;
        let field = |key| lines.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
        let text = |key| field(key).unwrap_or_default().to_owned();
        Some(Self {
            abi: field("abi")?.parse().ok()?,
            core: text("core"),
            kind: field("kind").filter(|kind| is_kind(kind))?.to_owned(),
            version: text("version"),
            description: text("description"),
            adopts: Some(text("adopts")).filter(|symbol| !symbol.is_empty()),
        })
    }

    /// The metadata of a linked backend.
    pub fn of(info: &BackendInfo) -> Self {
        Self {
            abi: crate::ABI_VERSION,
            core: env!("CARGO_PKG_VERSION").to_owned(),
            kind: info.kind.to_owned(),
            version: info.version.to_owned(),
            description: info.description.to_owned(),
            adopts: Some(info.adopts.to_owned()).filter(|symbol| !symbol.is_empty()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;

    use super::*;

    #[test]
    fn the_section_reads_back() {
        let info = BackendInfo::new("acme", "1.0=β").description("Acme's cards").adopts("Acme");
        assert_eq!(Metadata::parse(&metadata(&info)), Some(Metadata::of(&info)));
    }

    #[test]
    fn no_text_can_add_a_key_to_the_section() {
        let plain = BackendInfo::new("acme", "1.0");
        assert!(catch_unwind(|| BackendInfo::new("acme", "1.0\nadopts=main")).is_err());
        assert!(catch_unwind(|| plain.adopts("main\ndescription=Other")).is_err());
        assert!(catch_unwind(|| plain.description("Cut\0short")).is_err());
    }
}
