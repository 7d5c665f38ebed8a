//! `max_pool` and `avg_pool`.

use registry_core::{Attr, DType, DeviceError, OpSpec, OperandSpec};

use super::slide::{sizes, within};
use super::{Settings, Sweep, channels_last};
use crate::device::CpuDevice;
use crate::gemm::Right;
use crate::kernels::Combine;
use crate::layout::{OwnedView, View};
use crate::loops::Patch;
use crate::memory::Address;
use crate::ops::epilogue::Epilogue;
use crate::ops::temporary::Temporary;
use crate::ops::{decline, float_operands};

/// Vectors run along the channels, so with fewer the decomposition is faster.
const FEWEST_CHANNELS: usize = 4;
/// The decomposition takes one axis at a time, which is faster for a window that reads each element
/// more often than this.
const MOST_OVERLAP: usize = 100;
/// It also needs no copy of a window, which matters for one with more taps than this.
const MOST_TAPS: usize = 1 << 14;

pub struct Pooling {
    settings: Settings,
    window: [usize; 3],
    combine: Combine,
    counts_padding: bool,
    is_channels_last: bool,
    /// An average is a depthwise convolution with ones, and this scales each sum as its `factor`.
    epilogue: Epilogue,
}

impl Pooling {
    /// Whether it is claimed depends on the shapes.
    pub fn new(op: &OpSpec) -> Result<Self, DeviceError> {
        let own = ["window", "ceil_mode", "count_padding", "channels_last"];
        op.only_attrs(&[&Settings::ATTRS[..], &own].concat())?;
        if float_operands(op, 1)? != DType::F32 {
            return Err(decline(op, "of anything but f32 and the half types"));
        }
        let (settings, window, x) = (Settings::new(op)?, sizes(op, "window", 1)?, &op.inputs[0]);
        let reads =
            window.iter().fold(op.outputs[0].len(), |reads, &taps| reads.saturating_mul(taps));
        if x.shape[1] < FEWEST_CHANNELS || reads / MOST_OVERLAP > x.len() {
            return Err(decline(op, "of few channels, or with windows that overlap much"));
        }
        if window.iter().fold(1usize, |taps, &side| taps.saturating_mul(side)) > MOST_TAPS {
            return Err(decline(op, "with a window of this size"));
        }
        let (mut scaled, is_average) = (op.clone(), op.name == "avg_pool");
        if is_average {
            scaled.inputs.push(OperandSpec::contiguous(DType::F32, &op.outputs[0].shape));
            scaled = scaled.with("factor", Attr::Input(1));
        }
        Ok(Self {
            settings,
            window,
            combine: if is_average { Combine::Channelwise } else { Combine::Greatest },
            counts_padding: op.flag("count_padding"),
            is_channels_last: op.flag("channels_last"),
            epilogue: Epilogue::new(&scaled, DType::F32)?,
        })
    }

    /// One over the number of taps that count, for each pixel of `[n, d', h', w', c]`.
    fn reciprocals(
        &self,
        device: &CpuDevice,
        image: &[usize],
        output: &[usize],
    ) -> Result<Temporary, DeviceError> {
        let slides = self.settings.slides(&self.window);
        let [d, h, w] = [0, 1, 2].map(|axis| {
            let (slide, extent) = (slides[axis], image[1 + axis] as i128);
            let bounds = match self.counts_padding {
                true => slide.origin..extent + self.settings.after[axis] as i128,
                false => 0..extent,
            };
            let count = |place| {
                within(slide.position(place, 0), slide.dilation, slide.taps, bounds.clone()).len()
            };
            (0..output[1 + axis]).map(|place| count(place) as f32).collect::<Vec<_>>()
        });
        let table = Temporary::new(device, DType::F32, &[1, d.len(), h.len(), w.len(), 1])?;
        // SAFETY: the table is new, and has this many elements.
        let lines = unsafe { table.view().start.slice_mut::<f32>(table.view().count()) }
            .chunks_mut(w.len());
        for (line, outer) in lines.zip(d.iter().flat_map(|d| h.iter().map(move |h| d * h))) {
            line.iter_mut().zip(&w).for_each(|(place, count)| *place = (outer * count).recip());
        }
        Ok(table)
    }

    /// # Safety
    ///
    /// The operands are those of this op.
    pub unsafe fn run(
        &self,
        device: &CpuDevice,
        x: View<'_>,
        output: View<'_>,
    ) -> Result<(), DeviceError> {
        static ONE: f32 = 1.0;
        let (x, output) = (channels_last(x, false), channels_last(output, self.is_channels_last));
        let is_average = self.combine == Combine::Channelwise;
        let table =
            is_average.then(|| self.reciprocals(device, &x.shape, &output.shape)).transpose()?;
        let factor =
            table.as_ref().map_or(x.view(), |table| View { shape: &output.shape, ..table.view() });
        let target =
            self.epilogue
                .target(&[x.view(), factor], output.view(), 4, |it| -> OwnedView { it.to_owned() });
        let ones = Right::plain(
            Patch { start: Address::of(&ONE), row_step: 0, column_step: 0 },
            DType::F32,
        );
        let (slides, combine) = (self.settings.slides(&self.window), self.combine);
        // SAFETY: the caller's promise. The weights are one number, which is only read.
        unsafe {
            Sweep { x: x.view(), slides, combine, groups: 1, weights: &|_| ones }
                .run(device, &target)
        };
        Ok(())
    }
}
