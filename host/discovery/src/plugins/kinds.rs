//! The kinds of backend that the host knows by name.

/// The backend that computes on the host's processors. It is always linked in and has no driver.
pub const CPU: &str = "cpu";

/// The backends that every report mentions, in the order that it lists them.
pub const WELL_KNOWN: [&str; 4] = [CPU, "cuda", "wgpu", "pjrt"];

/// The kind of a file that doesn't say what it is.
pub const UNKNOWN_KIND: &str = "unknown";

/// Sorts kinds as the report lists them: the well-known, the rest by name, then stray files.
pub(crate) fn listing_order(kind: &str) -> (usize, bool, String) {
    let known = WELL_KNOWN.iter().position(|&known| known == kind);
    (known.unwrap_or(WELL_KNOWN.len()), kind == UNKNOWN_KIND, kind.to_owned())
}
