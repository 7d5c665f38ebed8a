//! Compiling, caching, and the arguments of a launch.

use registry_core::expr::{Expr, Node};
use registry_core::{Attr, DType, DeviceError, OpSpec, OperandSpec, Primitive, Reducer};

use super::rig::{Rig, buffers, floats, hex, names, ptx_op, run};

fn wgsl_op(body: &str) -> OpSpec {
    let source = format!(
        "@group(0) @binding(0) var<storage, read> x: array<f32>;
         @group(0) @binding(1) var<storage, read_write> y: array<f32>;
         @group(0) @binding(2) var<uniform> by: f32;
         @compute @workgroup_size(64) fn scale(@builtin(global_invocation_id) id: vec3u) {{
             {body}
         }}"
    );
    let mut op = OpSpec::new("wgsl", vec![floats(4)], vec![floats(4)])
        .with("scalars", Attr::Int(1))
        .with("invocations", Attr::Ints(vec![100, 1, 1]));
    op.attachment = Some(source.as_bytes().into());
    op
}

fn first_input() -> Expr {
    Expr { nodes: vec![Node::Input(0)] }
}

#[test]
fn a_dispatch_is_one_launch_with_its_own_addresses_and_scalars() {
    let rig = Rig::new("");
    let device = rig.open();
    let [a, b] = buffers(&device);
    let kernel = device.prepare(&ptx_op().with("shared_bytes", Attr::Int(100_000))).unwrap().kernel;
    assert!(rig.driver.calls().contains(&"cuFuncSetAttribute 8=100000".into()));
    let calls = rig.calls_of(|| {
        run(&device, &kernel, &[&a], &b, &[7, 0x1122_3344_5566_7788]).unwrap();
        run(&device, &kernel, &[&b], &a, &[8, 9]).unwrap();
    });
    let (launch, a, b) = ("cuLaunchKernel 2,3,4 32,2,1 100000 |", hex(&a), hex(&b));
    assert_eq!(
        calls,
        [format!("{launch} {a} {b} 7 1122334455667788"), format!("{launch} {b} {a} 8 9")]
    );
}

#[test]
fn an_input_that_is_overwritten_is_passed_once() {
    let rig = Rig::new("");
    let device = rig.open();
    let [state, other] = buffers(&device);
    let mut op = ptx_op();
    op.inputs.push(floats(4));
    op.outputs[0].in_place = Some(0);
    let kernel = device.prepare(&op).unwrap().kernel;
    let calls = rig.calls_of(|| run(&device, &kernel, &[&state, &other], &state, &[1, 2]).unwrap());
    assert!(calls[0].ends_with(&format!("| {} {} 1 2", hex(&other), hex(&state))), "{calls:?}");
}

#[test]
fn a_bad_ptx_op_is_refused_with_its_fault() {
    let rig = Rig::new("");
    let device = rig.open();
    for (name, value, text) in [
        ("entry", Attr::Text("absent".into()), "no kernel named `absent`"),
        ("entry", Attr::Text("a\0b".into()), "zero byte"),
        ("workgroups", Attr::Ints(vec![1, 65_536, 1]), "65535"),
        ("workgroups", Attr::Ints(vec![-1]), "workgroups"),
        ("workgroup_size", Attr::Ints(vec![64, 32, 1]), "not 2048"),
        ("shared_bytes", Attr::Int(1 << 20), "232448"),
        ("scalar_sizes", Attr::Ints(vec![4, 3]), "4 or 8"),
        ("scalar_sizes", Attr::Ints(vec![4]), "[8, 8, 4, 8]"),
    ] {
        let error = device.prepare(&ptx_op().with(name, value)).err().unwrap();
        assert!(matches!(&error, DeviceError::Invalid(why) if why.contains(text)), "{error}");
    }
}

#[test]
fn the_compilers_log_and_line_are_kept() {
    let rig = Rig::new("");
    let device = rig.open();
    let refusal = |op: &OpSpec| match device.prepare(op).err() {
        Some(DeviceError::Compile { line, log }) => (line, log),
        other => panic!("{other:?}"),
    };
    assert_eq!(refusal(&wgsl_op("y[0] = absent;")).0, Some(5));

    rig.driver.script("cuModuleLoadDataEx 218");
    let (line, log) = refusal(&ptx_op());
    assert!(line == Some(3) && log.contains("scripted refusal"), "{line:?} {log}");
    assert_eq!(
        refusal(&wgsl_op("y[0] = x[0] * by;")).0,
        None,
        "the driver's line is not the WGSL's"
    );
    rig.driver.script("cuModuleLoadDataEx 222");
    assert!(refusal(&ptx_op()).1.starts_with("driver-too-old"));
    rig.driver.script("cuModuleLoadDataEx 0");
    device.prepare(&ptx_op()).unwrap();
}

#[test]
fn with_lazy_loading_kernels_are_libraries_and_a_refusal_still_has_its_log() {
    let rig = Rig::new("lazy 1");
    let device = rig.open();
    let [x, y] = buffers(&device);
    run(&device, &device.prepare(&ptx_op()).unwrap().kernel, &[&x], &y, &[0, 0]).unwrap();
    assert_eq!((rig.count("cuLibraryLoadData"), rig.count("cuModuleLoadDataEx")), (2, 0));

    rig.driver.script("cuLibraryGetModule 218 cuModuleLoadDataEx 218");
    let refusal = device.prepare(&wgsl_op("y[0] = x[0] * by;")).err().unwrap();
    assert!(refusal.to_string().contains("scripted refusal"), "{refusal}");
    drop((x, y, device));
    assert_eq!(rig.count("cuLibraryUnload"), 3);
}

#[test]
fn a_users_wgsl_gets_its_tensors_their_lengths_and_its_scalars() {
    let rig = Rig::new("");
    let device = rig.open();
    let [x, y] = buffers(&device);
    let kernel = device.prepare(&wgsl_op("y[id.x] = x[id.x] * by;")).unwrap().kernel;
    let calls = rig.calls_of(|| run(&device, &kernel, &[&x], &y, &[0x4000_0000]).unwrap());
    let (launch, arguments) = calls[0].split_once(" | ").unwrap();
    assert_eq!(launch, "cuLaunchKernel 2,1,1 64,1,1 0");
    // Their order is the translator's choice. A length is 16 bytes.
    let mut arguments: Vec<&str> = arguments.split(' ').collect();
    let (x, y) = (hex(&x), hex(&y));
    let mut expected = vec![x.as_str(), "10", y.as_str(), "10", "40000000"];
    arguments.sort_unstable();
    expected.sort_unstable();
    assert_eq!(arguments, expected);
}

#[test]
fn a_thousand_lengths_compile_a_few_kernels() {
    let rig = Rig::new("");
    let device = rig.open();
    let [x, y] = [(); 2].map(|()| device.alloc(DType::F32, 37_000).unwrap());
    for len in (0..1000).map(|step| 1 + 37 * step) {
        let map = Primitive::Map { expr: first_input() };
        let op = OpSpec::of_primitive(map, vec![floats(len)], floats(len));
        run(&device, &device.prepare(&op).unwrap().kernel, &[&x], &y, &[]).unwrap();
    }
    let compiled = device.sample().unwrap().kernels_compiled.unwrap();
    assert!((1..=8).contains(&compiled), "{compiled}");
    // Opening tries the compiler with one more.
    assert_eq!(rig.count("cuModuleLoadDataEx") as u64, compiled + 1);
}

#[test]
fn scratch_is_held_only_while_a_dispatch_is_queued() {
    let rig = Rig::new("");
    let device = rig.open();
    let sum = Primitive::Reduce { expr: first_input(), reducer: Reducer::Sum, axes: 1 };
    let total = OperandSpec::contiguous(DType::F32, &[]);
    let kernel = device.prepare(&OpSpec::of_primitive(sum, vec![floats(1 << 24)], total)).unwrap();
    let (x, y) = (device.alloc(DType::F32, 1 << 24).unwrap(), device.alloc(DType::F32, 1).unwrap());
    let used = device.sample().unwrap().pool_used;
    let sum = || rig.calls_of(|| run(&device, &kernel.kernel, &[&x], &y, &[]).unwrap());
    assert!(names(&sum()).contains(&"cuMemAlloc_v2"));
    assert!(names(&sum()).iter().all(|&call| call == "cuLaunchKernel"));
    assert_eq!(device.sample().unwrap().pool_used, used);
}

#[test]
fn the_cache_is_bounded_and_never_unloads_under_queued_work() {
    let rig = Rig::new("");
    let device = rig.open();
    let [x, y] = buffers(&device);
    let mut held = None;
    for number in 0..1700 {
        // The first half of the cache is kept for longest, so this one comes after it.
        if number == 600 {
            held = Some(device.prepare(&ptx_op()).unwrap().kernel);
        }
        let mut op = ptx_op();
        let comment = format!("\n// {number}");
        op.attachment = Some([&op.attachment.unwrap(), comment.as_bytes()].concat().into());
        run(&device, &device.prepare(&op).unwrap().kernel, &[&x], &y, &[0, 0]).unwrap();
    }
    // What is loaded is the cache's 1,024, and the one that was evicted while it is held.
    assert_eq!(rig.count("cuModuleLoadDataEx") - rig.count("cuModuleUnload"), 1025);
    run(&device, &held.unwrap(), &[&x], &y, &[0, 0]).unwrap();
}

#[test]
fn clusters_are_no_larger_than_the_driver_allows() {
    let rows = OperandSpec::contiguous(DType::F32, &[256, 32_768]);
    let softmax = OpSpec::new("softmax", vec![rows.clone()], vec![rows]).with("axis", Attr::Int(1));
    let failing = "cuOccupancyMaxPotentialClusterSize 801 cluster 1";
    for (script, size) in [("cluster 16", 8), ("cluster 7", 4), ("cluster 2", 2), (failing, 1)] {
        let rig = Rig::new(script);
        let device = rig.open();
        let [x, y] = buffers(&device);
        let kernel = device.prepare(&softmax).unwrap().kernel;
        let calls = rig.calls_of(|| run(&device, &kernel, &[&x], &y, &[]).unwrap());
        let found = calls.iter().find_map(|call| call.strip_prefix("in clusters of "));
        assert_eq!(found.map_or(1, |found| found.parse().unwrap()), size, "{script}");
    }
}
