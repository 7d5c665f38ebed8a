//! Gives a test a process of its own with the plugin loaded, and a few kernels to run.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::Path;

use registry_core::loader::{Buffer, DeviceHandle, FactoryHandle, Kernel};
use registry_core::{Attr, DType, DeviceError, HostConfig, OpSpec, OpenRequest, OperandSpec};
use registry_tests::{Machine, Run};

const INSIDE: &str = "WGPU_DEVICE_TEST";

/// Runs the calling test again on a machine whose one GPU has these settings, and `body` there.
///
/// Vulkan picks its drivers from the environment, once for a process.
pub fn on_gpu(settings: &[&str], body: impl FnOnce(FactoryHandle)) {
    if std::env::var_os(INSIDE).is_some() {
        let plugin =
            std::path::absolute(format!("plugins/{DLL_PREFIX}registry_wgpu{DLL_SUFFIX}")).unwrap();
        // SAFETY: the file is our own plugin.
        return body(unsafe { FactoryHandle::load(&plugin, &HostConfig::default()) }.unwrap());
    }
    let machine =
        Machine::new().with_vulkan().with_vulkan_stand_in("gpu", settings).env(INSIDE, "1");
    let mut test = machine.program(std::env::current_exe().unwrap());
    test.args(["--exact", std::thread::current().name().unwrap()]);
    test.envs(std::env::vars().filter(|(name, _)| name.starts_with("REGISTRY_TESTS_")));
    let run = Run::of(&mut test).exits(0);
    assert!(run.stdout.contains("1 passed"), "{run:?}");
}

pub fn open(factory: &FactoryHandle) -> DeviceHandle {
    factory.open(&OpenRequest::default()).unwrap()
}

/// How often the driver has seen this call.
pub fn calls(name: &str) -> usize {
    let calls = std::fs::read_to_string("gpu/calls").unwrap_or_default();
    calls.lines().filter(|call| *call == name).count()
}

/// Turns the driver's `stalled` or `lost` state on or off.
pub fn set(state: &str, on: bool) {
    let file = Path::new("gpu").join(state);
    if on { std::fs::write(file, "") } else { std::fs::remove_file(file) }.unwrap();
}

pub fn upload(device: &DeviceHandle, words: &[u32]) -> Buffer {
    let buffer = device.alloc(DType::U32, words.len()).unwrap();
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
    buffer.write(0, &bytes).unwrap();
    buffer
}

pub fn download(buffer: &Buffer) -> Result<Vec<u32>, DeviceError> {
    let mut bytes = vec![0; 4 * buffer.capacity()];
    buffer.read(0, &mut bytes)?;
    Ok(bytes.as_chunks().0.iter().map(|word| u32::from_ne_bytes(*word)).collect())
}

/// A user's kernel over `len` words, with the input `x`, the output `y` and the scalar `k`.
pub fn custom(len: usize, statement: &str) -> OpSpec {
    let source = format!(
        "@group(0) @binding(0) var<storage, read> x: array<u32>;
        @group(0) @binding(1) var<storage, read_write> y: array<u32>;
        @group(0) @binding(2) var<uniform> k: u32;
        var<workgroup> tile: array<u32, 64>;
        @compute @workgroup_size(64)
        fn run(@builtin(global_invocation_id) id: vec3<u32>) {{
            let i = id.x;
            if i < arrayLength(&y) {{ {statement} }}
        }}"
    );
    let tensor = OperandSpec::contiguous(DType::U32, &[len]);
    let mut op = OpSpec::new("wgsl", vec![tensor.clone()], vec![tensor])
        .with("scalars", Attr::Int(1))
        .with("invocations", Attr::Ints(vec![len as i64, 1, 1]));
    op.attachment = Some(source.as_bytes().into());
    op
}

/// `y = x + k`.
pub fn add_op(len: usize) -> OpSpec {
    custom(len, "y[i] = x[i] + k;")
}

pub fn add(device: &DeviceHandle, len: usize) -> Kernel {
    device.prepare(&add_op(len)).unwrap().kernel
}

/// Queues a kernel on whole buffers.
pub fn run(
    device: &DeviceHandle,
    kernel: &Kernel,
    inputs: &[&Buffer],
    output: &Buffer,
    scalars: &[u64],
) -> Result<(), DeviceError> {
    let shapes: Vec<_> = inputs.iter().map(|input| [input.capacity()]).collect();
    let inputs: Vec<_> =
        inputs.iter().zip(&shapes).map(|(x, shape)| x.view(0, shape, &[1])).collect();
    let shape = [output.capacity()];
    // SAFETY: each test passes distinct buffers of its kernel's dtypes and lengths.
    unsafe { device.submit(&[kernel.launch(&inputs, &[output.view(0, &shape, &[1])], scalars)]) }
}
