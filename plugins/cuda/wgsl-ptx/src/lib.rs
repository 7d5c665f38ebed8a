//! Translates WGSL compute shaders to PTX.

mod kernel;

pub use kernel::{Arg, Error, Kernel, Options};

/// Translates one compute entry point of `wgsl`.
pub fn translate(wgsl: &str, options: &Options) -> Result<Kernel, Error> {
    let message = format!("can't translate {} bytes of WGSL for sm_{}", wgsl.len(), options.sm);
    Err(Error { line: None, message })
}
