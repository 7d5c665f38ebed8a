//! `CUDA_VISIBLE_DEVICES`, which holds on every route to an NVIDIA card.
//!
//! A CUDA driver that works applies the mask itself, and this only explains the outcome. Without
//! one, [`Mask::resolve`] works out which cards the mask would have shown.

use registry_core::{Cause, Reason};

const VARIABLE: &str = "CUDA_VISIBLE_DEVICES";
const ORDER: &str = "CUDA_DEVICE_ORDER";

/// The variable's value.
#[derive(Clone, Debug)]
pub struct Mask {
    value: String,
    /// Whether CUDA numbers the cards by PCI address. By default it puts its guess at the fastest
    /// first, and promises nothing about the rest.
    in_bus_order: bool,
}

/// What is known of an NVIDIA card.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Card<'a> {
    /// Its UUID, in lower case and with no prefix.
    pub uid: Option<&'a str>,
    /// Its PCI address.
    pub pci: Option<&'a str>,
}

/// What a mask does to a card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visibility {
    /// The mask names it.
    Shown,
    /// The mask leaves it out.
    Hidden,
    /// The mask may name it, but only CUDA could say.
    Unresolved,
}

impl Mask {
    /// The mask of this process, if it has one.
    pub fn from_environment() -> Option<Self> {
        Some(Self {
            value: std::env::var_os(VARIABLE)?.to_string_lossy().into_owned(),
            in_bus_order: std::env::var_os(ORDER).is_some_and(|order| order == "PCI_BUS_ID"),
        })
    }

    fn items(&self) -> impl Iterator<Item = &str> {
        self.value.split(',').map(str::trim)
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

    /// What the mask does to each of `cards`. `complete` says that CUDA would count no others.
    pub fn resolve(&self, cards: &[Card<'_>], complete: bool) -> Vec<Visibility> {
        let mut by_bus: Vec<usize> = (0..cards.len()).collect();
        by_bus.sort_by_key(|&at| cards[at].pci);
        let has_order = self.in_bus_order && cards.iter().all(|card| card.pci.is_some());
        let can_count = complete && (has_order || cards.len() == 1);

        // The cards that the mask names for certain, and the numbers that may name any other.
        let (mut named, mut numbers) = (Vec::new(), Vec::new());
        for item in self.items() {
            let (list, found) = match item.parse::<usize>() {
                Ok(number) if complete && number >= cards.len() => break,
                Ok(number) if can_count => (&mut named, by_bus[number]),
                Ok(number) => (&mut numbers, number),
                Err(_) => match card_with_uuid(cards, item) {
                    Some(at) => (&mut named, at),
                    None => break,
                },
            };
            if list.contains(&found) {
                return vec![Visibility::Hidden; cards.len()];
            }
            list.push(found);
        }
        let has_uuids = self.items().any(|item| item.starts_with("GPU-"));
        let names_all = complete && numbers.len() == cards.len();
        let visibility = |at: usize| {
            if names_all || named.contains(&at) {
                Visibility::Shown
            } else if numbers.is_empty() && (cards[at].uid.is_some() || !has_uuids) {
                Visibility::Hidden
            } else {
                Visibility::Unresolved
            }
        };
        (0..cards.len()).map(visibility).collect()
    }

    /// Why the card `what` may not be used, if it may not. `uid` is its UUID.
    pub fn refusal(&self, visibility: Visibility, what: &str, uid: Option<&str>) -> Option<Reason> {
        let item = uid.map(|uid| format!("GPU-{uid}"));
        let mut reason = self.reason(what, item.as_deref());
        match visibility {
            Visibility::Shown => return None,
            Visibility::Hidden => {}
            Visibility::Unresolved => {
                reason.message = format!(
                    "{VARIABLE}={:?} can't be resolved without a working CUDA driver, so {what} \
                     is treated as hidden",
                    self.value
                );
                let example = item.map(|item| format!(" (this one is {item})")).unwrap_or_default();
                let order = format!("set {ORDER}=PCI_BUS_ID, ");
                let order = if self.in_bus_order { "" } else { &order };
                reason.remedy = Some(format!(
                    "Name the cards in {VARIABLE} by UUID{example}, {order}or mend CUDA."
                ));
            }
        }
        Some(reason)
    }

    /// The reason that `what` is hidden. `item` is what would show it.
    pub fn reason(&self, what: &str, item: Option<&str>) -> Reason {
        let cause =
            Cause::Hidden { variable: Some(VARIABLE.into()), value: Some(self.value.clone()) };
        let item = item.unwrap_or("the device's number or UUID");
        Reason::new(cause, format!("{VARIABLE}={:?} hides {what}", self.value))
            .remedy(format!("Unset {VARIABLE}, or put {item} in it."))
    }
}

/// The position of the only card whose UUID begins as `item` does, such as `GPU-3cf8`.
fn card_with_uuid(cards: &[Card<'_>], item: &str) -> Option<usize> {
    let start = item.strip_prefix("GPU-")?.to_ascii_lowercase();
    let mut found =
        (0..cards.len()).filter(|&at| cards[at].uid.is_some_and(|uid| uid.starts_with(&start)));
    found.next().filter(|_| found.next().is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A letter for each card: `y` if shown, `n` if hidden and `?` if unresolved.
    fn resolved(value: &str, in_bus_order: bool, cards: &[Card<'_>], complete: bool) -> String {
        let letter = |visibility| match visibility {
            Visibility::Shown => 'y',
            Visibility::Hidden => 'n',
            Visibility::Unresolved => '?',
        };
        let mask = Mask { value: value.into(), in_bus_order };
        mask.resolve(cards, complete).into_iter().map(letter).collect()
    }

    #[test]
    fn a_card_is_shown_only_if_the_mask_names_it_for_certain() {
        let card = |uid, pci| Card { uid: Some(uid), pci: Some(pci) };
        let cards = [card("a1ff", "0000:41:00.0"), card("a2ff", "0000:01:00.0")];
        for (value, by_default, by_bus) in [
            ("0", "??", "ny"),
            ("1,-1,0", "??", "yn"),
            ("1,0", "yy", "yy"),
            ("2,0", "nn", "nn"),
            ("0,0", "nn", "nn"),
            ("", "nn", "nn"),
            ("GPU-A2", "ny", "ny"),
            ("GPU-a", "nn", "nn"),
            ("GPU-a1ff, 0", "y?", "yy"),
            ("GPU-b,GPU-a1", "nn", "nn"),
            ("MIG-a1ff", "nn", "nn"),
        ] {
            assert_eq!(resolved(value, false, &cards, true), by_default, "{value:?}");
            assert_eq!(resolved(value, true, &cards, true), by_bus, "{value:?}");
        }
        assert_eq!(resolved("0", false, &cards[..1], true), "y");
        assert_eq!(resolved("0", true, &cards[..1], false), "?");
        assert_eq!(resolved("GPU-a1", true, &cards[..1], false), "y");
        assert_eq!(resolved("GPU-a1", true, &[Card::default()], true), "?");
    }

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
            let mask = Mask { value: value.into(), in_bus_order: false };
            assert_eq!((mask.may_hide_all(), mask.hides_all()), (may, must), "{value:?}");
        }
    }
}
