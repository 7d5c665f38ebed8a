//! What graphs promise: fusion, state in place, and the results of running the ops one by one.

use std::sync::{Arc, Mutex};

use registry_host::{Attrs, DType, Device, Graph, OpenOptions, Registry, Result, Tensor};

pub fn open(options: &OpenOptions) -> Device {
    Registry::builder().default_plugins(false).build().open_with("cpu", options).unwrap()
}

pub fn cpu() -> Device {
    open(&OpenOptions::new())
}

pub fn ints(tensors: &[Tensor]) -> Vec<Vec<i32>> {
    tensors.iter().map(|tensor| tensor.to_vec().unwrap()).collect()
}

#[test]
fn an_elementwise_chain_fuses_through_views_into_its_reduction() -> Result<()> {
    let x = cpu().upload(&[1, -2, 3, -4, 5, -6], [2, 3])?;
    let graph = Graph::new(|x| {
        let chain = x[0].relu()?.transpose(&[1, 0])?.slice(0, 1..3)?.neg()?;
        Ok(vec![chain.mul(&chain)?.sum_axes(&[1], false)?])
    });
    assert_eq!(graph.compile(&[&x], &[])?, 1);
    assert_eq!(ints(&graph.run(&[&x])?), [[25, 9]]);
    Ok(())
}

#[test]
fn state_needs_no_second_buffer_and_a_shared_tensor_is_not_overwritten() -> Result<()> {
    let device = open(&OpenOptions::new().memory_limit(6 << 20));
    let append = Graph::with_state(|x, state| {
        let position = state[1].clone();
        state[0].update_slice(&x[0], 0, &position)?;
        state[0] = state[0].map("a * 2", &[])?;
        state[1] = position.map("a + 1", &[])?;
        Ok(vec![state[0].slice(0, 0..3)?])
    });
    let mut state = [device.zeros(DType::I32, [1 << 20])?, device.scalar(0)?];
    let start = state[1].clone();
    let first = append.step(&[&device.upload(&[5], [1])?], &mut state)?;
    let second = append.step(&[&device.upload(&[7], [1])?], &mut state)?;
    assert_eq!(ints(&[first, second].concat()), [[10, 0, 0], [20, 14, 0]]);
    assert_eq!((start.item::<i32>()?, state[1].item::<i32>()?), (0, 2));
    Ok(())
}

#[test]
fn a_long_chain_reuses_its_buffers() -> Result<()> {
    let device = open(&OpenOptions::new().memory_limit(6 << 20));
    let reverse = device.upload(&(0..1 << 18).rev().collect::<Vec<i32>>(), [1 << 18])?;
    let x = reverse.clone();
    let graph = Graph::new(move |x| {
        Ok(vec![(0..51).try_fold(x[0].clone(), |x, _| x.gather(&reverse, 0))?])
    });
    assert_eq!(graph.run(&[&x])?[0].slice(0, 0..3)?.to_vec::<i32>()?, [0, 1, 2]);
    Ok(())
}

#[test]
fn each_signature_is_recorded_once_into_a_bounded_cache() -> Result<()> {
    let (device, recorded) = (cpu(), Arc::new(Mutex::new(0)));
    let counter = Arc::clone(&recorded);
    let graph = Graph::new(move |x| {
        *counter.lock().unwrap() += 1;
        Ok(vec![x[0].sum()?])
    });
    for len in (1..=40).flat_map(|len| [len, len]) {
        assert_eq!(
            graph.run(&[&device.full(DType::I32, [len], 2.0)?])?[0].item::<i32>()?,
            2 * len as i32
        );
    }
    assert_eq!((*recorded.lock().unwrap(), graph.compiled_signatures()), (40, 16));
    Ok(())
}

#[test]
fn misuse_is_an_error_that_says_what_to_do() -> Result<()> {
    let (x, leaked) = (cpu().scalar(1)?, Arc::new(Mutex::new(None)));
    let problem = |result: Result<Vec<Tensor>>| result.unwrap_err().to_string();
    let peek = Graph::new(|x| x[0].item::<i32>().map(|_| Vec::new()));
    assert!(problem(peek.run(&[&x])).contains("has no values"));

    let slot = Arc::clone(&leaked);
    let leak =
        Graph::new(move |x| Ok(slot.lock().unwrap().replace(x[0].clone()).into_iter().collect()));
    leak.run(&[&x])?;
    assert!(
        leaked.lock().unwrap().take().unwrap().neg().unwrap_err().to_string().contains("outside")
    );

    let grow = Graph::with_state(|_, state| {
        state[0].broadcast_to([2]).map(|wide| vec![std::mem::replace(&mut state[0], wide)])
    });
    assert!(problem(grow.step(&[], &mut [x.clone()])).contains("i32[] would become i32[2]"));
    let add = Graph::new(|x| Ok(vec![x[0].add(&x[1])?]));
    assert!(problem(add.run(&[&x, &cpu().scalar(1)?])).contains("to_device"));
    Ok(())
}

#[test]
fn explain_shows_the_rewritten_ops_and_how_they_are_fused() -> Result<()> {
    let device = cpu();
    let [half, one, root] =
        [0.5, 1.0, std::f32::consts::SQRT_2].map(|it| device.scalar(it).unwrap());
    let weight = device.upload(&[1.0f32, 0.0, 0.0, 1.0, 1.0, 1.0], [3, 2])?;
    let graph = Graph::new(move |x| {
        let y = x[0].matmul(&weight.neg()?)?;
        Ok(vec![y.mul(&half)?.mul(&y.div(&root)?.erf()?.add(&one)?)?.sum()?])
    });
    let x = device.upload(&[-1.0f32, 1.0, 0.0], [1, 3])?;
    let explanation = graph.explain(&[&x], &[])?;
    let steps: Vec<_> = explanation.steps.iter().map(|it| (it.ops.join(" "), it.native)).collect();
    assert_eq!(steps, [("matmul gelu".into(), true), ("sum".into(), false)]);
    assert_eq!(
        (explanation.constant_bytes, explanation.scratch_bytes, explanation.result_bytes),
        (24, 8, 4)
    );
    assert!(
        explanation.to_string().contains("cpu:0   reduce           f32[]      sum"),
        "{explanation}"
    );
    // gelu(1) + gelu(-1), from a table of the normal distribution.
    assert!((graph.run(&[&x])?[0].item::<f32>()? - (0.841_344_7 - 0.158_655_3)).abs() < 1e-6);
    Ok(())
}

#[test]
fn a_profile_times_each_step_and_leaves_the_state_alone() -> Result<()> {
    let device = cpu();
    let graph = Graph::with_state(|x, total| {
        total[0] = total[0].sub(&x[0].matmul(&x[0])?)?;
        Ok(Vec::new())
    });
    let (x, total) =
        (device.full(DType::F32, [64, 64], 1.0)?, [device.zeros(DType::F32, [64, 64])?]);
    let profile = graph.profile(&[&x], &total)?;
    assert_eq!(total[0].sum()?.item::<f32>()?, 0.0);
    let trace: serde_json::Value = serde_json::from_str(&profile.chrome_trace()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    assert_eq!(
        events.iter().map(|it| it["name"].as_str().unwrap()).collect::<Vec<_>>(),
        ["matmul", "sub"]
    );
    assert!(events.iter().all(|event| event["ph"] == "X"));
    assert!((events[1]["ts"].as_f64().unwrap() - events[0]["dur"].as_f64().unwrap()).abs() < 1e-6);
    assert!(profile.times[0] > std::time::Duration::ZERO && profile.to_string().contains("SHARE"));
    Ok(())
}

#[test]
fn twenty_thousand_states_are_each_updated() -> Result<()> {
    let device = cpu();
    let graph = Graph::with_state(|x, state| {
        state.rotate_left(1);
        state.iter_mut().try_for_each(|it| it.add(&x[0]).map(|sum| *it = sum)).map(|()| Vec::new())
    });
    let mut state = (0..20_000).map(|value| device.scalar(value)).collect::<Result<Vec<_>>>()?;
    graph.step(&[&device.scalar(5)?], &mut state)?;
    assert_eq!(ints(&[&state[..1], &state[19_998..]].concat()), [[6], [20_004], [5]]);
    Ok(())
}

type Matrix = [[i32; 4]; 4];

/// One random move on a pool of 4 x 4 matrices: its kind and its two operands.
type Move = (u8, usize, usize);

fn on_host((kind, a, b): Move, pool: &[Matrix]) -> Matrix {
    let (a, b) = (pool[a], pool[b]);
    std::array::from_fn(|row| {
        std::array::from_fn(|column| match kind {
            0 => a[row][column].wrapping_sub(b[row][column]),
            1 => a[column][row],
            2 => a[3 - row][column],
            3 if row == 1 => b[2][column],
            3 => a[row][column],
            4 => a[row].iter().fold(b[row][column], |sum, &value| sum.wrapping_add(value)),
            5 => a[row / 2 * 2 + column / 2][row % 2 * 2 + column % 2],
            _ => a[row][column].wrapping_mul(3).wrapping_add(1),
        })
    })
}

fn on_device((kind, a, b): Move, pool: &[Tensor]) -> Result<Tensor> {
    let (mut a, b) = (pool[a].clone(), &pool[b]);
    match kind {
        0 => a.sub(b),
        1 => a.transpose(&[1, 0]),
        2 => a.apply("slice", &[], &Attrs::new().with("step", -1)),
        3 => a.update_slice(&b.slice(0, 2..3)?, 0, 1).map(|()| a),
        4 => a.sum_axes(&[1], true)?.add(b),
        5 => a.reshape([2, 2, 2, 2])?.transpose(&[0, 2, 1, 3])?.reshape([4, 4]),
        _ => a.map("a * 3 + 1", &[]),
    }
}

/// State may be swapped, shared with a result, viewed, or overwritten while it is still needed.
#[test]
fn random_programs_with_state_match_the_same_moves_on_the_host() -> Result<()> {
    let device = cpu();
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let moves: Vec<Move> = (3..random.usize(3..12))
            .map(|known| (random.u8(..7), random.usize(..known), random.usize(..known)))
            .collect();
        let picks: [usize; 4] = std::array::from_fn(|_| random.usize(..3 + moves.len()));
        let mut expected: Vec<Matrix> =
            (0..3).map(|_| [[0; 4]; 4].map(|row| row.map(|_| random.i32(-99..99)))).collect();
        let mut given = expected
            .iter()
            .map(|matrix| device.upload(matrix.as_flattened(), [4, 4]))
            .collect::<Result<Vec<_>>>()?;
        let (input, recorded) = (given.remove(2), moves.clone());
        let graph = Graph::with_state(move |x, state| {
            let mut pool = [state, x].concat();
            for &step in &recorded {
                pool.push(on_device(step, &pool)?);
            }
            state.clone_from_slice(&[pool[picks[0]].clone(), pool[picks[1]].clone()]);
            Ok(vec![pool[picks[2]].clone(), pool[picks[3]].clone()])
        });
        let mut held = Vec::new();
        for _ in 0..3 {
            moves.iter().for_each(|&step| expected.push(on_host(step, &expected)));
            let picked = picks.map(|pick| expected[pick].as_flattened().to_vec());
            held.push((graph.step(&[&input], &mut given)?, picked[2..].to_vec()));
            assert_eq!(ints(&given), picked[..2], "seed {seed}");
            expected = vec![expected[picks[0]], expected[picks[1]], expected[2]];
        }
        held.iter()
            .for_each(|(results, expected)| assert_eq!(ints(results), *expected, "seed {seed}"));
    }
    Ok(())
}
