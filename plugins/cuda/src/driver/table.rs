//! The driver's entry points, as `cuda.h` declares them for 64-bit hosts.

use std::ffi::{c_char, c_int, c_uint, c_void};

use libloading::Library;

/// A context, stream, event, module, function, graph or node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(pub *mut c_void);

// SAFETY: a handle is only passed back to the driver, which takes it on any thread.
unsafe impl Send for Handle {}
// SAFETY: as above. The objects that the driver doesn't lock, graphs, are changed through `&mut`.
unsafe impl Sync for Handle {}

impl Handle {
    pub const NULL: Self = Self(std::ptr::null_mut());
}

/// `CUDA_KERNEL_NODE_PARAMS_v2`. Version 1 is its prefix, so it suits either entry point.
#[repr(C)]
pub struct KernelNodeParams {
    pub function: Handle,
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub params: *mut *mut c_void,
    pub extra: *mut *mut c_void,
    pub kernel: Handle,
    pub context: Handle,
}

/// `CUgraphEdgeData`.
#[repr(C)]
pub struct EdgeData {
    pub from_port: u8,
    pub to_port: u8,
    pub kind: u8,
    pub reserved: [u8; 5],
}

/// `CUlaunchConfig`.
#[repr(C)]
pub struct LaunchConfig {
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub stream: Handle,
    pub attributes: *mut c_void,
    pub attribute_count: c_uint,
}

/// Declares a table. Each field takes the first of its symbols that the library has.
macro_rules! table {
    ($(#[$doc:meta])* $table:ident {
        $($field:ident = $first:literal $(| $other:literal)* ($($argument:ty),*);)*
    }) => {
        $(#[$doc])*
        pub struct $table {
            $(pub $field: unsafe extern "system" fn($($argument),*) -> c_int,)*
        }

        impl $table {
            /// The table, or the name of a symbol that is missing.
            ///
            /// # Safety
            ///
            /// `library` is the CUDA driver.
            pub unsafe fn load(library: &'static Library) -> Result<Self, &'static str> {
                Ok(Self {$(
                    $field: [$first $(, $other)*]
                        .into_iter()
                        // SAFETY: the field's type is the driver's declaration of these symbols.
                        .find_map(|name| unsafe { library.get(name).ok().map(|symbol| *symbol) })
                        .ok_or($first)?,
                )*})
            }
        }
    };
}

table! {
    /// What every driver since CUDA 11.0 has.
    Core {
        init = "cuInit"(c_uint);
        driver_version = "cuDriverGetVersion"(*mut c_int);
        error_name = "cuGetErrorName"(c_int, *mut *const c_char);

        device_count = "cuDeviceGetCount"(*mut c_int);
        device_get = "cuDeviceGet"(*mut c_int, c_int);
        device_name = "cuDeviceGetName"(*mut c_char, c_int, c_int);
        // Version 2 gives a MIG slice's own UUID in place of its card's.
        device_uuid = "cuDeviceGetUuid_v2" | "cuDeviceGetUuid"(*mut [u8; 16], c_int);
        device_memory = "cuDeviceTotalMem_v2"(*mut usize, c_int);
        device_attribute = "cuDeviceGetAttribute"(*mut c_int, c_int, c_int);

        primary_retain = "cuDevicePrimaryCtxRetain"(*mut Handle, c_int);
        primary_release = "cuDevicePrimaryCtxRelease_v2" | "cuDevicePrimaryCtxRelease"(c_int);
        context_current = "cuCtxGetCurrent"(*mut Handle);
        context_push = "cuCtxPushCurrent_v2"(Handle);
        context_pop = "cuCtxPopCurrent_v2"(*mut Handle);

        stream_create = "cuStreamCreate"(*mut Handle, c_uint);
        stream_destroy = "cuStreamDestroy_v2"(Handle);
        stream_synchronize = "cuStreamSynchronize"(Handle);
        stream_wait_event = "cuStreamWaitEvent"(Handle, Handle, c_uint);
        event_create = "cuEventCreate"(*mut Handle, c_uint);
        event_destroy = "cuEventDestroy_v2"(Handle);
        event_record = "cuEventRecord"(Handle, Handle);
        event_query = "cuEventQuery"(Handle);
        event_synchronize = "cuEventSynchronize"(Handle);

        memory_info = "cuMemGetInfo_v2"(*mut usize, *mut usize);
        alloc = "cuMemAlloc_v2"(*mut u64, usize);
        free = "cuMemFree_v2"(u64);
        pointer_attribute = "cuPointerGetAttribute"(*mut c_void, c_int, u64);
        host_alloc = "cuMemHostAlloc"(*mut *mut u8, usize, c_uint);
        host_free = "cuMemFreeHost"(*mut u8);
        host_register = "cuMemHostRegister_v2"(*mut u8, usize, c_uint);
        host_unregister = "cuMemHostUnregister"(*mut u8);
        copy_to_device = "cuMemcpyHtoDAsync_v2"(u64, *const u8, usize, Handle);
        copy_to_host = "cuMemcpyDtoHAsync_v2"(*mut u8, u64, usize, Handle);
        set_words = "cuMemsetD32Async"(u64, c_uint, usize, Handle);

        module_load = "cuModuleLoadDataEx"(
            *mut Handle, *const c_char, c_uint, *mut c_int, *mut *mut c_void
        );
        module_unload = "cuModuleUnload"(Handle);
        module_function = "cuModuleGetFunction"(*mut Handle, Handle, *const c_char);
        function_set_attribute = "cuFuncSetAttribute"(Handle, c_int, c_int);
        launch = "cuLaunchKernel"(
            Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle,
            *mut *mut c_void, *mut *mut c_void
        );
    }
}

table! {
    /// Graphs, complete since CUDA 11.4.
    Graphs {
        create = "cuGraphCreate"(*mut Handle, c_uint);
        destroy = "cuGraphDestroy"(Handle);
        add_kernel = "cuGraphAddKernelNode_v2" | "cuGraphAddKernelNode"(
            *mut Handle, Handle, *const Handle, usize, *const KernelNodeParams
        );
        instantiate = "cuGraphInstantiateWithFlags"(*mut Handle, Handle, u64);
        set_kernel = "cuGraphExecKernelNodeSetParams_v2" | "cuGraphExecKernelNodeSetParams"(
            Handle, Handle, *const KernelNodeParams
        );
        launch = "cuGraphLaunch"(Handle, Handle);
        destroy_executable = "cuGraphExecDestroy"(Handle);
    }
}

table! {
    /// Edges of a graph that say more than an order, since CUDA 12.3.
    Edges {
        add = "cuGraphAddDependencies_v2"(Handle, *const Handle, *const Handle, *const EdgeData, usize);
    }
}

table! {
    /// Code that belongs to no context, since CUDA 12.0.
    Libraries {
        loading_mode = "cuModuleGetLoadingMode"(*mut c_int);
        load = "cuLibraryLoadData"(
            *mut Handle, *const c_char, *mut c_int, *mut *mut c_void, c_uint, *mut c_int,
            *mut *mut c_void, c_uint
        );
        module = "cuLibraryGetModule"(*mut Handle, Handle);
        unload = "cuLibraryUnload"(Handle);
    }
}

table! {
    /// A kernel's signature, since CUDA 12.4.
    Signatures {
        parameter = "cuFuncGetParamInfo"(Handle, usize, *mut usize, *mut usize);
    }
}

table! {
    /// Stream capture, which only other libraries in the process use.
    Captures {
        exchange_mode = "cuThreadExchangeStreamCaptureMode"(*mut c_int);
        is_capturing = "cuStreamIsCapturing"(Handle, *mut c_int);
    }
}

table! {
    /// Clusters of blocks, since CUDA 11.8.
    Clusters {
        max_size = "cuOccupancyMaxPotentialClusterSize"(*mut c_int, Handle, *const LaunchConfig);
    }
}

table! {
    /// Tensor maps, since CUDA 12.0.
    TensorMaps {
        encode_tiled = "cuTensorMapEncodeTiled"(
            *mut c_void, c_int, c_uint, u64, *const u64, *const u64, *const c_uint, *const c_uint,
            c_int, c_int, c_int, c_int
        );
    }
}
