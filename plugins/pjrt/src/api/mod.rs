//! The PJRT C interface: checked calls, then types that own what the library hands out.

/// Calls an entry of a library's table, and gives back its arguments with the results filled in.
macro_rules! call {
    ($api:expr, $entry:ident, $args:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {
        $api.call(
            stringify!($entry),
            $api.table.$entry,
            pjrt_sys::$args { $($field $(: $value)?,)* ..Default::default() },
        )
    };
}

mod buffer;
mod client;
mod describe;
mod error;
mod event;
mod executable;
mod table;
mod values;

pub use buffer::Buffer;
pub use client::{Client, Device};
pub use describe::{Description, Memory, Platform};
pub use error::{Code, Error};
pub use executable::Executable;
pub use table::{Api, LoadError, Version};
pub use values::Setting;
