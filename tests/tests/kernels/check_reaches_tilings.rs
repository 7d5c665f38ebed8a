//! The default `check` reaches every tiling for matrix units. The suite runs on a device that only
//! notes the products that it is offered, and those go to the code that picks a kernel.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use registry_core::loader::DeviceHandle;
use registry_core::{
    Attr, BackendEntry, DType, DeviceError, DeviceType, Dispatch, Execution, OpSpec, OperandSpec,
    Prepared,
};
use registry_host::check::Suite;
use registry_host::{Device, OpenOptions};
use registry_shaders::{MatrixUnits, Target, plan};

struct Listener(Arc<Mutex<Vec<OpSpec>>>);

impl registry_core::Device for Listener {
    type Buffer = ();
    type Kernel = Infallible;

    fn alloc(&self, _: DType, _: usize) -> Result<(), DeviceError> {
        Ok(())
    }

    fn write(&self, (): &(), _: usize, _: &[u8]) -> Result<(), DeviceError> {
        Ok(())
    }

    fn read(&self, (): &(), _: usize, _: &mut [u8]) -> Result<(), DeviceError> {
        Ok(())
    }

    fn prepare(&self, op: &OpSpec) -> Result<Prepared<Infallible>, DeviceError> {
        self.0.lock().unwrap().extend(matches!(&*op.name, "matmul" | "conv2d").then(|| op.clone()));
        Err(op.unclaimed())
    }

    fn submit(&self, _: &[Dispatch<'_, Self>]) -> Result<(), DeviceError> {
        Ok(())
    }

    fn wait(&self, _: Option<Duration>) -> Result<bool, DeviceError> {
        Ok(true)
    }
}

/// The products of the default set that are meant for matrix units, on a GPU of this size.
pub fn products(multiprocessors: u32) -> Vec<OpSpec> {
    let mut entry = BackendEntry::ready(0, "Listener", DeviceType::DiscreteGpu);
    (entry.dtypes, entry.execution) = (DType::STORED.into(), Some(Execution::Partial));
    entry.details.insert("multiprocessors".into(), multiprocessors.into());
    let offered = Arc::default();
    let handle = DeviceHandle::new(Listener(Arc::clone(&offered)));
    Suite::new().filter("large/tiles").run(&Device::new(entry, handle, &OpenOptions::new()));
    std::mem::take(&mut *offered.lock().unwrap())
}

/// The kernel of a product on matrix units, its dtype, and the constants that tell its tiling.
fn tiling(op: &OpSpec, target: &Target) -> Option<String> {
    let launches = plan(op, target).unwrap().launches;
    let source = &launches.iter().find(|it| it.source.wgsl.contains("const STAGES"))?.source;
    let constants = ["TILE_ROWS", "TILE_COLUMNS", "WARPS"].map(|name| {
        source.wgsl.lines().find(|line| line.starts_with(&format!("const {name} "))).unwrap()
    });
    let is_async = source.wgsl.contains("wgmma");
    Some(format!("{} {} {constants:?}, wgmma: {is_async}", source.label, op.inputs[0].dtype))
}

/// Linear layers of all sizes.
fn layers() -> impl Iterator<Item = OpSpec> {
    let sides = || [8, 32, 128, 320, 768, 1280, 4096].into_iter();
    let sizes = sides().flat_map(move |m| sides().flat_map(move |n| [[m, n, 768], [m, n, 4096]]));
    sizes.flat_map(|[m, n, k]| {
        [DType::F16, DType::BF16, DType::F32].map(|dtype| {
            let [a, mut b, out] =
                [[m, k], [k, n], [m, n]].map(|it| OperandSpec::contiguous(dtype, &it));
            b.strides = vec![1, k as isize];
            OpSpec::new("matmul", vec![a, b], vec![out]).with("tf32", Attr::Bool(true))
        })
    })
}

fn convolutions() -> impl Iterator<Item = OpSpec> {
    let sizes =
        [1, 8, 64].into_iter().flat_map(|count| [64, 128, 512].map(|channels| [count, channels]));
    sizes.map(|[count, channels]| {
        let shapes =
            [[count, channels, 30, 30], [channels, channels, 3, 3], [count, channels, 28, 28]];
        let [x, weight, out] = shapes.map(|it| OperandSpec::contiguous(DType::F16, &it));
        let pairs = [("stride", 1), ("dilation", 1), ("padding", 0)];
        let op = OpSpec::new("conv2d", vec![x, weight], vec![out]).with("groups", Attr::Int(1));
        pairs.into_iter().fold(op, |op, (name, it)| op.with(name, Attr::Ints(vec![it; 2])))
    })
}

#[test]
fn each_tiling_that_a_layer_gets_runs_on_each_type() {
    let cooperative = Some(MatrixUnits::Cooperative { side: 16 });
    let chips = [
        ("an H100", Target::cuda(90, 132)),
        ("an A100", Target::cuda(80, 108)),
        ("an RTX 3070", Target::cuda(86, 46)),
        ("Vulkan", Target { matrix_units: cooperative, opt_in_bytes: 0, ..Target::cuda(80, 132) }),
    ];
    for (name, target) in chips {
        let checked = products(target.compute_units.unwrap());
        let reached: BTreeSet<_> = checked.iter().filter_map(|op| tiling(op, &target)).collect();
        let used: BTreeSet<_> =
            layers().chain(convolutions()).filter_map(|op| tiling(&op, &target)).collect();
        assert!(used.len() >= 4, "{used:#?}");
        let missed: Vec<_> = used.difference(&reached).collect();
        assert!(missed.is_empty(), "on {name}, `check` misses {missed:#?}");
    }
}
