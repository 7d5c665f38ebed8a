//! `CUDA_VISIBLE_DEVICES`. The driver applies it; this only explains the outcome.

use registry_core::{Cause, Reason};

const VARIABLE: &str = "CUDA_VISIBLE_DEVICES";

/// The variable's value.
#[derive(Clone, Debug)]
pub struct Mask(String);

impl Mask {
    pub fn from_environment() -> Option<Self> {
        std::env::var_os(VARIABLE).map(|value| Self(value.to_string_lossy().into_owned()))
    }

    fn items(&self) -> impl Iterator<Item = &str> {
        self.0.split(',').map(str::trim)
    }

    /// Whether it could leave no device on a machine that has one. The driver stops at the first
    /// item that names none, and refuses a mask that names one twice.
    pub fn may_hide_all(&self) -> bool {
        let repeats = self.items().enumerate().any(|(at, item)| {
            !item.is_empty() && self.items().take(at).any(|earlier| earlier == item)
        });
        self.items().next() != Some("0") || repeats
    }

    /// Whether it leaves no device on any machine, as an empty one and `-1` do.
    pub fn hides_all(&self) -> bool {
        let first = self.items().next().unwrap_or_default();
        let is_uuid = first.starts_with("GPU-") || first.starts_with("MIG-");
        !is_uuid && !first.starts_with(|c: char| c.is_ascii_digit())
    }

    /// The reason that `what` is hidden. `item` is what would show it.
    pub fn reason(&self, what: &str, item: Option<&str>) -> Reason {
        let cause = Cause::Hidden { variable: Some(VARIABLE.into()), value: Some(self.0.clone()) };
        let item = item.unwrap_or("the device's number or UUID");
        Reason::new(cause, format!("{VARIABLE}={:?} hides {what}", self.0))
            .remedy(format!("Unset {VARIABLE}, or put {item} in it."))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_is_blamed_only_if_it_can_leave_nothing() {
        for (value, may, must) in [
            ("", true, true),
            ("-1", true, true),
            ("NoDevFiles", true, true),
            ("7", true, false),
            ("GPU-3cf8", true, false),
            ("0,0", true, false),
            ("0", false, false),
            ("0,-1,", false, false),
        ] {
            let mask = Mask(value.into());
            assert_eq!((mask.may_hide_all(), mask.hides_all()), (may, must), "{value:?}");
        }
    }
}
