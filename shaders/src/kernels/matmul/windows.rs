//! The windows of a convolution, read as a matrix that is never stored (implicit GEMM). It has a line
//! for each place of the window, and a step of `k` for each channel of each tap.

use crate::kernels::floats::Floats;
use crate::kernels::images::Sliding;
use crate::kernels::kernel::Kernel;
use crate::space::Space;

/// The axes of the images, after the two that match the product's batch axes.
pub(super) const IMAGES: usize = 2;
pub(super) const CHANNELS: usize = 5;

#[derive(Clone)]
pub(super) struct Windows {
    /// The view of the product that it stands for.
    pub side: usize,
    /// The images, as `[outer images, groups, images, h, w, channels]`.
    pub images: Space,
    pub sliding: Sliding,
    /// Whether `k` counts through the channels of a tap, and not through the taps of a channel.
    pub channels_inner: bool,
}

impl Windows {
    /// Whether consecutive steps of `k` are neighbours in memory.
    pub fn runs_along_channels(&self) -> bool {
        self.channels_inner && self.images.views[0].strides[CHANNELS] == 1
    }

    pub fn floats(&self) -> Floats<'_> {
        Floats { space: &self.images, view: 0, leading: IMAGES, axis: CHANNELS, packed: false }
    }

    /// Adds `windows.wgsl`, for a kernel that counts positions and `k` in units of `unit` channels,
    /// and moves on by `advance` of those at a time.
    pub fn declare(&self, kernel: &mut Kernel<'_>, unit: u64, advance: u64) {
        let (Sliding { taps, stride, dilation, before, places }, shape) =
            (self.sliding, &self.images.shape);
        let strides = &self.images.views[0].strides;
        let [image, row, column] =
            [0, 1, 2].map(|axis| (strides[IMAGES + axis] / unit as i64) as u64);
        let of_channels = (shape[CHANNELS].div_ceil(unit), strides[CHANNELS] as u64);
        let [down, across] = [(0, row), (1, column)]
            .map(|(axis, step)| (taps[axis], step.wrapping_mul(dilation[axis])));
        // Each digit of `k` from the lowest: how many values it has, and how far each moves.
        let digits = if self.channels_inner {
            [of_channels, across, down]
        } else {
            [across, down, of_channels]
        };
        let [(low, _), (middle, _), _] = digits;
        kernel.params([("radix0", low), ("radix1", middle)]);
        kernel.params([
            ("tap_step0", digits[0].1),
            ("tap_step1", digits[1].1),
            ("tap_step2", digits[2].1),
        ]);
        kernel.params([
            ("advance0", advance % low),
            ("advance1", advance / low % middle),
            ("advance2", advance / low / middle),
        ]);
        kernel.params([("image_step", image), ("row_step", row), ("column_step", column)]);
        kernel.params([("height", shape[IMAGES + 1]), ("width", shape[IMAGES + 2])]);
        kernel.params([("places", places[0] * places[1]), ("places_across", places[1])]);
        for (axis, name) in ["y", "x"].into_iter().enumerate() {
            for (what, values) in [("stride", stride), ("dilation", dilation), ("before", before)] {
                kernel.builder.param(format_args!("{what}_{name}"), values[axis]);
            }
        }
        kernel.define("channels_inner", self.channels_inner);
        kernel.include("matmul/windows.wgsl");
    }
}
