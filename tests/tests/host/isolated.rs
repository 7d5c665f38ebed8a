//! An isolated device, through the library, on a backend that crashes, hangs and refuses.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Waker};
use std::time::Duration;

use registry_host::{
    Attrs, DType, Device, DeviceError, Faults, OpenOptions, Registry, Result, Tensor,
};
use registry_tests::processes::{alone, eventually, status, status_bytes};
use registry_tests::{Machine, binary, example};

struct Rig {
    machine: Machine,
    registry: Registry,
}

impl Rig {
    fn new() -> Self {
        let machine = Machine::new().with_file(&example("fragile"));
        let builder = Registry::builder().default_plugins(false).worker(binary());
        Self { registry: builder.plugin_dir(machine.plugin_dir()).build(), machine }
    }

    fn open_with(&self, options: OpenOptions) -> Result<Device> {
        self.registry.open_with("fragile", &options.isolate(true))
    }

    fn open(&self) -> Device {
        self.open_with(OpenOptions::new()).unwrap()
    }

    fn gate(&self) -> PathBuf {
        self.machine.path("gate/stalled")
    }

    fn gate_attrs(&self) -> Attrs {
        std::fs::create_dir_all(self.gate().parent().unwrap()).unwrap();
        Attrs::new().with("file", self.gate().to_str().unwrap())
    }

    /// Stops the device's queue, which also shows that a lone dispatch needs no push to arrive.
    fn stall(&self, device: &Device) -> Tensor {
        let output = device.run("fragile.stall", &[], &self.gate_attrs()).unwrap().remove(0);
        eventually("the queue stalled", || self.gate().exists());
        output
    }

    /// Takes the folder too, so that the op doesn't stall when it is run again to trace a fault.
    fn resume(&self) {
        std::fs::remove_dir_all(self.gate().parent().unwrap()).unwrap();
    }
}

fn misbehave(device: &Device, how: &str) -> Result<Tensor> {
    Ok(device.run(&format!("fragile.{how}"), &[], &Attrs::new())?.remove(0))
}

#[track_caller]
fn computes(device: &Device) {
    let x = device.upload(&[20i32, 1], [2]).unwrap();
    assert_eq!(x.add(&x).unwrap().sum().unwrap().item::<i32>().unwrap(), 42);
}

#[track_caller]
fn failure<T: std::fmt::Debug>(result: Result<T>) -> DeviceError {
    result.unwrap_err().device_error().unwrap().clone()
}

#[track_caller]
fn assert_lost<T: std::fmt::Debug>(result: Result<T>, words: &str) {
    let error = failure(result);
    assert!(matches!(&error, DeviceError::Lost(why) if why.contains(words)), "{error}");
}

fn signal(device: &Device, signal: i32) {
    // SAFETY: no memory is involved, and the process is this device's worker.
    assert_eq!(unsafe { libc::kill(device.worker_pid().unwrap() as i32, signal) }, 0);
}

#[test]
fn a_crash_loses_that_device_alone_and_says_how() {
    let rig = Rig::new();
    let bystander = rig.open();
    let crashes = [
        ("segfault", "SIGSEGV"),
        ("abort", "SIGABRT"),
        ("exit", "exit status: 0"),
        ("lose", "it fell off the bus"),
    ];
    for (how, words) in crashes {
        for early in [false, true] {
            let (device, op) = (rig.open(), format!("fragile.{how}"));
            computes(&device);
            let earlier = device.scalar(1i32).unwrap();
            let queued = device.run(&op, &[], &Attrs::new().with("early", early));
            assert_lost(queued.and_then(|_| device.wait()), words);
            assert_eq!(status(device.worker_pid().unwrap(), "State"), None);

            assert_lost(earlier.item::<i32>(), &format!("about to run {op}"));
            assert_lost(earlier.neg(), words);
            assert_lost(device.scalar(1i32), words);
            assert_lost(device.wait_timeout(Duration::ZERO), words);
            assert_lost(device.metrics(), words);
            assert_lost(device.trim(), words);
        }
    }
    computes(&bystander);
    computes(&rig.open());
}

#[test]
fn a_hang_past_the_deadline_loses_the_device() {
    let rig = Rig::new();
    let open = || rig.open_with(OpenOptions::new().deadline(Duration::from_secs(2))).unwrap();
    let (idle, queue, compiler, stopped) = (open(), open(), open(), open());
    // Nobody waits for this one, and it is noticed all the same.
    rig.stall(&queue);
    signal(&stopped, libc::SIGSTOP);
    std::thread::scope(|scope| {
        // It is too large for the socket to hold.
        let model = registry_host::CustomKernel::with_attachment(
            "fragile.big",
            Attrs::new(),
            &[0; 1 << 22],
        );
        scope.spawn(|| assert_lost(model.unwrap().run(&stopped, &[]), "deadline of 2 s"));
        let early = rig.gate_attrs().with("early", true);
        assert_lost(compiler.run("fragile.stall", &[], &early), "deadline of 2 s");
    });
    eventually("the worker was reaped", || status(queue.worker_pid().unwrap(), "State").is_none());
    assert_lost(queue.wait(), "deadline of 2 s");
    computes(&idle);
}

#[test]
fn a_failure_to_open_is_a_reason() {
    let rig = Rig::new();
    let reason = |threads| {
        rig.open_with(OpenOptions::new().threads(threads)).unwrap_err().reason().unwrap().clone()
    };
    assert!(reason(101).message.contains("the firmware is asleep"));
    assert_eq!(reason(102).kind(), "probe-crashed");
    let no_worker = Registry::new().open_with("cpu", &OpenOptions::new().isolate(true));
    assert!(no_worker.unwrap_err().to_string().contains("there is no worker"));
}

#[test]
fn work_is_queued_without_round_trips_and_waits_can_give_up() {
    let rig = Rig::new();
    let device = rig.open();
    let one = device.scalar(1i32).unwrap();
    let count = |times| (0..times).try_fold(one.clone(), |sum, _| sum.add(&device.scalar(1i32)?));
    count(3).unwrap();

    rig.stall(&device);
    let total = count(500).unwrap();
    assert!(!device.wait_timeout(Duration::from_millis(20)).unwrap());
    let mut idle = std::pin::pin!(device.wait_async());
    let mut is_idle = || idle.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready();
    assert!(!is_idle());
    // Figures don't wait for the queue.
    assert!(device.metrics().unwrap().pool_used.unwrap() > 0);

    rig.resume();
    eventually("a poll saw the end", || device.wait_timeout(Duration::ZERO).unwrap());
    eventually("the future was ready", is_idle);
    assert_eq!(total.item::<i32>().unwrap(), 501);
}

#[test]
fn a_fault_behind_an_abandoned_wait_stays_with_its_result() {
    let rig = Rig::new();
    let device = rig.open();
    let (data, index) = (device.upload(&[1i32], [1]).unwrap(), device.scalar(5i32).unwrap());
    drop(device.zeros(DType::U8, [1 << 16]));
    rig.stall(&device);
    let picked = data.gather(&index, 0).unwrap();
    assert!(!device.wait_timeout(Duration::ZERO).unwrap());
    rig.resume();
    assert_eq!(data.to_vec::<i32>().unwrap(), [1]);
    for _ in 0..2 {
        assert_eq!(failure(picked.to_vec::<i32>()), DeviceError::Fault(Faults::INDEX_OUT_OF_RANGE));
    }
    computes(&device);
}

#[test]
fn a_graph_that_outlives_its_devices_keeps_no_worker() {
    let graph = registry_host::Graph::new(|x| {
        let own = x[0].device().upload(&[1, 0], [2])?;
        Ok(vec![x[0].neg()?.gather(&own.abs()?, 0)?.neg()?])
    });
    let rig = Rig::new();
    for _ in 0..3 {
        let device = rig.open();
        let (worker, x) = (device.worker_pid().unwrap(), device.upload(&[4, 5], [2]).unwrap());
        assert_eq!(graph.run(&[&x]).unwrap()[0].to_vec::<i32>().unwrap(), [5, 4]);
        // This one is never read, so the device still holds what it needs to judge it.
        graph.run(&[&x]).unwrap();
        drop((device, x));
        eventually("the worker ended", || !registry_tests::processes::is_running(worker));
    }
    assert_eq!(graph.compiled_signatures(), 0);
}

#[test]
fn a_thread_that_runs_ahead_is_held_back_until_the_worker_moves_or_dies() {
    let rig = Rig::new();
    for bytes in [1 << 10, 1 << 20] {
        let device = rig.open();
        drop(device.zeros(DType::U8, [2 << 20]));
        rig.stall(&device);
        let (data, sent) = (vec![0u8; bytes], AtomicUsize::new(0));
        let flood = || -> Result<()> {
            loop {
                device.upload(&data, [bytes])?;
                sent.fetch_add(bytes, Relaxed);
            }
        };
        std::thread::scope(|scope| {
            let flooding = scope.spawn(flood);
            eventually("a mebibyte was queued", || sent.load(Relaxed) >= 1 << 20);
            std::thread::sleep(Duration::from_millis(300));
            let ahead = sent.load(Relaxed);
            signal(&device, libc::SIGKILL);
            assert_lost(flooding.join().unwrap(), "SIGKILL");
            assert!(ahead <= 4 << 20, "{ahead} bytes were queued");
        });
        rig.resume();
    }
}

#[test]
fn work_that_failed_unseen_is_never_read_as_an_answer() {
    let rig = Rig::new();
    let device = rig.open();
    let refusal = DeviceError::OutOfMemory { requested: 77, free: None };
    let failed = misbehave(&device, "refuse").unwrap();
    let derived = failed.add(&failed).unwrap();
    computes(&device);
    assert_eq!(failure(device.wait()), refusal);
    device.wait().unwrap();
    for tensor in [&derived, &failed, &derived] {
        assert_eq!(failure(tensor.to_vec::<u8>()), refusal);
    }
    computes(&device);
}

#[test]
fn memory_that_another_process_has_taken_is_an_error_that_passes() {
    let rig = Rig::new();
    let device = rig.open();
    drop(device.zeros(DType::U8, [1 << 16]));
    misbehave(&device, "crowd").unwrap();
    let out_of_memory = DeviceError::OutOfMemory { requested: 4, free: Some(0) };
    // So much has fitted before that the worker is not asked.
    let unasked = device.scalar(1i32).unwrap().neg().unwrap();
    assert_eq!(failure(unasked.item::<i32>()), out_of_memory);
    assert_eq!(failure(device.scalar(1i32)), out_of_memory);
    device.trim().unwrap();
    device.wait().unwrap();
    computes(&device);
}

#[test]
fn transfers_longer_than_the_shared_memory_arrive_whole_from_many_threads() {
    let rig = Rig::new();
    let device = &rig.open();
    let pattern: &[u8] = &(0..=250).collect::<Vec<_>>();
    std::thread::scope(|scope| {
        for repeats in [0, 261, 262, 16_711, 40_000, 90_001, 600_000] {
            scope.spawn(move || {
                let data = pattern.repeat(repeats);
                assert!(device.upload(&data, [data.len()]).unwrap().to_bytes().unwrap() == data);
            });
        }
    });
    device.trim().unwrap();
    assert!(status_bytes(device.worker_pid().unwrap(), "RssShmem") < 1 << 20);
    computes(device);
}

#[test]
fn dropping_the_last_tensor_reaps_even_a_stuck_worker() {
    let rig = Rig::new();
    for stuck in [false, true] {
        let device = rig.open();
        let pid = device.worker_pid().unwrap();
        let last = if stuck { rig.stall(&device) } else { device.scalar(1u8).unwrap() };
        drop(device);
        assert!(status(pid, "State").is_some());
        drop(last);
        assert_eq!(status(pid, "State"), None);
    }
}

#[test]
fn a_worker_has_one_local_socket_and_other_programs_inherit_nothing() {
    alone(|| {
        let rig = Rig::new();
        let inherited = || rig.machine.program("ls").arg("/proc/self/fd").output().unwrap().stdout;
        let before = inherited();
        let device = rig.open();
        assert_eq!(inherited(), before);

        let worker = format!("/proc/{}", device.worker_pid().unwrap());
        let files = std::fs::read_dir(format!("{worker}/fd")).unwrap().flatten();
        let inode = |link: PathBuf| Some(link.to_str()?.strip_prefix("socket:[")?.replace(']', ""));
        let sockets: BTreeSet<_> =
            files.filter_map(|fd| inode(fd.path().read_link().ok()?)).collect();
        assert_eq!(sockets.len(), 1, "{sockets:?}");
        let local = std::fs::read_to_string(format!("{worker}/net/unix")).unwrap();
        let unnamed =
            |line: &str| line.split_whitespace().last() == sockets.first().map(String::as_str);
        assert!(local.lines().any(unnamed));
    });
}

#[test]
fn the_command_reports_a_crash_and_a_hang() {
    let machine = Machine::new().with_file(&example("fragile"));
    let run = |args: &[&str]| {
        machine
            .run(&[&["run"], args, &["[1]", "--device", "fragile", "--isolate"]].concat())
            .exits(1)
    };
    run(&["fragile.segfault"]).complains("device lost").complains("SIGSEGV");
    run(&["fragile.stall", "--attr", "file=stalled", "--deadline", "1.5"]).complains("of 1.5 s");
}
