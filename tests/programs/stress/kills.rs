//! Kills the worker at seeded points while three threads use its device.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use registry_host::{Device, DeviceError, Error, Registry};
use registry_tests::processes::{children, eventually, holdings, status};

use crate::isolated;
use crate::work::{Random, block_on, step};

pub fn run(registry: &Registry, selector: &str, count: u64) {
    let before = holdings();
    let mut right = 0;
    for seed in 0..count {
        right += kill_once(&registry.open_with(selector, &isolated()).unwrap(), seed);
    }
    step(&registry.open_with(selector, &isolated()).unwrap(), &mut Random(0)).unwrap();
    eventually("every worker was reaped", || children().is_empty());
    eventually("descriptors, threads and mappings were given back", || holdings() == before);
    println!("{selector}: {count} kills, {right} right answers, and only device-lost errors");
}

/// Returns how many right answers came before the kill.
fn kill_once(device: &Device, seed: u64) -> usize {
    let mut random = Random(seed);
    let (steps, delay) = (random.below(10), Duration::from_micros(random.below(3000) as u64));
    let (pid, done) = (device.worker_pid().unwrap(), &AtomicUsize::new(0));
    let kept = device.scalar(5i32).unwrap();
    std::thread::scope(|scope| {
        let user = |index: u64| {
            scope.spawn(move || {
                let mut random = Random(1000 * seed + index);
                loop {
                    match step(device, &mut random) {
                        Ok(()) => done.fetch_add(1, Relaxed),
                        Err(error) => return assert_killed(&error),
                    };
                }
            })
        };
        let users = [1, 2, 3].map(user);
        while done.load(Relaxed) < steps && !users.iter().any(|user| user.is_finished()) {
            std::thread::sleep(Duration::from_micros(50));
        }
        std::thread::sleep(delay);
        // SAFETY: no memory is involved, and the process is this device's worker.
        assert_eq!(unsafe { libc::kill(pid as i32, libc::SIGKILL) }, 0);
    });
    assert_killed(&kept.item::<i32>().unwrap_err());
    assert_killed(&kept.neg().unwrap_err());
    assert_killed(&block_on(device.wait_async()).unwrap_err());
    eventually("the worker was reaped", || status(pid, "State").is_none());
    done.load(Relaxed)
}

#[track_caller]
fn assert_killed(error: &Error) {
    let lost =
        matches!(error.device_error(), Some(DeviceError::Lost(why)) if why.contains("SIGKILL"));
    assert!(lost, "{error}");
}
