//! What the backend needs from the operating system.

use registry_support::system::{System, pci};

/// Makes XLA log only fatal errors, unless the user has chosen a level. It has no other switch
/// than this variable, which it reads as it starts.
pub fn quiet_xla() {
    const NAME: &str = "TF_CPP_MIN_LOG_LEVEL";
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        if std::env::var_os(NAME).is_none() {
            add_variable(NAME, "3");
        }
    });
}

/// `setenv` may free the list that another thread's `getenv` is walking. This publishes a longer
/// copy instead, and frees nothing.
#[cfg(target_os = "linux")]
fn add_variable(name: &str, value: &str) {
    use std::ffi::c_char;
    use std::sync::atomic::{AtomicPtr, Ordering};

    unsafe extern "C" {
        static environ: AtomicPtr<*const c_char>;
    }
    let mut list = vec![format!("{name}={value}\0").leak().as_ptr().cast::<c_char>()];
    // SAFETY: `environ` is null or a list that ends in null, and its replacement lives for ever.
    unsafe {
        let mut next = environ.load(Ordering::Acquire);
        while !next.is_null() && !next.read().is_null() {
            list.push(next.read());
            next = next.add(1);
        }
        list.push(std::ptr::null());
        environ.store(list.leak().as_mut_ptr(), Ordering::Release);
    }
}

#[cfg(not(target_os = "linux"))]
fn add_variable(name: &str, value: &str) {
    // SAFETY: Windows and macOS lock the environment in their own getters and setters.
    unsafe { std::env::set_var(name, value) };
}

/// Bytes of physical memory.
#[cfg(unix)]
pub fn physical_memory() -> Option<u64> {
    // SAFETY: `sysconf` has no preconditions.
    let figure = |name| u64::try_from(unsafe { libc::sysconf(name) }).ok();
    figure(libc::_SC_PHYS_PAGES)?.checked_mul(figure(libc::_SC_PAGESIZE)?)
}

/// Bytes of physical memory.
#[cfg(not(unix))]
pub fn physical_memory() -> Option<u64> {
    None
}

/// Whether the PCI bus shows a TPU.
pub fn has_tpu(system: &System) -> bool {
    // Google's network and disk controllers have the same vendor, so the model matters.
    let mut devices = system.pci_devices_of(pci::GOOGLE).into_iter();
    devices.any(|device| matches!(device.device_id, 0x27 | 0x56 | 0x5e | 0x62 | 0x63 | 0x6f | 0x76))
}
