//! Operator fusion: evaluates a `map` step inside the `map` or `reduce` step that reads it, so that
//! its result is never stored.
//!
//! The reader may see the producer's output through any view, such as a transpose or a slice. Fusing
//! then means applying that view to each of the producer's own inputs. Casts are kept, so a fused
//! chain rounds where the separate ops would have.

use registry_core::expr::{Binary, Expr, Node, NodeId, Unary};
use registry_core::{DType, MAX_INPUTS, Primitive};
use smallvec::{SmallVec, smallvec};

use super::{Body, Origins, Program, Step, Val, ValueId, Work};
use crate::Layout;

/// Past this, a kernel takes longer to compile than a pass over memory is worth.
const MAX_NODES: usize = 192;
/// Launch arguments are scarce on some GPUs.
const MAX_SCALARS: usize = 16;

/// Fuses the steps of `program`, and drops those whose outputs nothing needs.
pub(super) fn fuse(program: &mut Program) {
    let mut kept = vec![false; program.values.len()];
    program.kept().for_each(|val| kept[val.value] = true);
    drop_unused(program, kept.clone());
    let mut readers = vec![0usize; program.values.len()];
    for step in &program.steps {
        let mut values: SmallVec<[ValueId; 8]> =
            step.inputs.iter().map(|input| input.value).collect();
        values.sort_unstable();
        values.dedup();
        values.iter().for_each(|&value| readers[value] += 1);
    }
    let mut producers: Vec<Option<usize>> = vec![None; program.values.len()];
    for position in 0..program.steps.len() {
        let (earlier, rest) = program.steps.split_at_mut(position);
        let step = &mut rest[0];
        let mut input = 0;
        while let Some(read) = step.inputs.get(input) {
            let fused = producers[read.value]
                .map(|producer| &earlier[producer])
                .filter(|producer| pays(producer, step, read, readers[read.value]))
                .and_then(|producer| inline(producer, step, read.value));
            match fused {
                Some(fused) => (*step, input) = (fused, 0),
                None => input += 1,
            }
        }
        let output = step.outputs[0].value;
        if matches!(step.work, Work::Primitive(Primitive::Map { .. })) && !kept[output] {
            producers[output] = Some(position);
        }
    }
    drop_unused(program, kept);
}

fn drop_unused(program: &mut Program, mut used: Vec<bool>) {
    program.steps.reverse();
    program.steps.retain(|step| {
        let live = step.outputs.iter().any(|output| used[output.value]);
        step.inputs.iter().for_each(|input| used[input.value] |= live);
        live
    });
    program.steps.reverse();
}

fn expr(step: &Step) -> Option<&Expr> {
    match &step.work {
        Work::Primitive(Primitive::Map { expr } | Primitive::Reduce { expr, .. }) => Some(expr),
        _ => None,
    }
}

/// Whether evaluating `producer` inside `reader` beats storing it.
fn pays(producer: &Step, reader: &Step, read: &Val, readers: usize) -> bool {
    let Some(nodes) = expr(producer).map(|expr| &expr.nodes) else { return false };
    let made: usize = producer.outputs[0].shape.iter().product();
    let views = reader.inputs.iter().filter(|input| input.value == read.value).count();
    let once = readers == 1 && views == 1 && read.len() <= made;
    if once && read.layout.fills(made) {
        return true;
    } else if nodes.iter().any(|node| matches!(node, Node::Require(..))) {
        // Every element must still be checked.
        return false;
    }
    let costly = |node: &Node| match node {
        Node::Unary(op, _) => !matches!(op, Unary::Neg | Unary::Abs | Unary::Not),
        Node::Binary(op, ..) => {
            matches!(op, Binary::Div | Binary::Rem | Binary::Pow | Binary::Atan2)
        }
        _ => false,
    };
    once || (producer.inputs.len() <= 1 && nodes.len() <= 6 && !nodes.iter().any(costly))
}

/// The expression of `reader`, with each load of `value` replaced by the expression that makes it.
fn substituted(producer: &Step, reader: &Step, value: ValueId) -> Option<Body> {
    let (inner, outer) = (&expr(producer)?.nodes, &expr(reader)?.nodes);
    let shape = &producer.outputs[0].shape;
    let is_whole = |read: &Val| read.layout.shape == *shape && read.layout.fills(read.len());
    if reader.inputs.iter().all(|read| read.value != value || is_whole(read)) {
        let mut body = Body::extending(inner, producer, outer.len());
        let root = body.graft(outer, &reader.scalars, |body, node| match node {
            Node::Input(input) if reader.inputs[input].value == value => Some(inner.len() - 1),
            Node::Input(input) => Some(body.load(reader.inputs[input].clone())),
            _ => None,
        });
        body.end_at(root);
        return Some(body);
    }

    let axes = Axes::of(producer, inner);
    let walks: Vec<Option<Walk>> = (reader.inputs.iter())
        .map(
            |input| {
                if input.value == value { axes.walk(&input.layout).map(Some) } else { Some(None) }
            },
        )
        .collect::<Option<_>>()?;

    let mut body = Body::with_capacity(inner.len() + outer.len());
    let root = body.graft(outer, &reader.scalars, |body, node| {
        let Node::Input(input) = node else { return None };
        let read = &reader.inputs[input];
        let Some(walk) = &walks[input] else { return Some(body.load(read.clone())) };
        Some(body.graft(inner, &producer.scalars, |body, node| match node {
            Node::Input(input) => {
                let source = &producer.inputs[input];
                Some(body.load(source.with(walk.through(&source.layout, &read.layout))))
            }
            Node::Index(dtype, axis) => Some(walk.index(body, dtype, axis)),
            _ => None,
        }))
    });
    body.end_at(root);
    Some(body)
}

/// `reader` with `producer` inside it, if that is within the limits.
fn inline(producer: &Step, reader: &Step, value: ValueId) -> Option<Step> {
    let body = substituted(producer, reader, value)?;
    let expr = Expr { nodes: body.nodes };
    let (primitive, fewest_inputs) = match reader.work {
        Work::Primitive(Primitive::Reduce { reducer, axes, .. }) => {
            (Primitive::Reduce { expr, reducer, axes }, 1)
        }
        _ => (Primitive::Map { expr }, 0),
    };
    let mut origins = Origins::from_slice(&producer.origins);
    origins.extend(reader.origins.iter().copied().filter(|node| !producer.origins.contains(node)));
    let fused = Step {
        work: Work::Primitive(primitive),
        inputs: body.inputs,
        outputs: reader.outputs.clone(),
        scalars: body.scalars,
        origins,
    };
    let fits = (fewest_inputs..=MAX_INPUTS).contains(&fused.inputs.len())
        && self::expr(&fused)?.nodes.len().max(fused.origins.len()) <= MAX_NODES
        && fused.scalars.len() <= MAX_SCALARS;
    fits.then_some(fused)
}

/// A producer's axes, outermost first, with neighbours merged where all that it reads allows.
struct Axes(SmallVec<[Axis; 4]>);

#[derive(Clone, Copy)]
struct Axis {
    /// The innermost of the producer's axes that were merged into this.
    innermost: usize,
    extent: isize,
    /// Its stride in the producer's output.
    stride: isize,
}

/// How a view of a producer's output moves along the producer's own axes.
struct Walk {
    /// The producer's axis and the coordinate on it, for the view's first element.
    start: SmallVec<[(usize, isize); 4]>,
    /// For each axis of the view, the producer's axis that it moves along and by how much.
    moves: SmallVec<[Option<(usize, isize)>; 4]>,
}

impl Axes {
    fn of(producer: &Step, nodes: &[Node]) -> Self {
        let output = Layout::contiguous(&producer.outputs[0].shape);
        let indexed =
            |axis| nodes.iter().any(|node| matches!(node, Node::Index(_, used) if *used == axis));
        let mut axes: SmallVec<[Axis; 4]> = SmallVec::new();
        for axis in (0..output.rank()).filter(|&axis| output.shape[axis] != 1) {
            let extent = output.shape[axis] as isize;
            let next = Axis { innermost: axis, extent, stride: output.strides[axis] };
            let continues = |outer: &Axis| {
                let strides = producer.inputs.iter().map(|input| &input.layout.strides);
                !indexed(axis)
                    && !indexed(outer.innermost)
                    && strides.into_iter().all(|by| by[outer.innermost] == by[axis] * extent)
            };
            match axes.last_mut() {
                Some(outer) if continues(outer) => {
                    *outer = Axis { extent: outer.extent * extent, ..next }
                }
                _ => axes.push(next),
            }
        }
        Self(axes)
    }

    /// `None` if an axis of `view` carries from one of these axes into another.
    fn walk(&self, view: &Layout) -> Option<Walk> {
        let coordinate = |axis: &Axis| view.offset as isize / axis.stride % axis.extent;
        let mut reach: SmallVec<[(isize, isize); 4]> =
            self.0.iter().map(|axis| (coordinate(axis), coordinate(axis))).collect();
        let mut moves = smallvec![None; view.rank()];
        for (index, (&extent, &stride)) in view.shape.iter().zip(&view.strides).enumerate() {
            if extent == 1 || stride == 0 {
                continue;
            }
            let along = self.0.iter().position(|axis| stride % axis.stride == 0)?;
            let step = stride / self.0[along].stride;
            let (low, high) = &mut reach[along];
            *(if step < 0 { low } else { high }) += step * (extent as isize - 1);
            moves[index] = Some((self.0[along].innermost, step));
        }
        let inside =
            self.0.iter().zip(&reach).all(|(axis, &(low, high))| 0 <= low && high < axis.extent);
        let start = self.0.iter().map(|axis| (axis.innermost, coordinate(axis))).collect();
        inside.then_some(Walk { start, moves })
    }
}

impl Walk {
    /// The elements of the producer's input `source` that lie behind those of `view`.
    fn through(&self, source: &Layout, view: &Layout) -> Layout {
        let distance = |&(axis, steps): &(usize, isize)| source.strides[axis] * steps;
        Layout {
            shape: view.shape.clone(),
            strides: self.moves.iter().map(|step| step.as_ref().map_or(0, distance)).collect(),
            offset: source.offset.wrapping_add_signed(self.start.iter().map(distance).sum()),
        }
    }

    /// The producer's index along `axis`, from the reader's indices.
    fn index(&self, body: &mut Body, dtype: DType, axis: usize) -> NodeId {
        let constant =
            |value: isize| Node::Const(dtype, value as u64 & u64::MAX >> (64 - 8 * dtype.size()));
        let start = self.start.iter().find(|(known, _)| *known == axis).map_or(0, |start| start.1);
        let mut total = body.push(constant(start));
        for (reader_axis, step) in self.moves.iter().enumerate() {
            if let Some((_, step)) = step.filter(|(along, _)| *along == axis) {
                let (index, step) =
                    (body.push(Node::Index(dtype, reader_axis)), body.push(constant(step)));
                let distance = body.push(Node::Binary(Binary::Mul, index, step));
                total = body.push(Node::Binary(Binary::Add, total, distance));
            }
        }
        total
    }
}
