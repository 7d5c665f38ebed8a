//! What the planner is told of a card, given its driver and what the user allows.

use registry_core::Reason;
use registry_shaders::{MatrixUnits, Target};

use crate::driver::{Cuda, Gpu};

/// Names the newest tensor-core instructions that kernels may use.
const VARIABLE: &str = "REGISTRY_HOST_CUDA_TENSOR_CORES";
/// The first driver that takes the PTX of [`MatrixUnits::Warp`], CUDA 11.5.
const MMA_DRIVER: u32 = 11_050;

pub fn of(cuda: &Cuda, gpu: &Gpu) -> Result<Target, Reason> {
    let (allows_mma, allows_wgmma) =
        match &*std::env::var_os(VARIABLE).unwrap_or_default().to_string_lossy() {
            "" | "wgmma" => (true, true),
            "mma" => (true, false),
            "off" => (false, false),
            other => {
                let reason = Reason::failed(format!("{VARIABLE} is `{other}`"));
                return Err(reason.remedy("Set it to `wgmma`, `mma` or `off`, or unset it."));
            }
        };
    let mut target = Target::cuda(gpu.sm, gpu.multiprocessors);
    target.opt_in_bytes = gpu.shared_bytes;
    target.matrix_units = match target.matrix_units {
        _ if !allows_mma || cuda.version() < Some(MMA_DRIVER) => None,
        Some(MatrixUnits::Warpgroup) if !allows_wgmma || !cuda.has_tensor_maps() => {
            Some(MatrixUnits::Warp)
        }
        units => units,
    };
    Ok(target)
}
