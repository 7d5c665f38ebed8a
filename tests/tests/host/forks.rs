//! A forked child goes on using a cpu device, whatever other threads were doing with it.
#![cfg(unix)]

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use registry_host::{DType, Graph, OpenOptions, Registry, Result};
use registry_tests::processes::alone;

/// Whether `work` says yes in a forked child, within a minute.
fn holds_in_a_child(work: impl FnOnce() -> bool) -> bool {
    // SAFETY: the child runs only `work`, and ends without returning to the test runner.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            libc::_exit(i32::from(!work()));
        }
        let mut status = -1;
        child > 0 && libc::waitpid(child, &mut status, 0) == child && status == 0
    }
}

/// In how many of `forks` children in a row `work` says yes, while a thread repeats each of `busy`.
fn children_that_work(forks: usize, busy: &[impl Fn() + Sync], work: impl Fn() -> bool) -> usize {
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for job in busy {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    job();
                }
            });
        }
        let worked = (0..forks).take_while(|_| holds_in_a_child(&work)).count();
        done.store(true, Relaxed);
        worked
    })
}

#[test]
fn a_fork_amid_other_threads_work_leaves_the_child_a_working_device() {
    alone(|| {
        let registry = Registry::builder().default_plugins(false).build();
        let device = registry.open_with("cpu", &OpenOptions::new().threads(2)).unwrap();
        let ones = |shape: &[usize]| device.full(DType::F32, shape, 1.0);
        let (x, large) = (ones(&[16, 16]).unwrap(), ones(&[1 << 20]).unwrap());
        let graph = Graph::new(|x| Ok(vec![x[0].matmul(&x[0])?.softmax(-1)?.sum()?]));
        // Each gives 16.
        let jobs: [&(dyn Fn() -> Result<f32> + Sync); 4] = [
            &|| graph.run(&[&x])?[0].item(),
            &|| Ok(x.relu()?.sum()?.item::<f32>()? / 16.0),
            &|| Ok(large.sum()?.item::<f32>()? / 65536.0),
            &|| device.trim().and(device.metrics()).and(device.scalar(16f32))?.item(),
        ];
        let busy = jobs.map(|job| move || assert_eq!(job().unwrap(), 16.0));
        let all_jobs = || jobs.iter().all(|job| job().is_ok_and(|answer| answer == 16.0));
        assert_eq!(children_that_work(100, &busy, all_jobs), 100);
    });
}

#[test]
fn a_fork_while_other_threads_open_devices_lets_the_child_open_one() {
    alone(|| {
        let registry = Registry::builder().default_plugins(false).build();
        let opens = || registry.open_with("cpu", &OpenOptions::new().threads(1)).is_ok();
        assert!(opens());
        assert_eq!(children_that_work(200, &[|| assert!(opens()); 3], opens), 200);
    });
}
