//! The default `check` reaches every tiling for matrix units. The suite runs on a device that only
//! notes the products that it is offered, and those go to the code that picks a kernel.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use registry_core::loader::DeviceHandle;
use registry_core::{
    BackendEntry, DType, DeviceError, DeviceType, Dispatch, Execution, OpSpec, Prepared,
};
use registry_host::check::Suite;
use registry_host::{Device, OpenOptions};
use registry_shaders::{Target, plan};

use crate::generator::choice::TILINGS;
use crate::generator::{Chip, Element, Family};
use crate::product::Product;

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
        self.0.lock().unwrap().extend((op.name == "matmul").then(|| op.clone()));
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
fn products(multiprocessors: u32) -> Vec<OpSpec> {
    let mut entry = BackendEntry::ready(0, "Listener", DeviceType::DiscreteGpu);
    (entry.dtypes, entry.execution) = (DType::STORED.into(), Some(Execution::Partial));
    entry.details.insert("multiprocessors".into(), multiprocessors.into());
    let offered = Arc::default();
    let handle = DeviceHandle::new(Listener(Arc::clone(&offered)));
    Suite::new().filter("aligned").filter("tiles").run(&Device::new(
        entry,
        handle,
        &OpenOptions::new(),
    ));
    std::mem::take(&mut *offered.lock().unwrap())
}

#[test]
fn on_cuda_each_tiling_that_fits_the_chip_runs_on_each_type() {
    let chips = [
        ("H100", Chip { wgmma: true, multiprocessors: 132, cluster: 8, shared_bytes: 227 << 10 }),
        ("A100", Chip { wgmma: false, multiprocessors: 108, cluster: 1, shared_bytes: 163 << 10 }),
        (
            "RTX 3070",
            Chip { wgmma: false, multiprocessors: 46, cluster: 1, shared_bytes: 99 << 10 },
        ),
    ];
    for (name, chip) in chips {
        let chosen = |op: &OpSpec| {
            let Product { element, sizes, .. } = Product::of(op)?;
            Some((element, chip.choose(element, sizes)?.0))
        };
        let reached: Vec<_> = products(chip.multiprocessors).iter().filter_map(chosen).collect();
        for element in [Element::F16, Element::Bf16, Element::Tf32] {
            let wgmma = chip.wgmma && element != Element::Tf32;
            for (tiling, _) in TILINGS {
                let usable = (tiling.family == Family::Wgmma) == wgmma
                    && tiling.shared_bytes() <= chip.shared_bytes;
                let is_reached = reached.contains(&(element, tiling));
                assert_eq!(is_reached, usable, "{element:?} in {tiling:?} on an {name}");
            }
        }
    }
}

#[test]
fn on_wgpu_cooperative_matrices_run_in_each_layout_whole_and_split() {
    let target = Target { cooperative_f16: true, ..Target::cuda(80, 46) };
    let (mut layouts, mut launch_counts) = (BTreeSet::new(), BTreeSet::new());
    for op in products(46) {
        let launches = plan(&op, &target).unwrap().launches;
        if launches[0].source.label == "matmul_cooperative" {
            let is_row_major = |at: usize| op.inputs[at].strides.last() == Some(&1);
            layouts.insert([0, 1].map(is_row_major));
            launch_counts.insert(launches.len());
        }
    }
    assert_eq!((layouts.len(), launch_counts), (4, [1, 2].into()));
}
