//! Translates WGSL compute shaders to PTX.
//!
//! naga parses and validates. `lower` then walks the entry point once, inlining calls, folding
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

mod front;
mod kernel;
mod lower;
mod ptx;

pub use kernel::{Arg, Error, Kernel, Options};

/// Enough for the deepest source that `front` lets through. Untouched pages cost nothing.
const STACK_BYTES: usize = 256 << 20;

/// Translates one compute entry point of `wgsl`.
pub fn translate(wgsl: &str, options: &Options) -> Result<Kernel, Error> {
    let work = || {
        let target = ptx::Target::for_device(options.sm)?;
        let shader = front::Shader::parse(wgsl, options.entry)?;
        lower::kernel(&shader, target, options.trusted)
    };
    // Parsing and lowering both recurse, and the caller's stack may be small.
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name("wgsl-ptx".into()).stack_size(STACK_BYTES);
        let running = thread
            .spawn_scoped(scope, work)
            .map_err(|error| Error::new(format!("can't start the translator's thread: {error}")))?;
        running.join().map_err(|_| Error::new("the translator failed on this source: a bug"))?
    })
}
