//! Kernels and memory stay bounded however long an application runs.

use registry_host::{DType, Device, Registry};
use registry_tests::Machine;
use registry_tests::processes::alone;

fn resident_bytes() -> u64 {
    let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
    pages.split(' ').nth(1).unwrap().parse::<u64>().unwrap() * 4096
}

fn a_thousand_lengths_share_a_few_kernels(device: &Device) {
    let compiled = || device.metrics().unwrap().kernels_compiled.unwrap();
    for (op, expected) in [("relu", (|_| 1.0) as fn(usize) -> f32), ("sum", |len| len as f32)] {
        let before = compiled();
        for len in (0..1000).map(|step| 1 + step * step / 8 + step) {
            let result = device.upload(&vec![1.0f32; len], [len]).unwrap().apply(
                op,
                &[],
                &Default::default(),
            );
            assert_eq!(result.unwrap().to_vec::<f32>().unwrap().last(), Some(&expected(len)));
        }
        assert!(compiled() - before <= 8, "{op} compiled {} kernels", compiled() - before);
    }
}

fn dispatches_leave_memory_flat(device: &Device, dispatches: i32) {
    let one = device.scalar(1i32).unwrap();
    let mut total = device.zeros(DType::I32, [4]).unwrap();
    let mut count = |times| {
        (0..times).for_each(|_| total = total.add(&one).unwrap());
        (total.to_vec::<i32>().unwrap()[3], resident_bytes())
    };
    let (_, warm) = count(dispatches / 10);
    let (counted, after) = count(dispatches);
    assert_eq!(counted, dispatches + dispatches / 10);
    assert!(after < warm + (16 << 20), "{} grew from {warm} to {after} bytes", device.id());
}

#[test]
fn kernels_and_memory_are_bounded() {
    alone(|| {
        let machine = Machine::new().with_plugin("wgpu");
        let registry = Registry::builder().default_plugins(false).plugin_dir(machine.plugin_dir());
        let registry = registry.worker(registry_tests::binary()).build();
        let wgpu = registry.open("wgpu").unwrap();
        a_thousand_lengths_share_a_few_kernels(&wgpu);
        dispatches_leave_memory_flat(&wgpu, 1_000_000);
        dispatches_leave_memory_flat(&registry.open("cpu").unwrap(), 1_000_000);
    });
}
