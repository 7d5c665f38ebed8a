//! A backend that does as the file beside it says, to test the host's handling of any answer.
//!
//! `FILE.json` holds its drivers. A driver's `settings` are `entries`, the JSON to report, or
//! `entries_file`, a file that holds it, and `discover` and `open`, what to do first.
//! Each call is appended to `FILE.log`. Its device stores data
//! and computes nothing, so every answer is wrong.

use std::ffi::CStr;
use std::io::Write;
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use registry_core::{
    BackendEntry, BackendFactory, BackendInfo, Cause, DType, Device, DeviceError, Dispatch, Driver,
    HostServices, OpSpec, OpenRequest, Prepared, Reason,
};

struct Scripted {
    file: String,
}

registry_core::export_plugin!(Scripted);

impl BackendFactory for Scripted {
    type Device = Idle;

    const INFO: BackendInfo = BackendInfo::new("scripted", "0.1.0").adopts("GetScriptedApi");

    fn new(host: &HostServices) -> Result<Self, Reason> {
        let mut found = std::mem::MaybeUninit::<libc::Dl_info>::zeroed();
        // SAFETY: the address is in this library, so the call fills in its name.
        let file = unsafe {
            libc::dladdr(Self::new as *const _, found.as_mut_ptr());
            CStr::from_ptr(found.assume_init().dli_fname)
        };
        let factory = Self { file: file.to_str().unwrap().to_owned() };
        for library in &host.config.adopted_libraries {
            factory.note(&format!("adopted {}", library.display()));
        }
        Ok(factory)
    }

    fn drivers(&self) -> Result<Vec<Driver>, Reason> {
        let script = std::fs::read_to_string(format!("{}.json", self.file)).unwrap();
        Ok(serde_json::from_str(&script).unwrap())
    }

    fn discover(&self, driver: &Driver) -> Result<Vec<BackendEntry>, Reason> {
        let variable = std::env::var("SCRIPTED").unwrap_or_default();
        self.note(&format!("discover {} {} {variable}", driver.name, std::process::id()));
        self.act(driver.settings.get("discover"))?;
        let file =
            driver.settings.get("entries_file").map(|it| std::fs::read_to_string(it).unwrap());
        let entries = file.as_ref().or(driver.settings.get("entries"));
        Ok(serde_json::from_str(entries.map_or("[]", |it| it)).unwrap())
    }

    fn open(&self, request: &OpenRequest) -> Result<Idle, Reason> {
        self.note(&format!("open {}", serde_json::to_string(&request.identity).unwrap()));
        self.act(request.driver.settings.get("open")).map(|()| Idle)
    }
}

impl Scripted {
    fn note(&self, line: &str) {
        let log =
            std::fs::File::options().create(true).append(true).open(self.file.clone() + ".log");
        log.unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    fn act(&self, actions: Option<&String>) -> Result<(), Reason> {
        for action in actions.iter().flat_map(|actions| actions.split(' ')) {
            match action {
                "say" => println!("\x1b[2Jlast words"),
                "log" => {
                    registry_core::log::warn!(target: "registry_scripted", "a note\x1b[2J from the plugin")
                }
                "flood" => (0..4096).for_each(|_| eprintln!("{}", "x".repeat(4096))),
                "spawn" => self.start_a_child(),
                "nap" => {
                    std::thread::sleep(Duration::from_millis(200));
                    self.note("woke");
                }
                "meet" => self.wait_for_three_probes(),
                "hang" => std::thread::sleep(Duration::from_secs(600)),
                // SAFETY: it ends the process, as a wild pointer would.
                "segfault" => unsafe {
                    libc::signal(libc::SIGSEGV, libc::SIG_DFL);
                    libc::raise(libc::SIGSEGV);
                },
                "abort" => std::process::abort(),
                "exit" => std::process::exit(0),
                "busy" => {
                    return Err(Reason::new(Cause::DeviceBusy {}, "another process holds it"));
                }
                _ => panic!("scripted to {action}"),
            }
        }
        Ok(())
    }

    fn start_a_child(&self) {
        self.note(&format!("child {}", Command::new("sleep").arg("600").spawn().unwrap().id()));
    }

    fn wait_for_three_probes(&self) {
        let log = || std::fs::read_to_string(self.file.clone() + ".log").unwrap();
        while log().matches("discover").count() < 3 {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

struct Idle;

impl Device for Idle {
    type Buffer = Mutex<Vec<u8>>;
    type Kernel = ();

    fn alloc(&self, dtype: DType, len: usize) -> Result<Self::Buffer, DeviceError> {
        Ok(Mutex::new(vec![0; dtype.size() * len]))
    }

    fn write(&self, buffer: &Self::Buffer, offset: usize, data: &[u8]) -> Result<(), DeviceError> {
        buffer.lock().unwrap()[offset..][..data.len()].copy_from_slice(data);
        Ok(())
    }

    fn read(
        &self,
        buffer: &Self::Buffer,
        offset: usize,
        into: &mut [u8],
    ) -> Result<(), DeviceError> {
        into.copy_from_slice(&buffer.lock().unwrap()[offset..][..into.len()]);
        Ok(())
    }

    fn prepare(&self, _op: &OpSpec) -> Result<Prepared<()>, DeviceError> {
        Ok(Prepared::new(()))
    }

    fn submit(&self, _dispatches: &[Dispatch<'_, Self>]) -> Result<(), DeviceError> {
        Ok(())
    }

    fn wait(&self, _timeout: Option<Duration>) -> Result<bool, DeviceError> {
        Ok(true)
    }
}
