//! A `map` with inputs that are contiguous along another axis than the output.
//!
//! A workgroup reads a square of each such input along that axis into workgroup memory, then
//! evaluates and writes along the output's. The output's axis is the *columns*, the other the *rows*.

use registry_core::DeviceError;

use super::map;
use crate::Target;
use crate::codegen::{
    Builder, Formula, Operand, THREADS, Walk, bits_type, emit, lanes_for, to_bits,
};
use crate::recorder::Recorder;
use crate::space::Space;

/// With a shorter side most of a tile would be idle, and the cache covers strided reads anyway.
const LEAST_EXTENT: u64 = 16;

pub(super) struct Tiling {
    row_axis: usize,
    /// The views that pass through a tile.
    tiled: Vec<usize>,
    side: u64,
}

impl Tiling {
    pub fn choose(space: &Space, target: &Target) -> Option<Self> {
        let inner = space.rank() - 1;
        let crosses = |view: usize, axis: usize| {
            let view = &space.views[view];
            view.resource.is_some()
                && view.strides[axis].abs() == 1
                && view.strides[inner].abs() > 1
        };
        let arguments = 1..space.views.len();
        let row_axis = (0..inner).find(|&axis| {
            space.shape[axis].min(space.shape[inner]) >= LEAST_EXTENT
                && arguments.clone().any(|view| crosses(view, axis))
        })?;
        let mut tiled: Vec<usize> = arguments.filter(|&view| crosses(view, row_axis)).collect();
        let fits = |tiled: &[usize], side: u64| {
            let bytes: usize =
                tiled.iter().map(|&view| space.views[view].dtype.size().max(4)).sum();
            bytes as u64 * side * side <= u64::from(target.workgroup_bytes).min(32 << 10)
        };
        let large = space.shape[row_axis].min(space.shape[inner]) > 32;
        let side = if large && fits(&tiled, 64) { 64 } else { 32 };
        while !fits(&tiled, side) {
            tiled.pop();
        }
        (!tiled.is_empty()).then_some(Self { row_axis, tiled, side })
    }

    pub fn launch(
        &self,
        recorder: &mut Recorder<'_>,
        formula: &Formula,
        mut space: Space,
    ) -> Result<(), DeviceError> {
        space.move_axis(self.row_axis, space.rank() - 2);
        let row_axis = space.coalesce(0..space.rank() - 2);
        let walk = |name, axis: usize, lanes| Walk::new(name, &space, axis..axis + 1, lanes);
        let vectors = |axis: usize, views: &[usize]| {
            let lanes = lanes_for(&space.views).min((self.side * self.side / THREADS) as usize);
            let wide = walk("", axis, lanes);
            let aligned = |&view: &usize| wide.access(&space.views[view], &space.shape).is_vector();
            if views.iter().all(aligned) { lanes } else { 1 }
        };
        let batches = Walk::new("batch", &space, 0..row_axis, 1);
        let read_rows = walk("read_row", row_axis, vectors(row_axis, &self.tiled));
        let read_columns = walk("read_column", row_axis + 1, 1);
        let rows = walk("row", row_axis, 1);
        let columns = walk("column", row_axis + 1, vectors(row_axis + 1, &[0]));

        let mut builder = Builder::new("map_transposed", recorder.target);
        let walk_of = |view| if self.tiled.contains(&view) { &read_rows } else { &columns };
        let (output, inputs) = map::bind(&mut builder, &space, walk_of);
        formula.declare(&mut builder)?;

        let side = self.side;
        let (tiles_down, tiles_across) = (rows.count.div_ceil(side), columns.count.div_ceil(side));
        let down = builder.param("tiles_down", tiles_down);
        let across = builder.param("tiles_across", tiles_across);
        emit!(builder, "let left = group % {across} * {side}u;");
        emit!(builder, "let top = group / {across} % {down} * {side}u;");
        let batch = batches.at(&mut builder, &format!("group / {across} / {down}"));
        for &view in &self.tiled {
            let input = &inputs[view - 1];
            let base = batch.position(&mut builder, input, &input.origin);
            self.fill(&mut builder, input, &base, &read_rows, &read_columns);
        }
        emit!(builder, "workgroupBarrier();");

        let per_row = side / columns.lanes as u64;
        let (row_end, column_end) = (rows.end(&mut builder), columns.end(&mut builder));
        emit!(builder, "let x = thread % {per_row}u * {}u;", columns.lanes);
        emit!(builder, "if left + x >= {column_end} {{ return; }}");
        let column = columns.at(&mut builder, "left + x");
        emit!(builder, "for (var turn = 0u; turn < {}u; turn++) {{", side * per_row / THREADS);
        emit!(builder, "let y = turn * {}u + thread / {per_row}u;", THREADS / per_row);
        emit!(builder, "if top + y < {row_end} {{");
        let row = rows.at(&mut builder, "top + y");
        let row_start = |builder: &mut Builder<'_>, operand: &Operand| {
            let base = batch.position(builder, operand, &operand.origin);
            row.position(builder, operand, &base)
        };
        let mut arguments = Vec::new();
        for (index, input) in inputs.iter().enumerate() {
            arguments.push(if self.tiled.contains(&(index + 1)) {
                let cell = |lane| self.cell(input, "y", &format!("(x + {lane}u)"));
                (0..columns.lanes).map(cell).collect()
            } else {
                let base = row_start(&mut builder, input);
                column.load(&mut builder, input, &base)
            });
        }
        let bits: Vec<_> = (0..columns.lanes)
            .map(|lane| {
                let live = column.live(&mut builder, lane);
                builder.local(to_bits(formula.dtype, &formula.call(&arguments, lane, &live)))
            })
            .collect();
        let base = row_start(&mut builder, &output);
        column.store(&mut builder, &output, &base, &bits);
        emit!(builder, "}} }}");
        builder.launch(
            recorder,
            batches.count * tiles_down * tiles_across,
            side * side * formula.work(),
        )
    }

    /// Copies this workgroup's square of `input` to its tile, with every load before any store.
    fn fill(
        &self,
        builder: &mut Builder<'_>,
        input: &Operand,
        base: &str,
        rows: &Walk,
        columns: &Walk,
    ) {
        let side = self.side;
        builder.declare(format_args!(
            "var<workgroup> {}_tile: array<{}, {}>;",
            input.name,
            bits_type(input.view.dtype),
            side * side
        ));
        let per_column = side / rows.lanes as u64;
        let y = builder.local(format_args!("thread % {per_column}u * {}u", rows.lanes));
        let row = rows.at(builder, &format!("top + {y}"));
        let mut loaded = Vec::new();
        for first in (0..side).step_by((THREADS / per_column) as usize) {
            let x = builder.local(format_args!("{first}u + thread / {per_column}u"));
            let base = columns.at(builder, &format!("left + {x}")).position(builder, input, base);
            loaded.push((x, row.load(builder, input, &base)));
        }
        for (x, lanes) in loaded {
            for (lane, bits) in lanes.iter().enumerate() {
                emit!(builder, "{} = {bits};", self.cell(input, &format!("({y} + {lane}u)"), &x));
            }
        }
    }

    /// The XOR spreads both rows and columns over the memory banks, without the room that padding
    /// would take.
    fn cell(&self, input: &Operand, y: &str, x: &str) -> String {
        format!("{}_tile[{y} * {}u + ({x} ^ {y})]", input.name, self.side)
    }
}
