//! Leaves a worker stuck in its driver, prints its process id, and waits to be killed.

use registry_host::{Attrs, DeviceError, Registry};

use crate::isolated;
use crate::work::{Random, step};

/// With `fork`, a copy of this process holds its descriptors until its standard input ends.
pub fn run(registry: &Registry, file: &str, fork: bool) {
    let open = || registry.open_with("fragile", &isolated()).unwrap();
    let device = std::thread::scope(|scope| scope.spawn(open).join().unwrap());
    // The worker must outlive the thread that started it.
    step(&device, &mut Random(0)).unwrap();
    // SAFETY: the other threads are idle, and hold no lock.
    if fork && unsafe { libc::fork() } == 0 {
        let error = device.wait().unwrap_err();
        assert!(matches!(error.device_error(), Some(DeviceError::Lost(_))));
        println!("{error}");
    } else {
        device.run("fragile.stall", &[], &Attrs::new().with("file", file)).unwrap();
        println!("{}", device.worker_pid().unwrap());
    }
    std::io::stdin().lines().count();
}
