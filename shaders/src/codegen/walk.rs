//! Walks some axes of a space in row-major order, a few lanes to an invocation.

use std::ops::Range;

use super::{Access, Builder, Operand, emit};
use crate::space::{Space, View};

/// The lanes that give the widest of these views 16-byte accesses, and the narrowest a whole word.
pub(crate) fn lanes_for(views: &[View]) -> usize {
    let streams = views
        .iter()
        .filter(|view| view.resource.is_some() && view.strides.iter().any(|&stride| stride != 0));
    if streams.map(|view| view.dtype.size()).max().is_some_and(|size| size <= 2) { 8 } else { 4 }
}

/// A run of axes that one flat index counts through.
pub(crate) struct Walk {
    name: &'static str,
    axes: Range<usize>,
    extents: Vec<u64>,
    /// Neighbouring points that an invocation takes together.
    pub lanes: usize,
    /// Points in all.
    pub count: u64,
    /// Whether an invocation's lanes always lie in one row, and none is past the end.
    whole_rows: bool,
}

impl Walk {
    /// `name` keeps its parameters apart from those of the kernel's other walks.
    pub fn new(name: &'static str, space: &Space, axes: Range<usize>, lanes: usize) -> Self {
        let extents = space.shape[axes.clone()].to_vec();
        // A single axis takes the general path at any length, so that all lengths share a source.
        let whole_rows =
            extents.len() > 1 && extents[extents.len() - 1].is_multiple_of(lanes as u64);
        Self { name, count: space.count(axes.clone()), axes, extents, lanes, whole_rows }
    }

    /// Invocations that cover it.
    pub fn steps(&self) -> u64 {
        self.count.div_ceil(self.lanes as u64)
    }

    /// The expression for `count`.
    pub fn end(&self, builder: &mut Builder<'_>) -> String {
        builder.param(format_args!("{}_count", self.name), self.count)
    }

    /// The best way to reach the lanes of `view`, wherever its other axes stand.
    pub fn access(&self, view: &View, shape: &[u64]) -> Access {
        let lanes = self.lanes as i64;
        if lanes == 1 {
            return Access::Each;
        }
        let inner = self.axes.end - 1;
        let aligned_outside = |axes: Range<usize>| {
            let aligned = |axis: usize| shape[axis] == 1 || view.strides[axis] % lanes == 0;
            view.resource.is_some()
                && view.offset % lanes == 0
                && (0..shape.len()).all(|axis| axes.contains(&axis) || aligned(axis))
        };
        let mut step = 1;
        let contiguous = self.axes.clone().rev().all(|axis| {
            let follows = shape[axis] == 1 || view.strides[axis] == step;
            step *= shape[axis] as i64;
            follows
        });
        let constant = view.strides[self.axes.clone()].iter().all(|&stride| stride == 0);
        match view.strides[inner] {
            _ if contiguous && aligned_outside(self.axes.clone()) => Access::Flat,
            0 if constant || self.whole_rows => Access::Splat,
            1 if self.whole_rows && aligned_outside(inner..inner + 1) => Access::Run,
            _ => Access::Each,
        }
    }

    /// Binds `view` for this walk's lanes.
    pub fn bind(
        &self,
        builder: &mut Builder<'_>,
        name: impl Into<String>,
        (view, shape): (&View, &[u64]),
        writable: bool,
    ) -> Operand {
        let access = match self.access(view, shape) {
            Access::Splat if writable => Access::Each,
            access => access,
        };
        Operand::bind(builder, name, (view, shape), (access, self.lanes), writable)
    }

    /// Finds the point at `index`, a multiple of `lanes`. Past the end it finds the last one, so
    /// loads need no guard.
    pub fn at(&self, builder: &mut Builder<'_>, index: &str) -> Cursor<'_> {
        let last = (self.steps() - 1) * self.lanes as u64;
        let last = builder.param(format_args!("{}_last", self.name), last);
        let index = builder.local(format_args!("min({index}, {last})"));
        let mut points = vec![self.coordinates(builder, &index)];
        if !self.whole_rows {
            for lane in 1..self.lanes {
                let end = self.end(builder);
                let index = builder.local(format_args!("min({index} + {lane}u, {end} - 1u)"));
                points.push(self.coordinates(builder, &index));
            }
        }
        Cursor { walk: self, index, points }
    }

    fn coordinates(&self, builder: &mut Builder<'_>, index: &str) -> Vec<String> {
        let mut rest = index.to_owned();
        let mut coordinates = Vec::with_capacity(self.extents.len());
        for (axis, &extent) in self.extents.iter().enumerate().skip(1).rev() {
            let extent = builder.param(format_args!("{}_extent{axis}", self.name), extent);
            let outer = builder.local(format_args!("{rest} / {extent}"));
            coordinates.push(builder.local(format_args!("{rest} - {outer} * {extent}")));
            rest = outer;
        }
        coordinates.push(rest);
        coordinates.reverse();
        coordinates
    }
}

/// Where an invocation stands in a walk.
pub(crate) struct Cursor<'a> {
    walk: &'a Walk,
    index: String,
    /// The coordinates of each lane, or only of the first if the lanes lie in one row.
    points: Vec<Vec<String>>,
}

impl Cursor<'_> {
    /// `base`, moved along the walked axes to the first lane.
    pub fn position(&self, builder: &mut Builder<'_>, operand: &Operand, base: &str) -> String {
        self.lane_position(builder, operand, base, 0)
    }

    fn lane_position(
        &self,
        builder: &mut Builder<'_>,
        operand: &Operand,
        base: &str,
        lane: usize,
    ) -> String {
        let mut position = base.to_owned();
        let point = self.points.get(lane).unwrap_or(&self.points[0]);
        for (axis, coordinate) in self.walk.axes.clone().zip(point) {
            position.extend([" + ", coordinate, " * ", &operand.stride(builder, axis)]);
        }
        if lane >= self.points.len() {
            let stride = operand.stride(builder, self.walk.axes.end - 1);
            position = format!("{position} + {lane}u * {stride}");
        }
        position
    }

    fn vector_position(&self, builder: &mut Builder<'_>, operand: &Operand, base: &str) -> String {
        match operand.access {
            Access::Flat => format!("{base} + {}", self.index),
            _ => self.position(builder, operand, base),
        }
    }

    /// The bits of each lane of an operand that this walk bound. `base` is the position at which
    /// the walk starts.
    pub fn load(&self, builder: &mut Builder<'_>, operand: &Operand, base: &str) -> Vec<String> {
        let lanes = self.walk.lanes;
        let mut element = |lane| {
            let position = self.lane_position(builder, operand, base, lane);
            operand.load(builder, &position)
        };
        match operand.access {
            Access::Splat => vec![element(0); lanes],
            Access::Each => (0..lanes).map(element).collect(),
            Access::Flat | Access::Run => {
                let position = self.vector_position(builder, operand, base);
                operand.load_vector(builder, &position, lanes)
            }
        }
    }

    /// The condition that a lane is not past the end, given that the first isn't.
    pub fn live(&self, builder: &mut Builder<'_>, lane: usize) -> String {
        if lane == 0 || self.walk.whole_rows {
            return "true".into();
        }
        format!("({} + {lane}u < {})", self.index, self.walk.end(builder))
    }

    /// Writes the lanes that are not past the end. The first must not be.
    pub fn store(&self, builder: &mut Builder<'_>, operand: &Operand, base: &str, bits: &[String]) {
        if operand.access.is_vector() {
            let position = self.vector_position(builder, operand, base);
            let remaining = (!self.walk.whole_rows).then(|| {
                let end = self.walk.end(builder);
                builder.local(format_args!("{end} - {}", self.index))
            });
            return operand.store_vector(builder, &position, bits, remaining.as_deref());
        }
        for (lane, bits) in bits.iter().enumerate() {
            let live = self.live(builder, lane);
            emit!(builder, "if {live} {{");
            let position = self.lane_position(builder, operand, base, lane);
            operand.store(builder, &position, bits);
            emit!(builder, "}}");
        }
    }
}
