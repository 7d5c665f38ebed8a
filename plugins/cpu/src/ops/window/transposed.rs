//! `conv_transpose`, as one ordinary convolution for each phase of the output.
//!
//! The outputs that are a stride apart all receive through the same taps. Taken backwards, those taps
//! are a window that moves over the input one element at a time.

use registry_core::{DeviceError, OpSpec};

use super::{Conv, Settings, Slide, channels_last};
use crate::device::CpuDevice;
use crate::layout::{OwnedView, View};
use crate::ops::map;
use crate::ops::temporary::Temporary;
use crate::program::Program;

pub struct ConvTranspose {
    conv: Conv,
    copy: Program,
}

/// What the outputs of one phase take along one axis.
struct Phase {
    slide: Slide,
    /// The tap of the kernel that is the window's first, and how far down the next one is.
    last_tap: usize,
    tap_step: usize,
}

impl Phase {
    fn new(settings: &Settings, axis: usize, taps: usize, phase: usize) -> Self {
        let (stride, dilation) = (settings.stride[axis] as i128, settings.dilation[axis] as i128);
        let distance =
            |tap: usize| phase as i128 + settings.before[axis] as i128 - tap as i128 * dilation;
        let mut reaching = (0..taps).rev().filter(|&tap| distance(tap) % stride == 0);
        let count = reaching.clone().count();
        let last_tap = reaching.next().unwrap_or(0);
        let tap_step = reaching.next().map_or(0, |next| last_tap - next);
        let dilation = (tap_step as i128 * dilation / stride).max(1) as usize;
        let slide = Slide { taps: count, stride: 1, dilation, origin: distance(last_tap) / stride };
        Self { slide, last_tap, tap_step }
    }
}

impl ConvTranspose {
    pub fn new(op: &OpSpec) -> Result<Self, DeviceError> {
        // The output's shape says all that `output_padding` does.
        let conv = Conv::with(op, "output_padding")?;
        Ok(Self { conv, copy: Program::cast(op.inputs[1].dtype, op.inputs[1].dtype)? })
    }

    /// # Safety
    ///
    /// The operands are those of this op.
    pub unsafe fn run(
        &self,
        device: &CpuDevice,
        inputs: &[View<'_>],
        output: View<'_>,
    ) -> Result<(), DeviceError> {
        let Conv { settings, groups, epilogue, is_channels_last, .. } = &self.conv;
        let [x, kernel] = [0, 1].map(|at| channels_last(inputs[at], false));
        let (channels, columns) = (kernel.shape[0] / groups, kernel.shape[4]);
        // The kernel is `[groups * channels, taps.., columns]`, and its copy `[taps.., channels, out]`.
        let mut from = kernel.view().arranged(&[1, 2, 3, 0, 0, 4].map(Some));
        (from.shape[3], from.shape[4]) = (channels, *groups);
        from.strides[4] *= channels as isize;
        let shape = channels_last(output, *is_channels_last).shape;
        let counts = [0, 1, 2].map(|axis| settings.stride[axis].min(shape[1 + axis]));
        let phase = |axis: usize, at| Phase::new(settings, axis, kernel.shape[1 + axis], at);
        // Each phase's taps lie side by side in the copy, so that its weights are a row-major matrix.
        let copy = Temporary::new(device, kernel.dtype, &[kernel.view().count()])?;
        for number in 0..counts.iter().product() {
            let firsts = [
                number / counts[2] / counts[1],
                number / counts[2] % counts[1],
                number % counts[2],
            ];
            let phases = [0, 1, 2].map(|axis| phase(axis, firsts[axis]));
            let mut taps = from.clone();
            for (axis, phase) in phases.iter().enumerate() {
                taps.select(axis, phase.last_tap, -(phase.tap_step as isize), phase.slide.taps);
            }
            let weight = OwnedView::contiguous(copy.view().start, kernel.dtype, &taps.shape);
            let of_phase = |view: View<'_>| {
                let mut view = channels_last(view, *is_channels_last);
                for (axis, &first) in firsts.iter().enumerate() {
                    let (stride, len) = (settings.stride[axis], shape[1 + axis] - first);
                    view.select(1 + axis, first, stride.min(len) as isize, len.div_ceil(stride));
                }
                view
            };
            let target = epilogue.target(inputs, output, 4, of_phase);
            let mut matrix = weight.view().arranged(&[5, 0, 1, 2, 3].map(Some));
            matrix.shape[0] *= groups;
            // SAFETY: the taps are some of the kernel's, and each phase has its own part of the output.
            unsafe {
                if taps.view().count() > 0 {
                    map::run(device, &self.copy, &[taps.view()], &[], weight.view());
                }
                let slides = phases.map(|phase| phase.slide);
                self.conv.convolve(
                    device,
                    x.view(),
                    matrix.view(),
                    [columns, *groups],
                    slides,
                    &target,
                )?;
            }
        }
        Ok(())
    }
}
