//! `DevicePool`, over mixed routes and with members that die.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use registry_host::files::TensorFile;
use registry_host::{Device, DevicePool, Graph, OpenOptions, Reduction, Registry, Result, Split};
use registry_tests::{Machine, binary, host_example};

fn registry() -> Registry {
    Registry::builder().default_plugins(false).worker(binary()).build()
}

fn cpus(count: usize, isolate: bool) -> DevicePool {
    DevicePool::open(
        &registry(),
        vec!["cpu"; count],
        &OpenOptions::new().isolate(isolate).threads(1),
    )
    .unwrap()
}

fn kill(pid: impl ToString) {
    assert!(
        Command::new("sh").args(["-c", "kill -9 $0", &pid.to_string()]).status().unwrap().success()
    );
}

fn kill_worker(device: &Device) {
    kill(device.worker_pid().unwrap());
    while device.scalar(0).and_then(|zero| zero.item::<i32>()).is_ok() {}
}

#[test]
fn a_member_that_does_not_open_is_reported_and_the_rest_work() -> Result<()> {
    let pool = DevicePool::open(&registry(), ["cuda", "cpu"], &OpenOptions::new())?;
    assert_eq!(
        (pool.len(), pool.skipped()[0].id.as_str(), pool.skipped()[0].reason.kind()),
        (1, "cuda", "not-installed")
    );
    assert_eq!(pool.into_devices()[0].id(), "cpu:0");

    let machine = Machine::new().with_plugin("wgpu");
    let software = Registry::builder()
        .default_plugins(false)
        .worker(binary())
        .plugin_dir(machine.plugin_dir())
        .build();
    let wgpu = software.select("wgpu")?.entry;
    let pool = DevicePool::accelerators(&software, &OpenOptions::new());
    assert_eq!(pool.is_err(), wgpu.device_type == Some(registry_host::DeviceType::Software));
    Ok(())
}

#[test]
fn shards_along_any_axis_join_in_order() -> Result<()> {
    let pool = cpus(3, false);
    let x = pool.devices()[1].upload(&(0..42).collect::<Vec<i32>>(), [2, 7, 3])?;
    let graph = Graph::new(|x| Ok(vec![x[0].neg()?, x[0].sum_axes(&[2], false)?]));
    let joined = pool.run(&graph, &[&x], Split::along(1).shard_len(2))?;
    assert_eq!(joined.outputs[0].to_vec::<i32>()?, (0..42).map(|value| -value).collect::<Vec<_>>());
    assert_eq!(
        joined.outputs[1].to_vec::<i32>()?,
        (0..14).map(|row| 9 * row + 3).collect::<Vec<_>>()
    );
    assert_eq!((joined.members.len(), joined.outputs[0].device()), (4, x.device()));

    let empty = pool.run(&graph, &[&x.slice(1, 0..0)?], Split::along(1))?;
    assert_eq!(empty.outputs[1].shape(), [2, 0]);
    let total = pool.map(&[&x], Split::along(1), |_, shard| Ok(vec![shard[0].sum()?]));
    assert!(total.unwrap_err().to_string().contains("must join along axis 1"));
    assert!(
        pool.run(&graph, &[&x], Split::along(3)).unwrap_err().to_string().contains("[2, 7, 3]")
    );
    Ok(())
}

#[test]
fn a_faster_member_takes_more_shards() -> Result<()> {
    let (pool, finished) = (cpus(2, false), AtomicUsize::new(0));
    let x = pool.devices()[0].upload(&[0u8; 12], [12])?;
    let joined = pool.map(&[&x], Split::along(0).shard_len(1), |member, shard| {
        while member == 1 && finished.load(SeqCst) < 11 {
            std::thread::sleep(Duration::from_millis(1));
        }
        finished.fetch_add(1, SeqCst);
        Ok(shard.to_vec())
    })?;
    assert!(joined.members.iter().filter(|&&member| member == 0).count() >= 11);
    Ok(())
}

#[test]
fn a_lost_members_shard_runs_again_and_the_caller_is_told() -> Result<()> {
    let (pool, killed) = (cpus(2, true), AtomicUsize::new(0));
    let x = pool.devices()[0].upload(&[1, 2, 3, 4, 5], [5])?;
    let joined = pool.map(&[&x], Split::along(0), |member, shard| {
        if member == 0 {
            kill_worker(shard[0].device());
            killed.store(1, SeqCst);
        }
        while killed.load(SeqCst) == 0 {
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(vec![shard[0].neg()?])
    })?;
    assert_eq!(joined.outputs[0].to_vec::<i32>()?, [-1, -2, -3, -4, -5]);
    assert_eq!((&joined.members[..], joined.losses[0].member), (&[1; 5][..], 0));

    let survivor = &joined.outputs[0];
    assert!(pool.all_reduce(&[survivor, &x], Reduction::Sum).is_err());
    let sums = pool.all_reduce(&[survivor, survivor], Reduction::Sum)?;
    assert!(sums[0].is_none());
    assert_eq!(sums[1].as_ref().unwrap().to_vec::<i32>()?, [-2, -4, -6, -8, -10]);

    let batch = registry().open("cpu")?.upload(&[1], [1])?;
    kill_worker(survivor.device());
    let error = pool.map(&[&batch], Split::along(0), |_, shard| Ok(shard.to_vec())).unwrap_err();
    assert!(error.to_string().contains("device lost"), "{error}");
    Ok(())
}

/// The weights that the example reaches, killing `victim`'s worker part of the way.
fn train(devices: &[&str], victim: Option<&str>) -> Vec<f32> {
    let machine = Machine::new().with_lavapipe().with_cpu_pjrt();
    let mut example = machine.program(host_example("train_pool"));
    example.env("REGISTRY_HOST_PLUGIN_PATH", machine.plugin_dir()).args(devices).args([
        "--steps",
        "60",
        "-o",
        "w.safetensors",
    ]);
    let mut child = example.stdout(Stdio::piped()).spawn().unwrap();
    let mut printed: Vec<String> = Vec::new();
    for line in BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap) {
        if let Some(victim) = victim.filter(|_| line.starts_with("step  10")) {
            kill(
                printed
                    .iter()
                    .find_map(|line| line.strip_prefix(&format!("{victim} is in process ")))
                    .unwrap(),
            );
        }
        printed.push(line);
    }
    assert!(child.wait().unwrap().success(), "{printed:#?}");
    let count = |words: &str| printed.iter().filter(|line| line.contains(words)).count();
    assert_eq!(
        (count("is in process"), count("lost member")),
        (devices.len(), victim.iter().len()),
        "{printed:#?}"
    );

    let (cpu, mut file) =
        (registry().open("cpu").unwrap(), TensorFile::open(machine.path("w.safetensors")).unwrap());
    ["first", "second"].map(|name| file.load(name, &cpu).unwrap().to_vec::<f32>().unwrap()).concat()
}

#[test]
fn training_on_mixed_routes_reaches_the_weights_of_one_device() {
    let mixed = ["cpu:0", "wgpu:0", "pjrt.cpu:0", "pjrt.cpu:1"];
    let alone = train(&["cpu:0"], None);
    for victim in [None, Some("cpu:0"), Some("pjrt.cpu:1")] {
        let worst = train(&mixed, victim)
            .iter()
            .zip(&alone)
            .map(|(a, b)| (a - b).abs())
            .fold(0.0, f32::max);
        println!("killing {victim:?}: the weights differ by {worst:e}");
        assert!(worst < 1e-3 && alone.iter().all(|weight| weight.is_finite()));
    }
}
