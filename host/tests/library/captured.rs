//! What a graph's function captures: constants, and state that outlives the function.

use std::sync::{Arc, Mutex, OnceLock};

use registry_host::{DType, Graph, Result, Tensor};

use crate::graphs::{cpu, ints};

fn counter() -> Graph {
    Graph::with_state(|x, count| {
        count[0] = count[0].add(&x[0])?;
        Ok(vec![count[0].clone()])
    })
}

#[test]
fn captured_state_carries_over_between_replays_and_is_shared_with_its_owner() -> Result<()> {
    let (device, inner) = (cpu(), counter());
    let (state, one) = (Arc::new(Mutex::new(vec![device.scalar(0)?])), device.scalar(1)?);
    let (captured, step) = (Arc::clone(&state), inner.clone());
    let outer = Graph::new(move |x| {
        let mut state = captured.lock().unwrap();
        let before = state[0].clone();
        Ok([vec![before], step.step(&[&x[0]], &mut state)?].concat())
    });
    for count in 1..=3 {
        assert_eq!(ints(&outer.run(&[&one])?), [[count - 1], [count]]);
    }
    let snapshot = state.lock().unwrap()[0].clone();
    inner.step(&[&device.scalar(10)?], &mut state.lock().unwrap())?;
    assert_eq!(ints(&outer.run(&[&one])?), [[13], [14]]);
    assert_eq!((snapshot.item::<i32>()?, state.lock().unwrap()[0].item::<i32>()?), (3, 14));

    state.lock().unwrap()[0] = device.scalar(100)?;
    assert_eq!(ints(&outer.run(&[&one])?), [[100], [101]]);
    assert_eq!(ints(&outer.run(&[&one])?), [[101], [102]]);
    Ok(())
}

#[test]
fn a_captured_tensor_that_is_updated_in_place_is_state_and_a_clone_of_one_is_not() -> Result<()> {
    let device = cpu();
    let zeros = device.zeros(DType::I32, [3])?;
    let log = Arc::new(Mutex::new(zeros.clone()));
    let captured = Arc::clone(&log);
    let graph = Graph::new(move |x| {
        let mut local = zeros.clone();
        local.update_slice(&x[0], 0, &x[1])?;
        captured.lock().unwrap().update_slice(&x[0], 0, &x[1])?;
        Ok(vec![local])
    });
    let write =
        |value: i32, at: i32| graph.run(&[&device.upload(&[value], [1])?, &device.scalar(at)?]);
    assert_eq!(ints(&[write(7, 0)?, write(9, 2)?].concat()), [[7, 0, 0], [0, 0, 9]]);
    assert_eq!(log.lock().unwrap().to_vec::<i32>()?, [7, 0, 9]);
    Ok(())
}

#[test]
fn state_that_a_function_makes_on_its_first_run_persists_and_a_local_one_does_not() -> Result<()> {
    let (device, inner) = (cpu(), counter());
    let kept = OnceLock::<Mutex<Vec<Tensor>>>::new();
    let graph = Graph::new(move |x| {
        let fresh =
            || vec![x[0].device().zeros(DType::I32, []).and_then(|it| it.variable()).unwrap()];
        let lasting =
            inner.step(&[&x[0]], &mut kept.get_or_init(|| Mutex::new(fresh())).lock().unwrap())?;
        Ok([lasting, inner.step(&[&x[0]], &mut fresh())?].concat())
    });
    for count in 1..=3 {
        assert_eq!(ints(&graph.run(&[&device.scalar(1)?])?), [[count], [1]]);
    }
    Ok(())
}

#[test]
fn what_is_computed_from_constants_can_be_read_in_the_function_and_after_it() -> Result<()> {
    let device = cpu();
    let (weights, escaped) = (device.upload(&[1, 2, 3, 4], [2, 2])?, Arc::new(OnceLock::new()));
    let cache = Arc::clone(&escaped);
    let graph = Graph::new(move |x| {
        let turned =
            cache.get_or_init(|| weights.neg().and_then(|it| it.transpose(&[1, 0])).unwrap());
        let rows = weights.max()?.item::<i32>()? as usize / 2;
        Ok(vec![x[0].add(turned)?.reshape([rows, 2])?])
    });
    for shape in [&[][..], &[2]] {
        assert_eq!(ints(&graph.run(&[&device.full(DType::I32, shape, 10.0)?])?), [[9, 7, 8, 6]]);
    }
    assert_eq!(escaped.get().unwrap().neg()?.to_vec::<i32>()?, [1, 3, 2, 4]);
    Ok(())
}

#[test]
fn another_threads_work_on_a_recorded_constant_is_not_recorded() -> Result<()> {
    let (device, inner) = (cpu(), counter());
    let (two, state) = (device.scalar(2)?, Arc::new(Mutex::new(vec![device.scalar(0)?])));
    let shared = Arc::clone(&state);
    let graph = Graph::new(move |x| {
        let constant = two.neg()?;
        let step = || inner.step(&[&constant], &mut shared.lock().unwrap());
        std::thread::scope(|scope| scope.spawn(step).join()).unwrap()?;
        Ok(x.to_vec())
    });
    for _ in 0..3 {
        graph.run(&[&device.scalar(1)?])?;
    }
    assert_eq!(state.lock().unwrap()[0].item::<i32>()?, -2);
    Ok(())
}

#[test]
fn a_replay_sees_all_its_captured_variables_as_they_were_at_one_moment() -> Result<()> {
    let device = cpu();
    let variables =
        (0..50).map(|_| device.upload(&[0], [1])?.variable()).collect::<Result<Vec<_>>>()?;
    let (state, one) = (Arc::new(Mutex::new(variables)), device.scalar(1)?);
    let (written, read) = (Arc::clone(&state), Arc::clone(&state));
    let writer = Graph::new(move |x| {
        written.lock().unwrap().iter_mut().try_for_each(|it| it.assign(&it.add(&x[0])?))?;
        Ok(Vec::new())
    });
    let reader = Graph::new(move |_| {
        Ok(vec![Tensor::concat(&read.lock().unwrap().iter().collect::<Vec<_>>(), 0)?])
    });
    std::thread::scope(|scope| {
        scope.spawn(|| (0..200).for_each(|_| drop(writer.run(&[&one]).unwrap())));
        for _ in 0..200 {
            let seen = reader.run(&[&one]).unwrap()[0].to_vec::<i32>().unwrap();
            assert!(seen.iter().all(|&count| count == seen[0]), "{seen:?}");
        }
    });
    assert_eq!(state.lock().unwrap()[49].item::<i32>()?, 200);
    Ok(())
}
