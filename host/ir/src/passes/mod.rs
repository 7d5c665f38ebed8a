//! The compiler's passes, in the order in which a graph goes through them. A single op needs only
//! [`audit`] and [`lower`].

mod audit;
mod channels;
mod epilogue;
mod fold;
mod lower;
mod patterns;
mod place;
mod simplify;

pub use audit::{Audit, Check, Evidence, audit};
pub use channels::keep_channels_last;
pub use fold::{Folded, fingerprints, fold_constants};
pub use lower::lower;
pub use patterns::{rewrite_patterns, rewrite_patterns_with};
pub use place::{Placer, Region, Why};
pub use simplify::{extract, simplify};
