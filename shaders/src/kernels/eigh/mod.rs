//! `eigh` of matrices that fit in workgroup memory, over the space `[batch.., rows, columns]`.

use registry_core::{DeviceError, Faults, OpSpec};

use super::floats::Floats;
use super::kernel::Kernel;
use super::spec;
use crate::Resource;
use crate::codegen::{THREADS, declare_segmented_reduction};
use crate::recorder::Recorder;
use crate::space::{Space, View};

/// The orders that a kernel may have room for. The first that covers the matrix is taken.
const ROOMS: [u64; 2] = [32, 64];
/// The workgroup memory besides the two matrices.
const OTHER_BYTES: u64 = 6 << 10;
/// The work of a dozen sweeps, for each unit of the order cubed.
const WORK_PER_CUBE: u64 = 128;

pub(crate) fn plan(recorder: &mut Recorder<'_>, op: &OpSpec) -> Result<(), DeviceError> {
    op.only_attrs(&[])?;
    let ([a], [values, vectors]) = spec::several_operands(op)?;
    let rule = "`[B.., n, n]`, giving `[B.., n]` and `[B.., n, n]` of its dtype";
    let Some((batch, &[n, columns])) = a.shape.split_last_chunk() else {
        return spec::require(op, false, rule);
    };
    let shapes = n == columns && values.shape == [batch, &[n]].concat() && vectors.shape == a.shape;
    spec::require(op, shapes && [values.dtype, vectors.dtype] == [a.dtype; 2], rule)?;

    let bytes = u64::from(recorder.target.workgroup_bytes);
    let fits = |&room: &u64| n as u64 <= room && 8 * room * (room + 1) + OTHER_BYTES <= bytes;
    let Some(room) = ROOMS.into_iter().find(fits) else {
        return spec::decline(op, "a matrix too large for workgroup memory");
    };

    let mut by_column = View::of(Resource::Output(0), values);
    by_column.strides.insert(batch.len(), 0);
    let views =
        vec![View::of(Resource::Input(0), a), by_column, View::of(Resource::Output(1), vectors)];
    let mut space = Space::new(&a.shape, views);
    let leading = space.coalesce(0..batch.len());
    for space in spec::windows(op, space, leading..leading + 2, recorder.target)? {
        let mut kernel = Kernel::new("eigh", THREADS, recorder.target);
        for (view, name) in ["a", "values", "vectors"].into_iter().enumerate() {
            let floats = Floats { space: &space, view, leading, axis: leading + 1, packed: false };
            match view {
                0 => floats.input(&mut kernel, name),
                _ => floats.output(&mut kernel, name),
            }
            floats.stride(&mut kernel, &format!("{name}_row"), leading);
        }
        kernel.builder.bind_faults();
        kernel.constant("ROOM", room);
        kernel.constant("NOT_CONVERGED", Faults::NOT_CONVERGED.0.into());
        kernel.params([("n", n as u64)]);
        declare_segmented_reduction(&mut kernel.builder, "segment_max", "vec2<u32>", "max");
        declare_segmented_reduction(&mut kernel.builder, "segment_sum", "vec2<f32>", "add_pairs");
        kernel.include("eigh/jacobi.wgsl");
        kernel.launch(recorder, space.count(0..leading), WORK_PER_CUBE * room.pow(3))?;
    }
    Ok(())
}
