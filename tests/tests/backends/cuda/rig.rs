//! The plugin and the stand-ins, loaded into this process and lent to one test at a time.

use std::path::Path;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use libloading::Library;
use registry_core::loader::{Buffer, DeviceHandle, FactoryHandle, Kernel};
use registry_core::{
    Attr, DType, DeviceError, HostConfig, OpSpec, OpenRequest, OperandSpec, Primitive,
};
use registry_tests::{NvidiaDriver, plugin};

pub struct Loaded {
    pub driver: NvidiaDriver,
    pub factory: FactoryHandle,
    pub cuda: Library,
    _nvml: Library,
}

/// Declare it first in a test: when dropped, it checks that nothing was misused or leaked.
pub struct Rig(MutexGuard<'static, Loaded>);

fn load() -> Mutex<Loaded> {
    let name = std::env::var("STAND_IN_FOLDER").unwrap_or("cuda-device".into());
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let _ = std::fs::remove_dir_all(&folder);
    let driver = NvidiaDriver::install(&folder);
    // Once these are loaded, the plugin's requests for their names get them.
    // SAFETY: they are this repository's own libraries.
    unsafe {
        Mutex::new(Loaded {
            cuda: Library::new(driver.path("libcuda.so.1")).unwrap(),
            _nvml: Library::new(driver.path("libnvidia-ml.so.1")).unwrap(),
            factory: FactoryHandle::load(&plugin("cuda"), &HostConfig::default()).unwrap(),
            driver,
        })
    }
}

impl std::ops::Deref for Rig {
    type Target = Loaded;

    fn deref(&self) -> &Loaded {
        &self.0
    }
}

impl Rig {
    pub fn new(script: &str) -> Self {
        static LOADED: OnceLock<Mutex<Loaded>> = OnceLock::new();
        let rig = Self(LOADED.get_or_init(load).lock().unwrap_or_else(PoisonError::into_inner));
        rig.driver.reset();
        rig.driver.script(script);
        rig
    }

    pub fn open(&self) -> DeviceHandle {
        self.factory.open(&first_device()).unwrap()
    }

    /// The calls that `work` makes.
    pub fn calls_of(&self, work: impl FnOnce()) -> Vec<String> {
        let before = self.driver.calls().len();
        work();
        self.driver.calls().split_off(before)
    }

    /// How often a function has been called.
    pub fn count(&self, function: &str) -> usize {
        names(&self.driver.calls()).into_iter().filter(|name| *name == function).count()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.driver.script("busy 0");
        if std::thread::panicking() {
            return;
        }
        // The thread that runs callbacks may be the last to let go of the context.
        let (start, released) = (Instant::now(), "cuDevicePrimaryCtxRelease_v2");
        while self.count(released) < self.count("cuStreamCreate") {
            assert!(start.elapsed() < Duration::from_secs(30), "the context was never released");
            std::thread::sleep(Duration::from_millis(5));
        }
        let calls = self.driver.calls();
        assert_eq!(calls.iter().find(|call| call.starts_with("VIOLATION")), None);
        assert_eq!(self.count("cuEventCreate"), self.count("cuEventDestroy_v2"));
        assert_eq!(self.count("cuGraphCreate"), self.count("cuGraphDestroy"));
    }
}

pub fn first_device() -> OpenRequest {
    let mut request = OpenRequest::default();
    request.identity.index = Some(0);
    request
}

pub fn names(calls: &[String]) -> Vec<&str> {
    calls.iter().map(|call| call.split(' ').next().unwrap()).collect()
}

pub fn floats(len: usize) -> OperandSpec {
    OperandSpec::contiguous(DType::F32, &[len])
}

/// A raw PTX op on four floats, with an input, an output, and scalars of 4 and 8 bytes.
pub fn ptx_op() -> OpSpec {
    let ptx = ".version 7.0\n.target sm_70\n.address_size 64\n\
        .visible .entry scale(.param .u64 x, .param .u64 y, .param .u32 n, .param .f64 by) { ret; }";
    let mut op = OpSpec::new("ptx", vec![floats(4)], vec![floats(4)])
        .with("entry", Attr::Text("scale".into()))
        .with("workgroups", Attr::Ints(vec![2, 3, 4]))
        .with("workgroup_size", Attr::Ints(vec![32, 2, 1]))
        .with("scalar_sizes", Attr::Ints(vec![4, 8]));
    op.attachment = Some(ptx.as_bytes().into());
    op
}

/// An op that can raise a fault, on four floats and four indices.
pub fn gather_op() -> OpSpec {
    let inputs = vec![floats(4), OperandSpec::contiguous(DType::I32, &[4])];
    OpSpec::of_primitive(Primitive::Gather { axis: 0 }, inputs, floats(4))
}

pub fn buffers<const N: usize>(device: &DeviceHandle) -> [Buffer; N] {
    std::array::from_fn(|_| device.alloc(DType::F32, 4).unwrap())
}

/// An address as the stand-in logs it.
pub fn hex(buffer: &Buffer) -> String {
    format!("{:x}", buffer.address().unwrap())
}

/// Submits one dispatch. Every operand is given the shape `[4]`, which the plugin doesn't read.
pub fn run(
    device: &DeviceHandle,
    kernel: &Kernel,
    inputs: &[&Buffer],
    output: &Buffer,
    scalars: &[u64],
) -> Result<(), DeviceError> {
    let inputs: Vec<_> = inputs.iter().map(|buffer| buffer.view(0, &[4], &[1])).collect();
    let outputs = [output.view(0, &[4], &[1])];
    // SAFETY: the buffers are this device's, and the stand-in runs no kernel.
    unsafe { device.submit(&[kernel.launch(&inputs, &outputs, scalars)]) }
}
