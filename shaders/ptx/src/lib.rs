//! Translates WGSL compute shaders to PTX.
//!
//! The front end, `registry-wgsl`, parses and validates. `lower` then walks the entry point once, inlining calls, folding
//! integer constants and unrolling short loops, so that locals become registers. `ptx` knows the
//! instructions and nothing of naga. All other optimisation is left to the driver's compiler.
//!
//! ```
//! use registry_wgsl_ptx::{Arg, Options, translate};
//!
//! let wgsl = "
//!     @group(0) @binding(0) var<storage, read_write> x: array<f32>;
//!     @compute @workgroup_size(64)
//!     fn main(@builtin(global_invocation_id) id: vec3u) { x[id.x] *= 2.0; }";
//! let kernel = translate(wgsl, &Options { entry: None, sm: 90, trusted: false })?;
//! assert_eq!(kernel.args, [Arg::Pointer { binding: 0 }, Arg::Length { binding: 0 }]);
//! # Ok::<(), registry_wgsl_ptx::Error>(())
//! ```

mod kernel;
mod lower;
mod ptx;

pub use kernel::{Arg, Kernel, Options};
pub use registry_wgsl::Error;
use registry_wgsl::{Capabilities, with_shader};

/// Translates one compute entry point of `wgsl`.
pub fn translate(wgsl: &str, options: &Options) -> Result<Kernel, Error> {
    let target = ptx::Target::for_device(options.sm)?;
    // What has no translation is let through here, to be refused by name if it is used.
    let capabilities = Capabilities::all() - Capabilities::SHADER_INT16;
    with_shader(wgsl, options.entry, capabilities, |shader| {
        lower::kernel(&shader, target, options.trusted)
    })?
}
