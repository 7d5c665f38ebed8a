//! What a device can do, as far as the planner cares.

use registry_core::DType;

/// A device's limits and features. Kernels choose by these, never by a device's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// The most bytes that one binding can cover.
    pub max_binding_bytes: u64,
    /// What a binding's offset must be a multiple of, at least 16.
    pub binding_alignment: u64,
    /// The most storage bindings in one launch.
    pub max_bindings: u32,
    /// The most workgroups along each axis of a launch.
    pub max_workgroups: [u32; 3],
    /// The most invocations in a workgroup.
    pub max_invocations: u32,
    /// Bytes of workgroup memory.
    pub workgroup_bytes: u32,
    /// Bytes of `var<immediate>` data, or 0.
    pub immediate_bytes: u32,
    /// The least and greatest subgroup size, if there are subgroup operations.
    pub subgroup_sizes: Option<(u32, u32)>,
    /// Multiprocessors or the like, if the API says.
    pub compute_units: Option<u32>,
    /// Whether shaders may use `f16`.
    pub f16: bool,
    /// Whether shaders may use `f64`.
    pub f64: bool,
    /// Whether shaders may use `i64` and `u64`.
    pub i64: bool,
}

impl Target {
    /// The least that WebGPU guarantees.
    pub const BASELINE: Self = Self {
        max_binding_bytes: 128 << 20,
        binding_alignment: 256,
        max_bindings: 8,
        max_workgroups: [65_535; 3],
        max_invocations: 256,
        workgroup_bytes: 16 << 10,
        immediate_bytes: 0,
        subgroup_sizes: None,
        compute_units: None,
        f16: false,
        f64: false,
        i64: false,
    };

    /// Any device that the CUDA backend drives. A binding is a pointer there, and kernels index
    /// from it with 32 bits.
    pub const fn cuda(multiprocessors: u32) -> Self {
        Self {
            max_binding_bytes: 1 << 31,
            binding_alignment: 16,
            max_bindings: 64,
            max_workgroups: [i32::MAX as u32, 65_535, 65_535],
            max_invocations: 1024,
            workgroup_bytes: 48 << 10,
            immediate_bytes: 2048,
            subgroup_sizes: Some((32, 32)),
            compute_units: Some(multiprocessors),
            f16: true,
            f64: true,
            i64: true,
        }
    }

    /// The dtypes that the primitives run on. The narrow ones are packed in words, so they need no
    /// feature.
    pub fn dtypes(&self) -> Vec<DType> {
        DType::ALL.iter().copied().filter(|&dtype| self.has(dtype)).collect()
    }

    pub(crate) fn has(&self, dtype: DType) -> bool {
        match dtype {
            DType::F64 => self.f64,
            DType::I64 => self.i64,
            other => DType::ALL.contains(&other),
        }
    }
}
