//! Uses a device, forks, and uses it again on both sides.
//!
//! ```text
//! forks PLUGIN_DIR SELECTOR [isolated | no-worker | foreign | busy | exit]
//! ```
//!
//! With `foreign`, another library starts CUDA before the fork, and the host does nothing. With
//! `busy`, other threads compute and probe during each of many forks. With `exit`, the child ends
//! with threads of its own running, and prints from an exit handler that it has inherited.

#[cfg(not(unix))]
fn main() {}

#[cfg(unix)]
fn main() {
    let mode = std::env::args().nth(3).unwrap_or_default();
    if mode != "no-worker" {
        registry_host::worker_entry();
    }
    let [_, directory, selector] = [0, 1, 2].map(|at| std::env::args().nth(at).unwrap());
    let registry = registry_host::Registry::builder().user_environment(true);
    unix::run(&registry.default_plugins(false).plugin_dir(directory).build(), &selector, &mode);
}

#[cfg(unix)]
mod unix {
    use std::time::Duration;

    use registry_host::{Device, DeviceError, Monitor, OpenOptions, Registry};

    /// Runs `work` in a child, which then exits in the usual way.
    fn in_child(work: impl FnOnce()) {
        let mut status = 0;
        // SAFETY: these take no pointer but that of `status`. What the child may go on to do is the
        // subject of the test, and the alarm ends it if it hangs.
        unsafe {
            match libc::fork() {
                0 => {
                    libc::alarm(60);
                    work();
                    std::process::exit(0)
                }
                child => assert_eq!(libc::waitpid(child, &mut status, 0), child),
            }
        }
        assert_eq!(status, 0, "the child failed");
    }

    #[track_caller]
    fn works(device: &Device) {
        let x = device.upload(&[-1.0f32, 2.0], [2]).unwrap();
        assert_eq!(x.to_vec::<f32>().unwrap(), [-1.0, 2.0]);
        let y = x.relu().unwrap().to_vec::<f32>().unwrap();
        // The stand-in for CUDA runs no kernels.
        assert!(y == [0.0, 2.0] || device.entry().kind == "cuda", "{y:?}");
    }

    fn fork_among_busy_threads(registry: &Registry, selector: &str) {
        let tensor = registry.open(selector).unwrap().upload(&[1.0f32; 64], [64]).unwrap();
        let (busy, probing) = (tensor.clone(), registry.clone());
        // These run until the process exits.
        std::thread::spawn(move || {
            for length in (1..=64).cycle() {
                busy.slice(0, 0..length).unwrap().relu().unwrap().to_vec::<f32>().unwrap();
            }
        });
        std::thread::spawn(move || {
            loop {
                probing.refresh();
                probing.open("cpu").unwrap();
            }
        });
        for _ in 0..40 {
            in_child(|| {
                assert!(tensor.relu().unwrap_err().to_string().contains("forked"));
                works(&registry.open("cpu").unwrap());
                // SAFETY: it has no preconditions. `exit` takes locks of LLVM's and of Rust's runtime,
                // which a busy thread may have held at the fork.
                unsafe { libc::_exit(0) }
            });
        }
        // SAFETY: it has no preconditions. A driver's exit handlers would race with the threads.
        unsafe { libc::_exit(0) }
    }

    fn exit_among_new_threads(registry: &Registry, selector: &str) {
        extern "C" fn say_goodbye() {
            // SAFETY: the string ends in a NUL. C's buffer holds it until the very end of `exit`.
            unsafe { libc::puts(c"goodbye".as_ptr()) };
        }
        // SAFETY: the handler is part of the program.
        assert_eq!(unsafe { libc::atexit(say_goodbye) }, 0);
        let device = registry.open(selector).unwrap();
        works(&device);
        // These take over the stacks, and so the ids, of the driver's threads.
        in_child(|| {
            for _ in 0..64 {
                let thread = std::thread::Builder::new().stack_size(8 << 20);
                // Dropping the handle would detach the thread, and a join would then fail at once.
                std::mem::forget(thread.spawn(|| std::thread::sleep(Duration::MAX)).unwrap());
            }
        });
        works(&device);
    }

    pub fn run(registry: &Registry, selector: &str, mode: &str) {
        if mode == "exit" {
            return exit_among_new_threads(registry, selector);
        }
        if mode == "busy" {
            return fork_among_busy_threads(registry, selector);
        }
        if mode == "foreign" {
            // SAFETY: this is `cuInit`'s signature, and the library is never unloaded.
            unsafe {
                let cuda = Box::leak(Box::new(libloading::Library::new("libcuda.so.1").unwrap()));
                assert_eq!(cuda.get::<extern "C" fn(u32) -> i32>("cuInit").unwrap()(0), 0);
            }
            return in_child(|| works(&registry.open(selector).unwrap()));
        }

        let options = OpenOptions::new().isolate(mode == "isolated");
        let device = registry.open_with(selector, &options).unwrap();
        works(&device);
        let tensor = device.upload(&[3.0f32], [1]).unwrap();
        let mut monitor = Monitor::new(registry, selector).unwrap();
        assert_eq!(monitor.sample().devices[0].error, None);
        let sampler = Monitor::new(registry, "cpu").unwrap().start(Duration::from_millis(1), 2);
        let mut inherited = Some((device, tensor, monitor, sampler.unwrap()));
        let workers = registry_tests::processes::children();

        in_child(|| {
            let (device, tensor, mut monitor, sampler) = inherited.take().unwrap();
            let errors = [
                tensor.to_vec::<f32>().err(),
                tensor.relu().err(),
                device.upload(&[1.0f32], [1]).err(),
                device.wait().err(),
            ];
            for error in errors.map(Option::unwrap) {
                assert!(matches!(error.device_error(), Some(DeviceError::Lost(_))), "{error}");
                assert!(error.to_string().contains("forked"), "{error}");
            }
            assert_eq!(sampler.latest().devices[0].id, "cpu:0");
            assert_eq!(monitor.sample().devices[0].error.is_some(), mode == "no-worker");
            drop((device, tensor, monitor, sampler));

            works(&registry.open("cpu").unwrap());
            if mode == "no-worker" {
                let reason = registry.open(selector).unwrap_err().reason().unwrap().clone();
                assert!(reason.message.contains("forked"), "{reason}");
                return assert!(reason.remedy.unwrap().contains("worker_entry"));
            }
            assert!(registry.report().select(selector).is_ok());
            let device = registry.open(selector).unwrap();
            assert_eq!(device.worker_pid().is_some(), mode != "isolated");
            works(&device);
            in_child(|| works(&registry.open(selector).unwrap()));
        });

        let (device, tensor, mut monitor, _sampler) = inherited.unwrap();
        works(&device);
        assert_eq!(tensor.to_vec::<f32>().unwrap(), [3.0]);
        assert_eq!(monitor.sample().devices[0].error, None);
        let alive = workers.iter().filter(|&&pid| registry_tests::processes::is_running(pid));
        let expected = match mode {
            "no-worker" => 0,
            _ => 1 + usize::from(mode == "isolated") + usize::from(selector != "pjrt.cpu"),
        };
        assert!(alive.count() >= expected, "the child ended a worker of {workers:?}");
    }
}
