//! The WGSL front end that every route shares.
//!
//! naga parses and validates, but it trusts its input: it recurses once for each operator of a
//! chain, and expands constants without a bound. Drivers do the same with nested calls. A stack
//! overflow can't be caught, so this crate keeps such sources away from both, in four steps:
//!
//! 1. `guard` measures the tokens before anything is parsed.
//! 2. The rest runs on a thread whose stack suits what was measured, whatever the caller's is.
//! 3. naga's module is validated against the device's [`Capabilities`], and cut down to one entry
//!    point with its overrides evaluated and its variables where the [`Setup`] puts them.
//! 4. `size` measures that entry point as it would be with every call inlined.
//!
//! [`limits`] holds the figures. An emitter does its work inside [`with_shader`], so that it has the
//! same stack.
//!
//! ```
//! use registry_wgsl::{Capabilities, with_shader};
//!
//! let wgsl = "override width = 64; @compute @workgroup_size(width) fn main() {}";
//! let size = with_shader(wgsl, None, Capabilities::empty(), |it| it.entry().workgroup_size)?;
//! assert_eq!(size, [64, 1, 1]);
//! # Ok::<(), registry_wgsl::Error>(())
//! ```

mod error;
mod guard;
mod interface;
pub mod limits;
mod rewrite;
mod setup;
mod shader;
mod size;
mod specialise;
mod stack;
#[cfg(target_family = "wasm")]
mod write;

pub use error::Error;
pub use interface::scalar;
pub use naga::valid::Capabilities;
pub use setup::{Bindings, Setup};
pub use shader::{Shader, interface, with_module, with_setup, with_shader};
pub use size::Size;
#[cfg(target_family = "wasm")]
pub use {naga::Module, write::write};
