//! A window over one channel: depthwise convolution, and pooling.

use registry_core::DeviceError;

use super::{Images, Sliding};
use crate::codegen::{ELEMENT_WORK, THREADS};
use crate::kernels::compute_units;
use crate::kernels::epilogue::Epilogue;
use crate::kernels::floats::{Floats, packs};
use crate::kernels::kernel::Kernel;
use crate::recorder::Recorder;
use crate::space::{Space, View};

/// The most rows of a window, which are unrolled, and the most taps, which are added in sequence.
const MOST_ROWS: u64 = 16;
const MOST_TAPS: u64 = 256;
/// The rows of the output that an invocation makes, from the most. It reads each of their inputs once.
const SPANS: [u64; 4] = [8, 4, 2, 1];
/// The most vectors that it reads at a time, unless one window has more.
const MOST_LOADS: u64 = 12;
/// The invocations to a compute unit that keep memory busy.
const BUSY_INVOCATIONS: u64 = 1024;

/// What becomes of a window's elements.
#[derive(Clone, Copy)]
pub(super) enum Combine<'a> {
    /// Their sum, each times its weight in a view of `[out, 1, kh, kw]`.
    Weigh(&'a View),
    Greatest,
    /// Their mean, in which this much of the padding before and after counts.
    Mean([[u64; 2]; 2]),
}

pub(super) fn suits(sliding: Sliding) -> bool {
    sliding.taps[0] <= MOST_ROWS && sliding.taps[0] * sliding.taps[1] <= MOST_TAPS
}

/// The rows that `span` windows read, counted from the first, and for each tap which of them each
/// window takes.
fn rows_of(sliding: Sliding, span: u64) -> (Vec<u64>, Vec<Vec<usize>>) {
    let row = |tap, window| window * sliding.stride[0] + tap * sliding.dilation[0];
    let of_tap = |tap| (0..span).map(move |window| row(tap, window));
    let mut rows: Vec<u64> = (0..sliding.taps[0]).flat_map(of_tap).collect();
    rows.sort_unstable();
    rows.dedup();
    let positions = |tap| of_tap(tap).map(|row| rows.partition_point(|&it| it < row)).collect();
    let uses = (0..sliding.taps[0]).map(positions).collect();
    (rows, uses)
}

pub(super) fn plan(
    recorder: &mut Recorder<'_>,
    images: &Images,
    combine: Combine<'_>,
    epilogue: &Epilogue,
) -> Result<(), DeviceError> {
    let (sliding, [count, sources, height, width]) = (images.sliding, images.shape);
    let ([rows, columns], vectors) = (sliding.places, images.channels.div_ceil(4));
    let cells = |span: u64| count * rows.div_ceil(span) * columns * vectors;
    let suits = |&span: &u64| {
        rows_of(sliding, span).0.len() as u64 <= MOST_LOADS
            && 4 * rows.next_multiple_of(span) <= 5 * rows
            && cells(span) >= BUSY_INVOCATIONS * compute_units(recorder.target)
    };
    let span = SPANS.into_iter().find(suits).unwrap_or(1);

    let mut kernel = Kernel::new("window_direct", THREADS, recorder.target);
    let x = Space { shape: images.shape.into(), views: vec![images.x.clone()] };
    let packed = sources == images.channels && packs(&x, 0, 1);
    let floats = Floats { space: &x, view: 0, leading: 1, axis: 1, packed };
    floats.input(&mut kernel, "x");
    floats.stride(&mut kernel, "x_row", 2);
    floats.stride(&mut kernel, "x_column", 3);
    kernel.flag("X_PACKED", packed);
    kernel.define("multiplies", sources != images.channels);
    kernel.params([("multiplier", images.channels / sources)]);

    // Each column of an image is a matrix of its rows by its channels.
    let mut results = Space { shape: images.result_shape().into(), views: images.results.clone() };
    results.permute(&[0, 3, 2, 1]);
    let out =
        Floats { space: &results, view: 0, leading: 2, axis: 3, packed: packs(&results, 0, 3) };
    epilogue.declare(&mut kernel, out, 2, true);

    let name = match combine {
        Combine::Weigh(weight) => {
            let shape = vec![images.channels, 1, sliding.taps[0], sliding.taps[1]];
            let space = Space { shape, views: vec![weight.clone()] };
            let floats =
                Floats { space: &space, view: 0, leading: 0, axis: 0, packed: packs(&space, 0, 0) };
            floats.input(&mut kernel, "weight");
            floats.stride(&mut kernel, "weight_row", 2);
            floats.stride(&mut kernel, "weight_column", 3);
            kernel.flag("WEIGHT_PACKED", floats.packed);
            "weigh"
        }
        Combine::Greatest => "greatest",
        Combine::Mean([before, after]) => {
            kernel.params([
                ("counted_top", before[0]),
                ("counted_height", before[0] + height + after[0]),
            ]);
            kernel.params([
                ("counted_left", before[1]),
                ("counted_width", before[1] + width + after[1]),
            ]);
            "mean"
        }
    };
    let (offsets, uses) = rows_of(sliding, span);
    kernel.define("combine", name);
    kernel.define("channels_adjacent", images.x.strides[1] == 1 && sources > 1);
    kernel.constant("SPAN", span);
    kernel.constant("ROWS", offsets.len() as u64);
    kernel.constant("TAPS_ACROSS", sliding.taps[1]);
    kernel.define("offsets", offsets);
    kernel.define("uses", uses);
    kernel.params([("cells", cells(span)), ("bands", rows.div_ceil(span)), ("vectors", vectors)]);
    kernel.params([("columns", columns), ("height", height), ("width", width)]);
    kernel.params([("stride_y", sliding.stride[0]), ("stride_x", sliding.stride[1])]);
    kernel.params([("before_y", sliding.before[0]), ("before_x", sliding.before[1])]);
    kernel.params([("dilation_x", sliding.dilation[1])]);
    kernel.include("images/direct.wgsl");
    let work = THREADS * 4 * span * (sliding.taps[0] * sliding.taps[1] + 2 * ELEMENT_WORK);
    kernel.launch(recorder, cells(span).div_ceil(THREADS), work)
}
