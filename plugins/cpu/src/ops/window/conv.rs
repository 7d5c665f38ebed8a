//! `conv2d` and `conv`.

use registry_core::{DType, DeviceError, OpSpec};

use super::{Settings, Slide, Sweep, channels_last};
use crate::device::CpuDevice;
use crate::gemm::Right;
use crate::kernels::Combine;
use crate::layout::View;
use crate::loops::Patch;
use crate::ops::epilogue::{self, Epilogue, Target};
use crate::ops::temporary::Temporary;
use crate::ops::{decline, float_operands};
use crate::program::Program;

pub struct Conv {
    pub(super) settings: Settings,
    pub(super) groups: usize,
    pub(super) is_channels_last: bool,
    pub(super) epilogue: Epilogue,
    is_packed: bool,
    /// Copies weights whose taps and channels don't make one axis.
    copy: Program,
}

impl Conv {
    pub fn new(op: &OpSpec) -> Result<Self, DeviceError> {
        Self::with(op, "packed")
    }

    /// A convolution that may also have the attribute `extra`.
    pub(super) fn with(op: &OpSpec, extra: &str) -> Result<Self, DeviceError> {
        let own = ["groups", "channels_last", "mixed", extra];
        op.only_attrs(&[&epilogue::ATTRS[..], &Settings::ATTRS, &own].concat())?;
        if float_operands(op, 2)? != DType::F32 {
            return Err(decline(op, "of anything but f32 and the half types"));
        }
        Ok(Self {
            settings: Settings::new(op)?,
            groups: op.int("groups").unwrap_or(1).max(1) as usize,
            is_channels_last: op.flag("channels_last"),
            epilogue: Epilogue::new(op, DType::F32)?,
            is_packed: op.flag("packed"),
            copy: Program::cast(op.inputs[1].dtype, op.inputs[1].dtype)?,
        })
    }

    /// # Safety
    ///
    /// The operands are those of this convolution.
    pub unsafe fn run(
        &self,
        device: &CpuDevice,
        inputs: &[View<'_>],
        output: View<'_>,
    ) -> Result<(), DeviceError> {
        let [x, weight] = [0, 1].map(|at| channels_last(inputs[at], false));
        let target =
            self.epilogue.target(inputs, output, 4, |it| channels_last(it, self.is_channels_last));
        let (slides, weight) = (self.settings.slides(&weight.shape[1..4]), weight.view());
        let columns = weight.shape[0] / self.groups;
        // SAFETY: the caller's promise.
        unsafe { self.convolve(device, x.view(), weight, [columns, self.groups], slides, &target) }
    }

    /// Convolves `x [n, d, h, w, c]` with `weight [out, kd, kh, kw, c / groups]`.
    ///
    /// # Safety
    ///
    /// The views are live, the target is `[n, d', h', w', out]`, and `out` is `columns * groups`.
    pub(super) unsafe fn convolve(
        &self,
        device: &CpuDevice,
        x: View<'_>,
        weight: View<'_>,
        [columns, groups]: [usize; 2],
        slides: [Slide; 3],
        target: &Target<'_>,
    ) -> Result<(), DeviceError> {
        let (terms, dtype) = (weight.shape[1..].iter().product::<usize>(), weight.dtype);
        let is_matrix = self.is_packed || terms == 0 || weight.merged_step(1..5).is_some();
        // SAFETY: the caller's promise.
        let copy = (!is_matrix)
            .then(|| unsafe { Temporary::of(device, &self.copy, weight) })
            .transpose()?;
        let weight = copy.as_ref().map_or(weight, Temporary::view);
        let row_step = weight.merged_step(1..5).unwrap_or_default();
        let matrix = Patch { start: weight.start, row_step, column_step: weight.step(0) };
        let weights = |group: usize| match self.is_packed {
            true => {
                let start = weight.start.add(group * terms * columns * dtype.size());
                Right { patch: Patch { start, ..matrix }, dtype, packed: Some([terms, columns]) }
            }
            false => Right::plain(matrix.corner(0, group * columns), dtype),
        };
        if weight.shape[4] > 1 || groups < columns.saturating_mul(columns).max(2) || self.is_packed
        {
            let sweep = Sweep { x, slides, combine: Combine::Product, groups, weights: &weights };
            // SAFETY: the caller's promise.
            unsafe { sweep.run(device, target) };
            return Ok(());
        }
        // A depthwise convolution takes a pass for each of a channel's few filters.
        for filter in 0..columns {
            let column_step = matrix.column_step * columns as isize;
            let weights =
                |_| Right::plain(Patch { column_step, ..matrix.corner(0, filter) }, dtype);
            let target = target.rearranged(4, |view| {
                let mut view = view.to_owned();
                view.select(4, filter, columns as isize, groups);
                view
            });
            let sweep =
                Sweep { x, slides, combine: Combine::Channelwise, groups: 1, weights: &weights };
            // SAFETY: the caller's promise. These are every so many of the filters, and of the output.
            unsafe { sweep.run(device, &target) };
        }
        Ok(())
    }
}
