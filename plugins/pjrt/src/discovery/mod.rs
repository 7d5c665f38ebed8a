//! Finds PJRT libraries, starts them, and reports their devices or why they have none.

mod config;
mod entry;
mod library;
mod python;
mod reasons;
pub mod rocm;
mod search;

pub use entry::entry;
pub use library::{Family, Library};
pub use reasons::{no_device, start_failure};
pub use search::drivers;
