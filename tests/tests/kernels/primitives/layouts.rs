//! Each primitive on seeded random layouts, whole and cut into windows.

use registry_core::DType::{self, BF16, Bool, F16, F32, F64, I32, I64, U8, U32};
use registry_core::expr::{Binary, Expr, Node};
use registry_core::{Faults, OpSpec, OperandSpec, Place, Primitive, Reducer, UpdateMode};

use super::gpu::{CRAMPED, ROOMY, decode, encode};
use super::random::Random;

const STORED: [DType; 8] = [F32, F32, F16, BF16, U8, Bool, I64, F64];
const SUMMED: [DType; 6] = [F32, F32, F64, I32, U32, I64];
const INDICES: [DType; 3] = [I32, U32, I64];

/// Runs `case` for each seed. `SHADER_SEEDS` asks for more of them.
fn for_each_seed(case: impl Fn(&mut Random)) {
    let seeds = std::env::var("SHADER_SEEDS").map_or(40, |seeds| seeds.parse().unwrap());
    (0..seeds).for_each(|seed| case(&mut Random(seed)));
}

fn for_each_point(shape: &[usize], mut visit: impl FnMut(usize, &[usize])) {
    let mut point = vec![0; shape.len()];
    for flat in 0..shape.iter().product() {
        visit(flat, &point);
        for axis in (0..shape.len()).rev() {
            point[axis] = (point[axis] + 1) % shape[axis];
            if point[axis] != 0 {
                break;
            }
        }
    }
}

fn position(spec: &OperandSpec, point: &[usize]) -> usize {
    let steps = point.iter().zip(&spec.strides).map(|(&i, stride)| i as isize * stride);
    spec.offset.strict_add_signed(steps.sum())
}

struct Case {
    op: OpSpec,
    inputs: Vec<Vec<u64>>,
    before: Vec<u64>,
    expected: Vec<u64>,
    faults: u32,
}

impl Case {
    fn new(
        random: &mut Random,
        primitive: Primitive,
        inputs: Vec<OperandSpec>,
        output: OperandSpec,
    ) -> Self {
        let buffers: Vec<_> = inputs.iter().map(|spec| random.fill(spec)).collect();
        let before = output.in_place.map_or_else(|| random.fill(&output), |i| buffers[i].clone());
        let op = OpSpec::of_primitive(primitive, inputs, output);
        Self { op, inputs: buffers, expected: before.clone(), before, faults: 0 }
    }

    fn input(&self, index: usize, point: &[usize]) -> f64 {
        let spec = &self.op.inputs[index];
        decode(spec.dtype, self.inputs[index][position(spec, point)])
    }

    fn set(&mut self, flat: usize, value: f64) {
        self.expected[flat] = encode(self.op.outputs[0].dtype, value);
    }

    /// Fills an input with indices along an axis, now and then out of range.
    fn draw_indices(&mut self, random: &mut Random, input: usize, extent: usize) {
        let reach = random.pick(&[1, 3, extent, extent, extent + 1]) as f64;
        let dtype = self.op.inputs[input].dtype;
        let low = if dtype == U32 { 0.0 } else { -reach };
        self.inputs[input].fill_with(|| encode(dtype, random.between(low, reach).floor()));
    }

    fn resolve(&mut self, input: usize, entry: usize, extent: usize) -> Option<usize> {
        let index = self.input(input, &[entry]) as isize;
        let inside = (-(extent as isize)..extent as isize).contains(&index);
        self.faults |= u32::from(!inside);
        inside.then(|| index.rem_euclid(extent as isize) as usize)
    }

    fn update(&mut self, mode: UpdateMode, from: &[usize], to: &[usize]) {
        let output = &self.op.outputs[0];
        let flat = position(output, to);
        let old =
            if mode == UpdateMode::Add { decode(output.dtype, self.expected[flat]) } else { 0.0 };
        self.set(flat, old + self.input(1, from));
    }

    fn check(&self, scalars: &[u64]) {
        for (name, gpu) in [("whole", &ROOMY), ("cut", &CRAMPED)] {
            let outcome = gpu.run(&self.op, &self.inputs, &self.before, scalars);
            let mut pairs = outcome.buffer.iter().zip(&self.expected).enumerate();
            assert_eq!(
                pairs.find(|(_, (got, wanted))| got != wanted),
                None,
                "{name}: {:?}",
                self.op
            );
            assert_eq!(outcome.faults, self.faults, "{name}: {:?}", self.op);
        }
    }
}

/// Appends `node` as `dtype`, and adds it to what came before.
fn add_term(nodes: &mut Vec<Node>, node: Node, dtype: DType) {
    let at = nodes.len();
    nodes.extend([node, Node::Cast(dtype, at)]);
    if at > 0 {
        nodes.push(Node::Binary(Binary::Add, at - 1, at + 1));
    }
}

#[test]
fn map() {
    for_each_seed(|random| {
        let rank = random.pick(&[0, 1, 2, 2, 2, 3, 4]);
        let (shape, dtype) = (random.shape(rank, 50_000), random.pick(&STORED));
        let mut output = random.output(dtype, &shape);
        let other = random.pick(&[dtype, dtype, F32, U8]);
        let mut inputs = vec![random.view(dtype, &shape), random.view(other, &shape)];
        if random.one_in(3) {
            inputs[0] = output.clone();
            output.in_place = Some(0);
        }
        let axis = (rank > 0 && random.one_in(2)).then(|| random.below(rank));
        let mut nodes = Vec::new();
        let terms = [Node::Input(0), Node::Input(1), Node::Scalar(I64, 1)];
        for term in
            terms.into_iter().chain(axis.map(|axis| Node::Index(random.pick(&INDICES), axis)))
        {
            add_term(&mut nodes, term, F32);
        }
        nodes.push(Node::Cast(dtype, nodes.len() - 1));
        let mut case = Case::new(random, Primitive::Map { expr: Expr { nodes } }, inputs, output);
        for_each_point(&shape, |flat, point| {
            let index = axis.map_or(0.0, |axis| point[axis] as f64);
            case.set(flat, case.input(0, point) + case.input(1, point) - 2.0 + index);
        });
        case.check(&[0, -2i64 as u64]);
    });
}

#[test]
fn transposes_of_every_width() {
    for dtype in [U8, F16, F32, I64] {
        for [rows, columns] in [[136, 200], [67, 131], [24, 40]] {
            let output = OperandSpec::contiguous(dtype, &[2, rows, columns]);
            let mut input = output.clone();
            input.strides[1..].copy_from_slice(&[1, rows as isize]);
            let primitive = Primitive::Map { expr: Expr { nodes: vec![Node::Input(0)] } };
            let mut case = Case::new(&mut Random(0), primitive, vec![input], output);
            for_each_point(&[2, rows, columns], |flat, point| case.set(flat, case.input(0, point)));
            case.check(&[]);
        }
    }
}

#[test]
fn aligned_rows_and_columns_of_every_width() {
    for dtype in [U8, F16, F32, I64] {
        for strides in [[1096, 1], [1, 104]] {
            let mut input = OperandSpec::contiguous(dtype, &[104, 1096]);
            (input.shape, input.strides) = (vec![101, 1093], strides.into());
            let sum = dtype.widened();
            let expr = Expr { nodes: vec![Node::Input(0), Node::Cast(sum, 0)] };
            let primitive = Primitive::Reduce { expr, reducer: Reducer::Sum, axes: 1 };
            let mut random = Random(1);
            let output = random.output(if dtype == U8 { sum } else { dtype }, &[101]);
            let mut case = Case::new(&mut random, primitive, vec![input], output);
            for row in 0..101 {
                case.set(row, (0..1093).map(|column| case.input(0, &[row, column])).sum());
            }
            case.check(&[]);
        }
    }
}

#[test]
fn a_map_large_enough_to_unroll_reaches_its_last_element() {
    let input = OperandSpec::contiguous(U8, &[(1 << 21) + 1029]);
    let mut output = input.clone();
    output.buffer_len += 9;
    let primitive = Primitive::Map { expr: Expr { nodes: vec![Node::Input(0)] } };
    let case = Case::new(&mut Random(0), primitive, vec![input.clone()], output);
    let expected = [&case.inputs[0], &case.before[input.len()..]].concat();
    assert!(ROOMY.run(&case.op, &case.inputs, &case.before, &[]).buffer == expected);
}

#[test]
fn only_real_elements_raise_faults() {
    for (length, raised) in [(5, 0), (6, Faults::NOT_CONVERGED.0)] {
        let mut input = OperandSpec::contiguous(U32, &[length]);
        input.buffer_len = 8;
        let nodes =
            vec![Node::Input(0), Node::Cast(Bool, 0), Node::Require(Faults::NOT_CONVERGED, 1, 0)];
        let expr = Expr { nodes };
        let reduce = Primitive::Reduce { expr: expr.clone(), reducer: Reducer::Sum, axes: 1 };
        for (primitive, shape) in [(Primitive::Map { expr }, &[length][..]), (reduce, &[])] {
            let output = OperandSpec::contiguous(U32, shape);
            let before = vec![0; output.buffer_len];
            let op = OpSpec::of_primitive(primitive, vec![input.clone()], output);
            assert_eq!(
                ROOMY.run(&op, &[vec![1, 1, 1, 1, 1, 0, 0, 0]], &before, &[]).faults,
                raised
            );
        }
    }
}

#[test]
fn reduce() {
    for_each_seed(|random| {
        let rank = random.pick(&[1, 2, 2, 2, 3, 4]);
        let (shape, kept) = (random.shape(rank, 140_000), random.below(rank));
        let (dtype, stored) = (random.pick(&SUMMED), random.pick(&STORED));
        let inputs = vec![random.view(stored, &shape), random.view(stored, &shape)];
        let reducer = random.pick(&[Reducer::Sum, Reducer::Sum, Reducer::Max, Reducer::Min]);
        let axis = (reducer != Reducer::Sum).then(|| random.below(rank));
        let mut nodes = Vec::new();
        for term in [Node::Input(0), Node::Input(1)]
            .into_iter()
            .chain(axis.map(|axis| Node::Index(I32, axis)))
        {
            add_term(&mut nodes, term, dtype);
        }
        let result = random.pick(&[dtype, dtype, BF16]);
        let output = random.output(result, &shape[..kept]);
        let primitive = Primitive::Reduce { expr: Expr { nodes }, reducer, axes: rank - kept };
        let mut case = Case::new(random, primitive, inputs, output);

        let mut terms = Vec::new();
        for_each_point(&shape, |_, point| {
            let index = axis.map_or(0.0, |axis| point[axis] as f64);
            terms.push(case.input(0, point) + case.input(1, point) + index);
        });
        let combine = match reducer {
            Reducer::Sum => |a, b| a + b,
            Reducer::Max => f64::max,
            _ => f64::min,
        };
        for (flat, row) in terms.chunks(shape[kept..].iter().product()).enumerate() {
            case.set(flat, row.iter().copied().reduce(combine).unwrap());
        }
        case.check(&[]);
    });
}

fn reduce_all(reducer: Reducer, length: usize, buffer: &[f64], stride: isize) -> f64 {
    let mut input = OperandSpec::contiguous(F32, &[length]);
    (input.strides[0], input.buffer_len) = (stride, buffer.len());
    let primitive =
        Primitive::Reduce { expr: Expr { nodes: vec![Node::Input(0)] }, reducer, axes: 1 };
    let op = OpSpec::of_primitive(primitive, vec![input], OperandSpec::contiguous(F32, &[]));
    let bits = buffer.iter().map(|&value| encode(F32, value)).collect();
    decode(F32, ROOMY.run(&op, &[bits], &[0], &[]).buffer[0])
}

#[test]
fn a_long_sum_stays_accurate() {
    let length = (1 << 28) + 3;
    let error =
        reduce_all(Reducer::Sum, length, &[0.1], 0) / (length as f64 * f64::from(0.1f32)) - 1.0;
    assert!(error.abs() < 5e-7, "{error}");
}

#[test]
fn reducers_keep_nan_and_infinity() {
    let mut values = vec![1.0; 1001];
    (values[3], values[1000]) = (-3.0, 5.0);
    assert_eq!(reduce_all(Reducer::Product, 1001, &values, 1), -15.0);
    assert_eq!(reduce_all(Reducer::Max, 9, &[f64::NEG_INFINITY], 0), f64::NEG_INFINITY);
    values[777] = f64::NAN;
    for reducer in [Reducer::Sum, Reducer::Product, Reducer::Max, Reducer::Min] {
        assert!(reduce_all(reducer, 1001, &values, 1).is_nan(), "{reducer:?}");
    }
}

/// A whole shape, an axis, and the shape that some indices pick from it.
fn picked_shapes(random: &mut Random) -> (Vec<usize>, usize, Vec<usize>) {
    let rank = 1 + random.below(3);
    let (whole, axis) = (random.shape(rank, 20_000), random.below(rank));
    let mut picked = whole.clone();
    picked[axis] = 1;
    picked[axis] = random.shape(1, 60_000 / picked.iter().product::<usize>())[0];
    (whole, axis, picked)
}

#[test]
fn gather() {
    for_each_seed(|random| {
        let (whole, axis, picked) = picked_shapes(random);
        let (dtype, index) = (random.pick(&STORED), random.pick(&INDICES));
        let inputs = vec![random.view(dtype, &whole), random.view(index, &[picked[axis]])];
        let output = random.output(dtype, &picked);
        let mut case = Case::new(random, Primitive::Gather { axis }, inputs, output);
        case.draw_indices(random, 1, whole[axis]);
        for_each_point(&picked, |flat, point| {
            let value = case.resolve(1, point[axis], whole[axis]).map_or(0.0, |coordinate| {
                let mut from = point.to_vec();
                from[axis] = coordinate;
                case.input(0, &from)
            });
            case.set(flat, value);
        });
        case.check(&[]);
    });
}

/// An update's mode, its target, and its output.
fn update_of(random: &mut Random, shape: &[usize]) -> (UpdateMode, OperandSpec, OperandSpec) {
    let mode = random.pick(&[UpdateMode::Set, UpdateMode::Add]);
    let dtype = random.pick(if mode == UpdateMode::Set { &STORED[..] } else { &SUMMED });
    let target = random.output(dtype, shape);
    let mut output = target.clone();
    output.in_place = Some(0);
    (mode, target, output)
}

#[test]
fn update_at_indices() {
    for_each_seed(|random| {
        let (whole, axis, picked) = picked_shapes(random);
        let (mode, target, output) = update_of(random, &whole);
        let index = random.pick(&INDICES);
        let inputs =
            vec![target, random.view(output.dtype, &picked), random.view(index, &[picked[axis]])];
        let primitive = Primitive::Update { mode, place: Place::Indices { axis } };
        let mut case = Case::new(random, primitive, inputs, output);
        case.draw_indices(random, 2, whole[axis]);
        for_each_point(&picked, |_, point| {
            if let Some(coordinate) = case.resolve(2, point[axis], whole[axis]) {
                let mut to = point.to_vec();
                to[axis] = coordinate;
                case.update(mode, point, &to);
            }
        });
        case.check(&[]);
    });
}

#[test]
fn update_of_a_region() {
    for_each_seed(|random| {
        let rank = random.below(4);
        let whole = random.shape(rank, 20_000);
        let (mode, target, output) = update_of(random, &whole);
        let (mut shape, mut corner) = (Vec::new(), Vec::new());
        for &extent in &whole {
            let part = if random.one_in(3) { extent } else { 1 + random.below(extent) };
            let starts = extent - part + 1;
            corner.push(if random.one_in(12) { starts } else { random.below(starts) });
            shape.push(part);
        }
        let dynamic: Vec<usize> = (0..rank).filter(|_| random.one_in(2)).collect();
        let mut inputs = vec![target, random.view(output.dtype, &shape)];
        let mut start = corner.clone();
        for &axis in &dynamic {
            let index = random.pick(&INDICES);
            start[axis] =
                random.below(if index == U32 { corner[axis] + 1 } else { whole[axis] + 9 });
            inputs.push(random.view(index, &[]));
        }
        let place = Place::Region { start: start.clone(), dynamic: dynamic.clone() };
        let mut case = Case::new(random, Primitive::Update { mode, place }, inputs, output);
        for (number, &axis) in dynamic.iter().enumerate() {
            let shift = corner[axis] as f64 - start[axis] as f64;
            case.inputs[2 + number].fill(encode(case.op.inputs[2 + number].dtype, shift));
        }
        if (0..rank).any(|axis| corner[axis] + shape[axis] > whole[axis]) {
            case.faults = Faults::INDEX_OUT_OF_RANGE.0;
        } else {
            for_each_point(&shape, |_, point| {
                let to: Vec<usize> =
                    point.iter().zip(&corner).map(|(i, start)| i + start).collect();
                case.update(mode, point, &to);
            });
        }
        case.check(&[]);
    });
}

#[test]
fn many_equal_terms_scattered_to_one_slot_keep_their_accuracy() {
    const TERMS: usize = 100_000;
    for (dtype, epsilon) in [(F32, f32::EPSILON.into()), (F64, f64::EPSILON)] {
        let slot = OperandSpec::contiguous(dtype, &[1]);
        let mut output = slot.clone();
        output.in_place = Some(0);
        let [values, indices] = [dtype, I32].map(|it| OperandSpec::contiguous(it, &[TERMS]));
        let primitive =
            Primitive::Update { mode: UpdateMode::Add, place: Place::Indices { axis: 0 } };
        let op = OpSpec::of_primitive(primitive, vec![slot, values, indices], output);
        for term in [0.1, 0.7, 1.0 / 3.0, f64::INFINITY].map(|term| encode(dtype, term)) {
            let inputs = [vec![0], vec![term; TERMS], vec![0; TERMS]];
            let sum = decode(dtype, ROOMY.run(&op, &inputs, &[0], &[]).buffer[0]);
            let exact = decode(dtype, term) * TERMS as f64;
            assert!(sum == exact || (sum / exact - 1.0).abs() < 2.0 * epsilon, "{sum} for {exact}");
        }
    }
}
