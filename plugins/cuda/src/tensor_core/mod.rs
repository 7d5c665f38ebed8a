//! Matrix products on tensor cores: `f16`, `bf16`, and `f32` where TF32 is allowed.
//!
//! `product` reads an op spec, `generator` picks a tiling and writes its PTX, and this module lays
//! out the launch. What they decline is left to the shared WGSL kernels.

mod generator;
mod product;

use registry_core::OpSpec;
use registry_shaders::Resource;

use crate::device::{Param, RawKernel};
use crate::driver::{Cuda, Geometry, Gpu, TensorLayout};
use generator::{Chip, Family, Sizes, Variant};
use product::{Operand, Product};

/// The first driver that takes the PTX of [`Family::Mma`], CUDA 11.5.
const MMA_DRIVER: u32 = 11_050;

/// A device's tensor cores.
pub struct TensorCores(Chip);

impl TensorCores {
    /// `None` if the card or its driver is too old. `cluster` is the most blocks in a cluster.
    pub fn of(cuda: &Cuda, gpu: &Gpu, cluster: u32) -> Option<Self> {
        let chip = Chip {
            // Code for sm_90a runs on no later architecture.
            wgmma: gpu.sm == 90 && cuda.has_tensor_maps(),
            multiprocessors: gpu.multiprocessors,
            shared_bytes: gpu.shared_bytes,
            cluster,
        };
        (gpu.sm >= 80 && cuda.version()? >= MMA_DRIVER).then_some(Self(chip))
    }

    /// The kernel for `op`, if it is a product that suits them.
    pub fn kernel(&self, op: &OpSpec) -> Option<RawKernel> {
        let Product { element, sizes, operands } = Product::of(op)?;
        let (tiling, launch) = self.0.choose(element, sizes)?;
        let variant = Variant { element, majors: operands.map(|operand| operand.major), tiling };

        let source = |at: usize| {
            let (resource, offset) = (Resource::Input(at), operands[at].offset);
            match tiling.family {
                Family::Mma => Param::Address { resource, offset },
                Family::Wgmma => {
                    Param::TensorMap { resource, offset, layout: layout(&operands[at], sizes) }
                }
            }
        };
        let output = Param::Address { resource: Resource::Output(0), offset: 0 };
        let mut params = vec![source(0), source(1), output];
        params.extend(launch.words.map(Param::u32));
        params.extend(operands.iter().flat_map(|operand| operand.strides).map(Param::u64));
        Some(RawKernel {
            ptx: generator::ptx(&variant).into_bytes().into(),
            entry: generator::ENTRY.into(),
            geometry: Geometry {
                grid: [launch.blocks, 1, 1],
                block: [tiling.threads(), 1, 1],
                shared_bytes: tiling.shared_bytes(),
            },
            params,
        })
    }
}

/// `operand` as the copy engine sees it. A broadcast axis has an extent of 1.
fn layout(operand: &Operand, sizes: Sizes) -> TensorLayout {
    let ([along, lines], [pitch, inner, outer]) = (operand.extents, operand.strides);
    let batches = |axis: usize, stride| if stride == 0 { 1 } else { sizes.batches[axis] };
    TensorLayout {
        extents: [along, lines, batches(0, inner), batches(1, outer)].map(u64::from),
        strides: [pitch, inner, outer].map(|stride| stride.max(generator::CHUNK.into())),
        tile: [generator::PANEL, generator::PANEL, 1, 1],
    }
}
