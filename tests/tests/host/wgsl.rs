//! WGSL kernels that are bound by name, from Rust and from the command, on the cpu backend.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Stdio;

use registry_host::{CustomKernel, DType, Graph, KernelBindings, Registry};
use registry_tests::{Machine, repository};

const ENDLESS: &str = "@group(0) @binding(0) var<storage, read_write> x: u32;
    @compute @workgroup_size(1) fn main() { loop { x += 2; if x == 1 { break; } } }";

fn kernel(name: &str) -> String {
    repository().join(format!("tests/wgsl/named/{name}.wgsl")).display().to_string()
}

fn doubling() -> CustomKernel {
    CustomKernel::wgsl(
        "@group(0) @binding(0) var<storage, read_write> x: array<f32>;
         @group(0) @binding(1) var<storage, read_write> by: array<f32>;
         @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
             x[id.x] *= by[id.x];
         }",
    )
}

#[test]
fn a_buffer_is_copied_only_if_it_is_written_and_something_else_holds_it() {
    const LEN: usize = 1 << 18;
    // There is room for two tensors, and not for a copy of either.
    let options = registry_host::OpenOptions::new().memory_limit(10 * LEN as u64);
    let device = Registry::new().open_with("cpu", &options).unwrap();
    let [x, by] = [3.0, 2.0].map(|value| device.upload(&vec![value as f32; LEN], [LEN]).unwrap());
    let mut bindings = KernelBindings::new().with("x", x).with("by", &by);
    (0..2).for_each(|_| doubling().update(&device, &mut bindings).unwrap());
    let held = bindings.tensor("x").unwrap().clone();
    let error = doubling().update(&device, &mut bindings).unwrap_err();
    assert!(error.to_string().contains("out of memory"), "{error}");
    assert_eq!(held.to_vec::<f32>().unwrap(), [12.0; LEN]);
}

#[test]
fn a_graph_leaves_its_inputs_and_what_it_captures_alone() {
    let device = Registry::new().open("cpu").unwrap();
    let captured = device.upload(&[5.0f32, 7.0], [2]).unwrap();
    let graph = Graph::new(move |inputs| {
        let run = |x, by| {
            let bindings = KernelBindings::new().with("x", x).with("by", by);
            doubling().run_named(inputs[0].device(), bindings).map(|mut it| it.remove(0).1)
        };
        Ok(vec![run(&captured, &inputs[0])?, run(&inputs[0], &inputs[0])?])
    });
    let x = device.upload(&[2.0f32, 3.0], [2]).unwrap();
    for _ in 0..2 {
        let outputs = graph.run(&[&x]).unwrap();
        let values: Vec<_> = outputs.iter().map(|it| it.to_vec::<f32>().unwrap()).collect();
        assert_eq!(values, [[10.0, 21.0], [4.0, 9.0]]);
    }
}

#[test]
fn a_call_by_position_takes_overrides_too() {
    let device = Registry::new().open("cpu").unwrap();
    let source = std::fs::read_to_string(kernel("overrides")).unwrap();
    let kernel = CustomKernel::wgsl(&source).output(DType::F32, [2]).with_override("width", 2);
    for (gain, expected) in [(1.5, 3.0), (4.0, 8.0)] {
        let outputs = kernel.clone().with_override("gain", gain).run(&device, &[]).unwrap();
        assert_eq!(outputs[0].to_vec::<f32>().unwrap(), [expected; 2]);
    }
}

#[test]
fn the_command_binds_by_name_on_a_machine_with_no_gpu() {
    let machine = Machine::new();
    let run = |name, args: &[&str]| machine.run(&[&["run", &kernel(name)], args].concat());
    let scale = |params: &[&str]| {
        run("any_order", &[&["scaled=zeros:f32:3", "source=[1,2,3]"], params].concat())
    };
    std::fs::write(machine.path("p.json"), "\u{feff}{\"scale\": 2,\r\n \"count\": 2}\r\n").unwrap();
    for params in [
        &["params.scale=2", "params.count=2"][..],
        &["params=[2,2]"],
        &["params=p.json"],
        &[r#"params={"count":2,"scale":2}"#],
    ] {
        assert_eq!(scale(params).exits(0).stdout, "scaled =\n[2.0, 4.0, 0.0]\n");
    }
    scale(&["params=[10,3]", "-o", "y.safetensors"]).exits(0);
    let shifted = run(
        "overrides",
        &["values=y.safetensors:scaled", "--override=width=3", "--override=7=true"],
    );
    assert_eq!(shifted.exits(0).stdout, "values =\n[-46.0, -66.0, -6.0]\n");

    scale(&[]).exits(2).complains("`params` is a var<uniform> of Params");
    scale(&["params.scale=2", "params.count=0.5"])
        .exits(2)
        .complains("0.5 doesn't fit `params.count`");
    scale(&["params=[2,2]", "source=[1]"]).exits(2).complains("`source` is given twice");
    scale(&["params={2}"]).exits(2).complains("at line 1 column 2");
    for typed in ["params=2,2", "params=0xff", "params=zeros", "params=absent.npy"] {
        scale(&[typed]).exits(2).complains("params: expected a file that exists, a decimal number");
    }
    scale(&["[2,2]"]).exits(2).complains("has no name");
    run("overrides", &["values=[1]"]).exits(2).complains("`width` has no default");
}

#[test]
fn inspect_lists_entry_points_bindings_and_overrides() {
    let machine = Machine::new();
    let listed = |name| machine.run(&["inspect", &kernel(name)]).exits(0).stdout;
    let text = listed("overrides") + &listed("entry_points") + &listed("in_place");
    for line in [
        "main, @workgroup_size(width, 1, 1); writes values",
        "add_totals, @workgroup_size(64, 1, 1); reads totals; writes values",
        "@group(0) @binding(2) var<storage, read_write> cells: array<atomic<u32>>",
        "width: u32, which needs a value",
        "@id(7) negate: bool = false",
        "offset: f32 = f32(width) * gain",
        "gravity: vec3<f32>, at 16",
    ] {
        assert!(text.contains(line), "{line} is not in {text}");
    }
    let json = machine.run(&["inspect", "--json", &kernel("any_order")]).exits(0).json();
    assert_eq!(json["entry_points"][0]["workgroup_size"], serde_json::json!([64, 1, 1]));
    assert_eq!(
        (&json["variables"][1]["group"], &json["variables"][1]["binding"]),
        (&2.into(), &7.into())
    );
    std::fs::write(machine.path("broken.wgsl"), "\n\nfn main( {").unwrap();
    machine.run(&["inspect", "broken.wgsl"]).exits(2).complains("line 3");
}

#[test]
fn the_command_stops_a_kernel_that_never_ends() {
    let machine = Machine::new();
    std::fs::write(machine.path("endless.wgsl"), ENDLESS).unwrap();
    let args = ["run", "endless.wgsl", "x=0", "--attr=workgroups=1", "-o", "x.npy", "--device=cpu"];
    machine
        .run(&[&args[..], &["--isolate", "--deadline=1"]].concat())
        .exits(1)
        .complains("deadline");

    let mut command = machine.command(&args);
    // SAFETY: `signal` may be called between fork and exec. A shell's background job ignores SIGINT.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGINT, libc::SIG_DFL);
            Ok(())
        })
    };
    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
    std::thread::sleep(std::time::Duration::from_millis(500));
    // SAFETY: the process is this test's child, which has not been waited for.
    unsafe { libc::kill(child.id() as i32, libc::SIGINT) };
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGINT));
    assert!(!machine.path("x.npy").exists());
}
