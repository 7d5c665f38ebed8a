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
const LAZY_LOADING: c_int = 2;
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

/// A kernel and the code that holds it. Dropping it waits for queued work.
pub struct Function {
    pub(super) handle: Handle,
    code: Code,
}

/// A module, or the library that one belongs to.
struct Code {
    handle: Handle,
    unload: (&'static str, unsafe extern "system" fn(Handle) -> c_int),
    queue: Arc<Queue>,
}

impl Current<'_> {
    /// Compiles `ptx`, and finds its kernel `entry`.
    pub fn compile(&self, ptx: &CStr, entry: &CStr) -> Result<Function, JitError> {
        let (cuda, mut handle) = (self.queue.cuda, Handle::NULL);
        let (loaded, module) = self.load_library(ptx).map_or_else(|| self.load_module(ptx), Ok)?;
        // SAFETY: the module is loaded, and it writes one handle.
        let code = unsafe { (cuda.core.module_function)(&mut handle, module, entry.as_ptr()) };
        let found = cuda.check("cuModuleGetFunction", code);
        found.map_err(|error| JitError { error, log: String::new() })?;
        Ok(Function { handle, code: loaded })
    }

    /// The driver compiles libraries side by side, but modules one at a time. `None` leaves the PTX
    /// to [`Self::load_module`], which can say what is wrong with it.
    fn load_library(&self, ptx: &CStr) -> Option<(Code, Handle)> {
        let libraries = self.queue.cuda.libraries.as_ref()?;
        let (mut mode, mut handle, mut module) = (0, Handle::NULL, Handle::NULL);
        // Eager loading would compile a library for every context in the process.
        // SAFETY: it writes one integer.
        if unsafe { (libraries.loading_mode)(&mut mode) } != 0 || mode != LAZY_LOADING {
            return None;
        }
        let (keys, values) = (null_mut(), null_mut());
        // SAFETY: there are no options, and the driver copies the text.
        if unsafe { (libraries.load)(&mut handle, ptx.as_ptr(), keys, values, 0, keys, values, 0) }
            != 0
        {
            return None;
        }
        let unload = ("cuLibraryUnload", libraries.unload);
        let code = Code { handle, unload, queue: self.queue.clone() };
        // SAFETY: the library is loaded, and it writes one handle.
        (unsafe { (libraries.module)(&mut module, handle) } == 0).then_some((code, module))
    }

    fn load_module(&self, ptx: &CStr) -> Result<(Code, Handle), JitError> {
        let (cuda, mut handle) = (self.queue.cuda, Handle::NULL);
        let mut log = vec![0u8; LOG_BYTES];
        let mut options = [JIT_ERROR_LOG_BUFFER, JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        // An option that is an integer travels in the pointer itself.
        let mut values = [log.as_mut_ptr().cast(), without_provenance_mut(LOG_BYTES)];
        let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
        // SAFETY: there are two options, and the log is as long as they say.
        let code =
            unsafe { (cuda.core.module_load)(&mut handle, ptx.as_ptr(), 2, options, values) };
        let loaded = cuda.check("cuModuleLoadDataEx", code);
        loaded.map_err(|error| JitError { error, log: text_of(&log) })?;
        let unload = ("cuModuleUnload", cuda.core.module_unload);
        Ok((Code { handle, unload, queue: self.queue.clone() }, handle))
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
        self.code.queue.check("cuFuncSetAttribute", code)
    }

    /// The most blocks of one thread that the device runs as a cluster, when each takes
    /// `shared_bytes`. It is 1 if the driver can't say.
    pub fn max_cluster(&self, current: &Current<'_>, shared_bytes: u32) -> u32 {
        let Some(clusters) = &self.code.queue.cuda.clusters else { return 1 };
        let config = LaunchConfig {
            grid: [16, 1, 1],
            block: [1; 3],
            shared_bytes,
            stream: self.code.queue.stream,
            attributes: null_mut(),
            attribute_count: 0,
        };
        let mut size = 0;
        let asked = self.allow_shared_bytes(current, shared_bytes).and_then(|()| {
            // SAFETY: the function is live, and it writes one integer.
            let code = unsafe { (clusters.max_size)(&mut size, self.handle, &config) };
            self.code.queue.check("cuOccupancyMaxPotentialClusterSize", code)
        });
        asked.inspect_err(|error| log::debug!("{error}")).map_or(1, |()| size.max(1) as u32)
    }

    /// The size of each parameter, if the driver can say.
    pub fn parameter_sizes(&self, _current: &Current<'_>) -> Option<Vec<usize>> {
        let signatures = self.code.queue.cuda.signatures.as_ref()?;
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

impl Drop for Code {
    fn drop(&mut self) {
        let (handle, (name, unload)) = (self.handle, self.unload);
        // SAFETY: the code is ours, and no work that uses it is left when this runs.
        self.queue.retire(name, move |_| unsafe { unload(handle) });
    }
}
