//! The CPU backend, with ops of its own that go wrong as drivers do.
//!
//! `fragile.NAME` does what [`Fragile::misbehave`] says when it runs, and gives one `u8`. With the
//! attribute `early` it does so when it is prepared.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use registry_backend_cpu::CpuFactory;
use registry_core::ext::{DeviceMetrics, Extensions, Metrics, Pooled};
use registry_core::{
    Attr, BackendEntry, BackendFactory, BackendInfo, DType, Device, DeviceError, DeviceType,
    Dispatch, Driver, Execution, HostServices, OpSpec, OpenRequest, Prepared, Reason,
};

type Cpu = <CpuFactory as BackendFactory>::Device;
type Buffer = <Cpu as Device>::Buffer;
type Result<T> = std::result::Result<T, DeviceError>;

struct Factory(CpuFactory);

registry_core::export_plugin!(Factory);

impl BackendFactory for Factory {
    type Device = Fragile;

    const INFO: BackendInfo = BackendInfo::new("fragile", "1.0.0");

    fn new(host: &HostServices) -> std::result::Result<Self, Reason> {
        CpuFactory::new(host).map(Self)
    }

    fn discover(&self, _: &Driver) -> std::result::Result<Vec<BackendEntry>, Reason> {
        let mut entry = BackendEntry::ready(0, "Fragile", DeviceType::Other);
        (entry.dtypes, entry.execution) = (DType::STORED.to_vec(), Some(Execution::Full));
        entry.own_ops = vec!["listed".into()];
        Ok(vec![entry])
    }

    /// The thread count chooses a way for it to fail.
    fn open(&self, request: &OpenRequest) -> std::result::Result<Fragile, Reason> {
        match request.threads {
            Some(101) => Err(Reason::failed("the firmware is asleep").remedy("Wake it.")),
            Some(102) => std::process::abort(),
            _ => Ok(Fragile { cpu: self.0.open(request)?, crowded: false.into() }),
        }
    }
}

struct Fragile {
    cpu: Cpu,
    /// Another process has taken all the memory, until the next `trim`.
    crowded: AtomicBool,
}

enum Kernel {
    Sound(<Cpu as Device>::Kernel),
    Own(OpSpec),
}

impl Fragile {
    fn misbehave(&self, op: &OpSpec) -> Result<()> {
        let file = match op.attrs.get("file") {
            Some(Attr::Text(file)) => Path::new(file),
            _ => Path::new(""),
        };
        eprintln!("about to run {}", op.name);
        match op.name.trim_start_matches("fragile.") {
            // SAFETY: none. No program has this address.
            "segfault" => unsafe { std::ptr::without_provenance_mut::<u8>(8).write_volatile(1) },
            // Of these two names with no dot, the host sends only the one that the entry lists.
            "listed" | "unlisted" => {}
            "abort" => std::process::abort(),
            "exit" => std::process::exit(0),
            "lose" => return Err(DeviceError::Lost("it fell off the bus".into())),
            "refuse" => return Err(DeviceError::OutOfMemory { requested: 77, free: None }),
            "crowd" => self.crowded.store(true, Relaxed),
            // Makes `file`, if its folder exists, and stands still until that is removed.
            "stall" => {
                let _ = std::fs::write(file, "");
                while file.exists() {
                    std::thread::sleep(Duration::from_millis(2));
                }
            }
            _ => return Err(op.unclaimed()),
        }
        Ok(())
    }
}

impl Device for Fragile {
    type Buffer = Buffer;
    type Kernel = Kernel;

    fn alloc(&self, dtype: DType, len: usize) -> Result<Buffer> {
        if self.crowded.load(Relaxed) {
            let requested = (len * dtype.size()) as u64;
            return Err(DeviceError::OutOfMemory { requested, free: Some(0) });
        }
        self.cpu.alloc(dtype, len)
    }

    fn write(&self, buffer: &Buffer, offset: usize, data: &[u8]) -> Result<()> {
        self.cpu.write(buffer, offset, data)
    }

    fn read(&self, buffer: &Buffer, offset: usize, into: &mut [u8]) -> Result<()> {
        self.cpu.read(buffer, offset, into)
    }

    fn prepare(&self, op: &OpSpec) -> Result<Prepared<Kernel>> {
        if !op.name.starts_with("fragile.") && !op.name.ends_with("listed") {
            return Ok(Prepared::new(Kernel::Sound(self.cpu.prepare(op)?.kernel)));
        }
        if op.flag("early") {
            self.misbehave(op)?;
        }
        Ok(Prepared::new(Kernel::Own(op.clone())).output(DType::U8, &[1]))
    }

    fn submit(&self, dispatches: &[Dispatch<'_, Self>]) -> Result<()> {
        dispatches.iter().try_for_each(|each| match each.kernel() {
            Kernel::Own(op) => self.misbehave(op),
            // SAFETY: it is the host's dispatch, of the kernel inside the host's.
            Kernel::Sound(kernel) => self.cpu.submit(&[unsafe {
                Dispatch::new(kernel, each.inputs(), each.outputs(), each.scalars())
            }]),
        })
    }

    fn wait(&self, timeout: Option<Duration>) -> Result<bool> {
        self.cpu.wait(timeout)
    }

    fn extensions(&self) -> Extensions<Self> {
        Extensions::new().metrics().pool()
    }
}

impl Pooled for Fragile {
    fn trim(&self) -> Result<()> {
        self.crowded.store(false, Relaxed);
        self.cpu.trim()
    }
}

impl DeviceMetrics for Fragile {
    fn sample(&self) -> Result<Metrics> {
        self.cpu.sample()
    }
}
