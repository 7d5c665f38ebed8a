//! Building a CUDA graph, and pointing it at each replay's buffers.

use registry_core::ext::{GraphSpec, Slot, Step};
use registry_core::{DType, DeviceError, Faults, OpSpec};

use super::rig::{Rig, buffers, gather_op, hex, names, ptx_op, run};

const UPDATE: &str = "cuGraphExecKernelNodeSetParams_v2";

/// `steps` ops, each from one slot to the next, with its number as both scalars.
fn chain(op: OpSpec, steps: usize) -> GraphSpec {
    let step = |at| {
        let mut step = Step::default();
        (step.inputs, step.outputs, step.scalars) = (vec![at], vec![at + 1], vec![at as u64; 2]);
        step
    };
    let mut graph = GraphSpec::default();
    graph.slots = vec![Slot::new(DType::F32, 4); steps + 1];
    (graph.inputs, graph.outputs, graph.ops) = (vec![0], vec![steps], vec![op]);
    graph.steps = (0..steps).map(step).collect();
    graph
}

#[test]
fn a_replay_is_one_launch_and_points_only_the_nodes_whose_buffers_changed() {
    let rig = Rig::new("");
    let device = rig.open();
    let graph = device.compile(&chain(ptx_op(), 3)).unwrap();
    let calls = rig.driver.calls();
    let nodes: Vec<Vec<&str>> = (calls.iter())
        .filter(|call| call.starts_with("cuGraphAddKernelNode"))
        .map(|call| call.split(' ').collect())
        .collect();
    let [first, middle, last] = &nodes[..] else { panic!("{nodes:?}") };
    assert_eq!([first[1], middle[1], last[1]], ["after=0", "after=1", "after=2"]);
    let (one, two) = (middle[3], middle[4]);
    assert!(one != two && first[4] == one && last[3] == two, "{nodes:?}");

    let [x, y, z] = buffers(&device);
    let replay = |from, to| rig.calls_of(|| run(&device, &graph, &[from], to, &[]).unwrap());
    let reads = |from| format!("{UPDATE} node=1 | {} {one} 0 0", hex(from));
    let writes = |to| format!("{UPDATE} node=3 | {two} {} 2 2", hex(to));
    let launch = || "cuGraphLaunch".to_owned();
    assert_eq!(replay(&x, &y), [reads(&x), writes(&y), launch()]);
    assert_eq!(replay(&x, &y), [launch()]);
    assert_eq!(replay(&x, &z), [writes(&z), launch()]);
    assert_eq!(replay(&y, &z), [reads(&y), launch()]);

    assert_eq!(device.sample().unwrap().pool_used, Some(5 * 256));
    drop(graph);
    assert_eq!(device.sample().unwrap().pool_used, Some(3 * 256));
}

#[test]
fn a_node_that_could_not_be_pointed_is_tried_again() {
    let rig = Rig::new(&format!("{UPDATE} 1"));
    let device = rig.open();
    let ([x, y], graph) = (buffers(&device), device.compile(&chain(ptx_op(), 1)).unwrap());
    assert!(matches!(run(&device, &graph, &[&x], &y, &[]), Err(DeviceError::Driver(_))));
    assert_eq!(rig.count("cuGraphLaunch"), 0);
    rig.driver.script(&format!("{UPDATE} 0"));
    let calls = rig.calls_of(|| run(&device, &graph, &[&x], &y, &[]).unwrap());
    assert_eq!(names(&calls), [UPDATE, "cuGraphLaunch"]);
}

#[test]
fn a_fault_in_a_graph_is_raised() {
    let rig = Rig::new("raise 1");
    let device = rig.open();
    let mut spec = chain(gather_op(), 1);
    spec.slots.push(Slot::new(DType::I32, 4));
    spec.inputs.push(2);
    spec.steps[0].inputs.push(2);
    let ([x, y], indices) = (buffers(&device), device.alloc(DType::I32, 4).unwrap());
    run(&device, &device.compile(&spec).unwrap(), &[&x, &indices], &y, &[]).unwrap();
    assert_eq!(device.wait(None), Err(DeviceError::Fault(Faults::INDEX_OUT_OF_RANGE)));
}

#[test]
fn a_graph_that_fails_to_build_keeps_no_memory() {
    let rig = Rig::new("cuGraphInstantiateWithFlags 1");
    let device = rig.open();
    assert!(matches!(device.compile(&chain(ptx_op(), 3)), Err(DeviceError::Driver(_))));
    assert_eq!(device.sample().unwrap().pool_used, Some(0));
}
