//! Needs an NVIDIA GPU. An illegal access by raw PTX loses an isolated device, and the same
//! application opens it again and computes correctly.
//!
//! `survive_ptx PLUGIN_DIR`

use registry_host::{CustomKernel, DType, Device, DeviceError, OpenOptions, Registry, Result};

const WILD_STORE: &str = "
.version 6.0
.target sm_50
.address_size 64

.visible .entry wild(.param .u64 output)
{
    .reg .u64 %address;
    mov.u64 %address, 0xdead00000;
    st.global.u32 [%address], 1;
    ret;
}";

fn computes(device: &Device) -> Result<()> {
    let values: Vec<i32> = (0..3_000_001).collect();
    let x = device.upload(&values, [values.len()])?;
    let doubled = x.add(&x)?.to_vec::<i32>()?;
    assert!(doubled.into_iter().eq(values.iter().map(|value| 2 * value)), "a wrong answer");
    Ok(())
}

fn main() -> Result<()> {
    registry_host::worker_entry();
    let plugins = std::env::args().nth(1).expect("usage: survive_ptx PLUGIN_DIR");
    let registry = Registry::builder().default_plugins(false).plugin_dir(plugins).build();
    let open = || registry.open_with("cuda", &OpenOptions::new().isolate(true));
    // SAFETY: none, but the access is made in a worker whose results are not used.
    let wild = unsafe { CustomKernel::ptx(WILD_STORE) }.entry("wild").output(DType::U32, [1]);
    let wild = wild.workgroups([1, 1, 1]).workgroup_size([1, 1, 1]);

    let (bystander, mut device) = (open()?, open()?);
    for round in 1..=3 {
        computes(&device)?;
        let earlier = device.scalar(7i32)?;
        let outcome = wild.run(&device, &[]).and_then(|outputs| outputs[0].to_vec::<u32>());
        let error = outcome.expect_err("the illegal access went unnoticed");
        println!("round {round}: {error}");
        for error in [error, earlier.item::<i32>().expect_err("a lost tensor was read")] {
            assert!(matches!(error.device_error(), Some(DeviceError::Lost(_))), "{error}");
        }
        device = open()?;
    }
    computes(&device)?;
    computes(&bystander)?;
    println!("reopened {} three times, with right answers", device.id());
    Ok(())
}
