//! An application with a backend of its own, which `link_backend!` registers through `inventory`.
//!
//! The backend is an accelerator with one op, `acme.parity`. Besides `registry-host`, the
//! application depends on `registry-core`.
//!
//! `cargo run --example own_backend`

// `inventory` names a system that this compiler does not know.
#![allow(unexpected_cfgs)]

use std::sync::Mutex;
use std::time::Duration;

use registry_core::{
    BackendEntry, BackendFactory, BackendInfo, DType, Device, DeviceError, DeviceType, Dispatch,
    Driver, Execution, HostServices, OpSpec, OpenRequest, Prepared, Reason,
};
use registry_host::{Attrs, Registry};

const PARITY: &str = "acme.parity";

struct Acme;

registry_host::link_backend!(Acme);

impl BackendFactory for Acme {
    type Device = Engine;

    const INFO: BackendInfo = BackendInfo::new("acme", "0.1.0");

    fn new(_: &HostServices) -> Result<Self, Reason> {
        Ok(Self)
    }

    fn discover(&self, _: &Driver) -> Result<Vec<BackendEntry>, Reason> {
        let mut entry = BackendEntry::ready(0, "Parity engine", DeviceType::Accelerator);
        // It runs only the op that it claims, so `auto` passes it over.
        entry.execution = Some(Execution::Partial);
        entry.dtypes = vec![DType::U8];
        entry.own_ops = vec![PARITY.to_owned()];
        Ok(vec![entry])
    }

    fn open(&self, _: &OpenRequest) -> Result<Engine, Reason> {
        Ok(Engine)
    }
}

struct Engine;

type Buffer = Mutex<Vec<u8>>;

impl Device for Engine {
    type Buffer = Buffer;
    type Kernel = ();

    fn alloc(&self, dtype: DType, len: usize) -> Result<Buffer, DeviceError> {
        Ok(Mutex::new(vec![0; dtype.size() * len]))
    }

    fn write(&self, buffer: &Buffer, offset: usize, data: &[u8]) -> Result<(), DeviceError> {
        buffer.lock().unwrap()[offset..][..data.len()].copy_from_slice(data);
        Ok(())
    }

    fn read(&self, buffer: &Buffer, offset: usize, into: &mut [u8]) -> Result<(), DeviceError> {
        into.copy_from_slice(&buffer.lock().unwrap()[offset..][..into.len()]);
        Ok(())
    }

    fn prepare(&self, op: &OpSpec) -> Result<Prepared<()>, DeviceError> {
        op.only_attrs(&[])?;
        match (op.name.as_str(), &op.inputs[..]) {
            (PARITY, [x]) if x.dtype == DType::U8 && x.is_contiguous() => {
                Ok(Prepared::new(()).output(DType::U8, &x.shape))
            }
            (PARITY, _) => Err(DeviceError::Invalid("expected one contiguous u8 tensor".into())),
            _ => Err(op.unclaimed()),
        }
    }

    fn submit(&self, dispatches: &[Dispatch<'_, Self>]) -> Result<(), DeviceError> {
        for dispatch in dispatches {
            let (x, y) = (&dispatch.inputs()[0], &dispatch.outputs()[0]);
            let mut bytes = vec![0; x.shape().iter().product()];
            self.read(x.buffer(), x.offset(), &mut bytes)?;
            bytes.iter_mut().for_each(|byte| *byte = byte.count_ones() as u8 % 2);
            self.write(y.buffer(), y.offset(), &bytes)?;
        }
        Ok(())
    }

    fn wait(&self, _: Option<Duration>) -> Result<bool, DeviceError> {
        Ok(true)
    }
}

fn main() -> Result<(), registry_host::Error> {
    // Only this program has the backend, so only it can probe the backend in a child process.
    registry_host::worker_entry();
    let device = Registry::builder().require_isolation(true).build().open("acme")?;
    let x = device.upload(&[0b0u8, 0b1, 0b11, 0b111], [4])?;
    let y = x.apply(PARITY, &[], &Attrs::new())?;
    println!("{} gives {:?}", device.id(), y.to_vec::<u8>()?);
    Ok(())
}
