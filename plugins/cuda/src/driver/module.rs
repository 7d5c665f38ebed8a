//! Compiling PTX, and launching the result.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::Arc;

use registry_core::DeviceError;

use super::library::text_of;
use super::table::{Handle, LaunchConfig};
use super::{Current, Error, Queue, code};

const JIT_ERROR_LOG_BUFFER: c_int = 5;
const JIT_ERROR_LOG_BUFFER_SIZE_BYTES: c_int = 6;
const MAX_DYNAMIC_SHARED_SIZE_BYTES: c_int = 8;
const LOG_BYTES: usize = 16 << 10;

/// A refusal by the driver's compiler.
#[derive(Clone, Debug)]
pub struct JitError {
    pub error: Error,
    pub log: String,
}

/// The shape of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// Dynamic shared memory.
    pub shared_bytes: u32,
}

/// A kernel and the module that holds it. Dropping it waits for queued work.
pub struct Function {
    pub(super) handle: Handle,
    module: Handle,
    queue: Arc<Queue>,
}

impl Current<'_> {
    /// Compiles `ptx`, and finds its kernel `entry`.
    pub fn compile(&self, ptx: &CStr, entry: &CStr) -> Result<Function, JitError> {
        let (cuda, mut module) = (self.queue.cuda, Handle::NULL);
        let mut log = vec![0u8; LOG_BYTES];
        let mut options = [JIT_ERROR_LOG_BUFFER, JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        // An option that is an integer travels in the pointer itself.
        let mut values = [log.as_mut_ptr().cast(), without_provenance_mut(LOG_BYTES)];
        let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
        // SAFETY: there are two options, and the log is as long as they say.
        let code =
            unsafe { (cuda.core.module_load)(&mut module, ptx.as_ptr(), 2, options, values) };
        let refused = |error| JitError { error, log: text_of(&log) };
        cuda.check("cuModuleLoadDataEx", code).map_err(refused)?;

        let mut function = Function { handle: Handle::NULL, module, queue: self.queue.clone() };
        // SAFETY: the module is loaded, and it writes one handle.
        let code =
            unsafe { (cuda.core.module_function)(&mut function.handle, module, entry.as_ptr()) };
        cuda.check("cuModuleGetFunction", code).map_err(refused)?;
        Ok(function)
    }

    /// Queues a launch.
    ///
    /// # Safety
    ///
    /// `params` points at a value of the right size for each of the kernel's parameters.
    #[inline]
    pub unsafe fn launch(
        &self,
        function: &Function,
        geometry: &Geometry,
        params: *mut *mut c_void,
    ) -> Result<(), DeviceError> {
        let Geometry { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes } = *geometry;
        let (launch, kernel, stream) = (self.core().launch, function.handle, self.queue.stream);
        // SAFETY: the handles are live, and the driver copies the parameters before it returns.
        let code = unsafe {
            launch(kernel, gx, gy, gz, bx, by, bz, shared_bytes, stream, params, null_mut())
        };
        self.queue.check("cuLaunchKernel", code)
    }
}

impl Function {
    /// Lets launches ask for this much dynamic shared memory, which may pass the default 48 KiB.
    pub fn allow_shared_bytes(&self, current: &Current<'_>, bytes: u32) -> Result<(), DeviceError> {
        let set = current.core().function_set_attribute;
        let bytes = c_int::try_from(bytes).unwrap_or(c_int::MAX);
        // SAFETY: the function is live.
        let code = unsafe { set(self.handle, MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes) };
        self.queue.check("cuFuncSetAttribute", code)
    }

    /// The most blocks of one thread that the device runs as a cluster, when each takes
    /// `shared_bytes`. It is 1 if the driver can't say.
    pub fn max_cluster(&self, current: &Current<'_>, shared_bytes: u32) -> u32 {
        let Some(clusters) = &self.queue.cuda.clusters else { return 1 };
        let config = LaunchConfig {
            grid: [16, 1, 1],
            block: [1; 3],
            shared_bytes,
            stream: self.queue.stream,
            attributes: null_mut(),
            attribute_count: 0,
        };
        let mut size = 0;
        let asked = self.allow_shared_bytes(current, shared_bytes).and_then(|()| {
            // SAFETY: the function is live, and it writes one integer.
            let code = unsafe { (clusters.max_size)(&mut size, self.handle, &config) };
            self.queue.check("cuOccupancyMaxPotentialClusterSize", code)
        });
        asked.inspect_err(|error| log::debug!("{error}")).map_or(1, |()| size.max(1) as u32)
    }

    /// The size of each parameter, if the driver can say.
    pub fn parameter_sizes(&self, _current: &Current<'_>) -> Option<Vec<usize>> {
        let signatures = self.queue.cuda.signatures.as_ref()?;
        let mut sizes = Vec::new();
        // No kernel has more parameters than its 32 KiB of parameter space has bytes.
        while sizes.len() <= 32 << 10 {
            let (mut offset, mut size) = (0, 0);
            // SAFETY: the function is live, and it writes two sizes.
            match unsafe {
                (signatures.parameter)(self.handle, sizes.len(), &mut offset, &mut size)
            } {
                0 => sizes.push(size),
                code::INVALID_VALUE => return Some(sizes),
                _ => break,
            }
        }
        None
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        let module = self.module;
        // SAFETY: the module is ours, and no work that uses it is left when this runs.
        self.queue.retire("cuModuleUnload", move |core| unsafe { (core.module_unload)(module) });
    }
}
