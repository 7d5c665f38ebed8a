//! Keeps Mesa's exit handlers from running in a forked child.
//!
//! One of them joins the driver's threads. A child has none, so the join crashes, or waits for ever
//! on a thread of the child's that has taken the same id. The C library can't withdraw a handler,
//! and ending the child early would skip the application's too. So as the child exits, its copy of
//! Mesa's code is replaced by `ret` instructions, and each of Mesa's handlers returns at once.

use std::ops::Range;
use std::sync::OnceLock;

use registry_core::fork::Process;

/// x86-64's `ret`. It is one byte long, so a call may land anywhere.
const RETURN: u8 = 0xC3;

/// The process that started the drivers, in which their handlers must run.
static OWNER: OnceLock<Process> = OnceLock::new();

/// Call it after a driver has started or made a device, since the newest handler runs first.
pub fn guard() {
    OWNER.get_or_init(Process::current);
    // SAFETY: the handler's library is never unloaded.
    unsafe { libc::atexit(at_exit) };
}

extern "C" fn at_exit() {
    if OWNER.get().is_none_or(|owner| owner.is_current()) {
        return;
    }
    let Ok(maps) = std::fs::read("/proc/self/maps") else { return };
    for code in String::from_utf8_lossy(&maps).lines().filter_map(mesa_code) {
        // If the system forbids it, the code stays whole, and there is nobody left to tell.
        let _ = replace_with_returns(code);
    }
}

/// The addresses in a line of `/proc/self/maps`, if they hold a Mesa driver's code and no more.
fn mesa_code(line: &str) -> Option<Range<usize>> {
    let hex = |digits| usize::from_str_radix(digits, 16).ok();
    let mut fields = line.split(' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let is_code = fields.next()? == "r-xp";
    // A file starts with its symbol tables, which the system's loader still reads.
    let has_symbols = hex(fields.next()?)? == 0;
    let is_mesa = line.rsplit_once('/')?.1.starts_with("libvulkan_");
    (is_mesa && is_code && !has_symbols).then_some(hex(start)?..hex(end)?)
}

fn replace_with_returns(code: Range<usize>) -> std::io::Result<()> {
    let length = code.len();
    let mut returns = memmap2::MmapMut::map_anon(length)?;
    returns.fill(RETURN);
    let returns = std::mem::ManuallyDrop::new(returns.make_exec()?);
    let (from, to) = (returns.as_ptr().cast_mut().cast(), code.start as *mut libc::c_void);
    let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
    // SAFETY: `returns` is neither used nor unmapped after it moves. No thread is in the code that
    // it replaces: the driver's stayed in the parent, and a child never calls an inherited driver.
    let moved = unsafe { libc::mremap(from, length, length, flags, to) };
    if moved == libc::MAP_FAILED { Err(std::io::Error::last_os_error()) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_code_of_a_mesa_driver_is_replaced() {
        let code = |access: &str, offset: &str, file: &str| {
            super::mesa_code(&format!("7f00a000-7f00c000 {access} {offset} fe:00 81      {file}"))
        };
        for file in ["/lib/libvulkan_lvp.so", "/my libs/libvulkan_radeon.so (deleted)"] {
            assert_eq!(code("r-xp", "00053000", file), Some(0x7f00_a000..0x7f00_c000));
            assert_eq!(code("r--p", "00053000", file), None);
            assert_eq!(code("r-xp", "00000000", file), None);
        }
        for file in ["/lib/libvulkan.so.1", "/libvulkan_x/app", "/lib/libGLX_nvidia.so.0", ""] {
            assert_eq!(code("r-xp", "00053000", file), None);
        }
    }
}
