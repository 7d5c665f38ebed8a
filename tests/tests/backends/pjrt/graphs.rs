//! The `graph` extension.

use registry_core::expr::{Binary, Node};
use registry_core::ext::{GraphSpec, Slot, Step};
use registry_core::{DType, DeviceError, OpSpec, Place, UpdateMode};

use super::indexing::update;
use super::rig::{Rig, dense, map, read};

pub fn step(op: usize, inputs: &[usize], output: usize, scalars: &[u64]) -> Step {
    let mut step = Step::default();
    (step.op, step.inputs, step.outputs, step.scalars) =
        (op, inputs.into(), vec![output], scalars.into());
    step
}

#[test]
fn a_graph_is_one_module_that_keeps_state_and_reuses_slots() {
    let rig = Rig::cpu();
    let ints = |len| dense(DType::I32, &[len]);
    let mut head = ints(2);
    head.buffer_len = 4;
    let scale = [Node::Input(0), Node::Scalar(DType::I32, 0), Node::Binary(Binary::Mul, 0, 1)];
    let append = Place::Region { start: vec![0], dynamic: vec![0] };

    // Slots: the input, a position, a cache, scratch, and a copy of the scratch.
    let mut graph = GraphSpec::default();
    graph.slots = [2, 1, 4, 4, 4].map(|len| Slot::new(DType::I32, len)).into();
    (graph.inputs, graph.outputs) = (vec![0, 1, 2], vec![4, 2]);
    graph.ops = vec![
        map(&scale, vec![ints(4)], ints(4)),
        map(&scale, vec![ints(2)], head.clone()),
        update(UpdateMode::Set, append, vec![ints(4), head, dense(DType::I32, &[])]),
    ];
    graph.steps = vec![
        step(0, &[2], 3, &[100]),
        step(1, &[0], 3, &[10]),
        step(2, &[2, 3, 1], 2, &[]),
        step(0, &[3], 4, &[1]),
    ];
    let kernel = rig.0.compile(&graph).unwrap();

    let flat = OpSpec::new("graph", vec![ints(2), ints(1), ints(4)], vec![ints(4), ints(4)]);
    let cache = rig.upload(DType::I32, &[1, 2, 3, 4]);
    let replay = |x: [i32; 2], position: i32| {
        let (x, position) = (rig.upload(DType::I32, &x), rig.upload(DType::I32, &[position]));
        let copy = rig.0.alloc(DType::I32, 4).unwrap();
        rig.launch(&kernel, &flat, &[&x, &position, &cache], &[&copy, &cache], &[]).unwrap();
        copy
    };
    let (first, second) = (replay([5, 6], 2), replay([7, 8], 1));
    assert_eq!(read::<i32>(&first), [50, 60, 300, 400]);
    assert_eq!(read::<i32>(&second), [70, 80, 5000, 6000]);
    replay([9, 9], 3);
    assert!(matches!(rig.0.wait(None), Err(DeviceError::Fault(_))));
    assert_eq!(read::<i32>(&cache), [1, 70, 80, 60]);
    assert_eq!(rig.compiled(), 1);
}

/// Each round writes a long value to a scratch slot, a short one over its start, and adds what the
/// slot then holds to the state. Some rounds straddle two modules.
#[test]
fn a_long_graph_is_cut_into_modules_that_pass_on_parts_of_slots() {
    const ROUNDS: u64 = 401;
    let part = |len| {
        let mut view = dense(DType::I32, &[len]);
        view.buffer_len = 6;
        view
    };
    let state = dense(DType::I32, &[4]);
    let mut in_place = state.clone();
    in_place.in_place = Some(0);
    let mix = [Node::Input(0), Node::Scalar(DType::I32, 0), Node::Binary(Binary::Xor, 0, 1)];
    let add = [Node::Input(0), Node::Input(1), Node::Binary(Binary::Add, 0, 1)];

    let (x, mut expected) = ([5, 6], [1i32, 2, 3, 4]);
    for _ in 0..ROUNDS {
        let scratch = [x[0] ^ 9, x[1] ^ 9, expected[2] ^ 7, expected[3] ^ 7];
        expected = [0, 1, 2, 3].map(|at| expected[at].wrapping_add(scratch[at]));
    }
    // The scratch slot is the kernel's own, or else the caller's, as both an input and an output.
    for callers in [vec![1], vec![1, 2]] {
        let rig = Rig::cpu();
        let mut graph = GraphSpec::default();
        graph.slots = [2, 4, 6].map(|len| Slot::new(DType::I32, len)).into();
        (graph.inputs, graph.outputs) = ([&[0], &callers[..]].concat(), callers);
        graph.ops = vec![
            map(&mix, vec![state.clone()], part(4)),
            map(&mix, vec![dense(DType::I32, &[2])], part(2)),
            map(&add, vec![state.clone(), part(4)], in_place.clone()),
        ];
        let round = [step(0, &[1], 2, &[7]), step(1, &[0], 2, &[9]), step(2, &[1, 2], 1, &[])];
        graph.steps = (0..ROUNDS).flat_map(|_| round.clone()).collect();
        let kernel = rig.0.compile(&graph).unwrap();
        assert!((2..=5).contains(&rig.compiled()), "segments that are alike share a module");

        let buffers = [&x[..], &[1, 2, 3, 4], &[8; 6]].map(|data| rig.upload(DType::I32, data));
        let [inputs, outputs] = [&graph.inputs, &graph.outputs]
            .map(|slots| slots.iter().map(|&slot| &buffers[slot]).collect::<Vec<_>>());
        let flat = |slots: &[usize]| {
            slots.iter().map(|&at| dense(DType::I32, &[graph.slots[at].len])).collect()
        };
        let op = OpSpec::new("graph", flat(&graph.inputs), flat(&graph.outputs));
        rig.launch(&kernel, &op, &inputs, &outputs, &[]).unwrap();
        assert_eq!(read::<i32>(&buffers[1]), expected);
        assert_eq!(read::<i32>(&buffers[2])[4..], [8, 8]);
    }
}
