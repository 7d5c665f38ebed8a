//! The `map` primitive, onto an output of any strides.

use std::cmp::Reverse;
use std::ops::Range;

use smallvec::SmallVec;

use crate::device::CpuDevice;
use crate::layout::{Axes, Offsets, Runs, View};
use crate::loops::Patch;
use crate::program::{Machine, Program, Tile};

/// The columns of a tile that is read across them: whole cache lines both ways.
const TRANSPOSED_COLUMNS: usize = 32;

/// The order in which tiles cover the output.
struct Tiling {
    outer: Axes,
    rows: Runs,
    columns: Runs,
}

impl Tiling {
    fn new(program: &Program, mut outer: Axes) -> Self {
        let along = outer.take_innermost();
        let transposed = |across: &_| program.is_transposed(&along, across);
        let (across, widest) = if outer.list.iter().any(transposed) {
            let across = outer.take_least(|axis| !transposed(axis));
            let widest = TRANSPOSED_COLUMNS.max(program.block / across.len);
            (across, widest)
        } else {
            // The innermost axis that fills a tile well, or else the longest.
            let filled = |len: usize| (len * along.len).min(program.block / 8);
            (outer.take_least(|axis| Reverse(filled(axis.len))), program.block)
        };
        let columns = Runs::new(along, widest);
        Self { outer, rows: Runs::new(across, program.block / columns.run_len), columns }
    }
}

/// # Safety
///
/// The inputs have the output's shape and the program's dtypes. One that shares memory with the
/// output is the same view.
pub unsafe fn run(
    device: &CpuDevice,
    program: &Program,
    inputs: &[View<'_>],
    scalars: &[u64],
    output: View<'_>,
) {
    let split = |count, cost, work: Work<'_>| device.workers.split(count, cost, work);
    // SAFETY: the caller's promise.
    unsafe { run_by(&split, device, program, inputs, scalars, output) }
}

/// A map with no scalars, on the caller's thread alone.
///
/// # Safety
///
/// As for [`run`].
pub unsafe fn run_here(
    device: &CpuDevice,
    program: &Program,
    inputs: &[View<'_>],
    output: View<'_>,
) {
    // SAFETY: the caller's promise.
    unsafe { run_by(&|count, _, work| work(0..count), device, program, inputs, &[], output) }
}

/// Computes some tiles.
type Work<'a> = &'a (dyn Fn(Range<usize>) + Sync);

/// # Safety
///
/// As for [`run`]. `split` gets the number of tiles and the cost of each, and has each computed once.
unsafe fn run_by(
    split: &dyn Fn(usize, usize, Work<'_>),
    device: &CpuDevice,
    program: &Program,
    inputs: &[View<'_>],
    scalars: &[u64],
    output: View<'_>,
) {
    let (size, last) = (output.dtype.size(), program.sources());
    let axis = |at| program.axis(inputs, at, output.shape[at], output.step(at));
    // Tiles follow the output's order in memory, which an epilogue's axes may not be in.
    let mut order: SmallVec<[usize; 6]> = (0..output.shape.len()).collect();
    order.sort_by_key(|&at| Reverse(output.strides[at].unsigned_abs()));
    let axes = Axes::new(last + 1, order.into_iter().map(axis));
    let Tiling { outer, rows, columns } = &Tiling::new(program, axes);
    let in_place = inputs.iter().any(|input| input.start == output.start);
    let tile_len = rows.run_len * columns.run_len;
    let count = outer.count() * rows.count * columns.count;
    split(count, tile_len * program.cost, &|numbers| {
        let mut machine = Machine::new(device, program, inputs, scalars, tile_len, 0);
        let mut offsets = Offsets::from_elem(0, last + 1);
        let offsets = offsets.as_mut_slice();
        for number in numbers {
            offsets.fill(0);
            let (width, number) = columns.locate(number, offsets);
            let (height, number) = rows.locate(number, offsets);
            outer.locate(number, offsets);
            let tile = Tile { offsets, axes: [&rows.axis, &columns.axis], shape: [height, width] };
            let target = tile.patch(last, output.start);
            let direct = !in_place && target.is_packed(size, tile.shape);
            // SAFETY: the tile is within every view, and no other thread has it.
            unsafe {
                let results = machine.evaluate(&tile, direct.then_some(target.start));
                if results != target.start {
                    device.copy_patch(
                        size,
                        Patch::packed(results, size, width),
                        target,
                        tile.shape,
                    );
                }
            }
        }
    });
}
