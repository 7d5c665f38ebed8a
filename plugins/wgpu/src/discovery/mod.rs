//! Lists adapters, finds one again, and says why a machine or a card has none.

mod adapter;
mod bus;
mod diagnosis;
mod limits;
mod manifests;
mod mask;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod mesa_exit;
#[cfg_attr(target_vendor = "apple", path = "no_vulkan.rs")]
mod vulkan;

use registry_core::sync::Mutex;
use registry_core::{BackendEntry, Cause, Driver, Identity, Reason};
use registry_support::system::{Access, System, pci, windows};

pub use self::adapter::Adapter;
use self::diagnosis::Evidence;
pub use self::limits::lowered;

const IS_LINUX: bool = cfg!(target_os = "linux");

/// The process's one instance. Its lock is held while devices are listed or made too, since some
/// Vulkan drivers crash when two threads start them at once.
static STARTING: Mutex<Option<wgpu::Instance>> = Mutex::new(None);

/// Waits for a request to a driver, while no other thread makes one.
fn in_turn<F: Future>(request: impl FnOnce() -> F) -> Result<F::Output, Reason> {
    let _turn = STARTING.lock();
    let answer = pollster::block_on(request());
    guard_exit();
    Ok(answer)
}

/// Lets a forked child exit, though a driver may just have started threads.
fn guard_exit() {
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    mesa_exit::guard();
}

/// All of the platform's drivers, which on Linux can also be probed one at a time.
pub fn driver() -> Driver {
    if !IS_LINUX {
        return Driver::new("wgpu");
    }
    let mut all = Driver::new("Vulkan");
    for manifest in manifests::in_use().found {
        let path = manifest.path.display().to_string();
        let mut single =
            Driver::new(manifest.path.file_stem().unwrap_or_default().to_string_lossy());
        single.env = manifests::OVERRIDES.map(|name| (name.to_owned(), path.clone())).into();
        single.path = Some(manifest.path);
        all.fallbacks.push(single);
    }
    all
}

pub fn discover(driver: &Driver, system: &System) -> Result<Vec<BackendEntry>, Reason> {
    let adapters = adapters();
    let mut entries: Vec<_> =
        (0..).zip(&adapters).map(|(index, adapter)| adapter.entry(index)).collect();
    mask::apply(&mut entries, system);
    // One driver among several isn't expected to have a device, nor to serve every card.
    if driver.path.is_some() {
        return Ok(entries);
    }
    entries.extend(unreached_cards(&adapters, system));
    if entries.is_empty() { Err(no_adapter(system)) } else { Ok(entries) }
}

/// The adapter that has this identity.
pub fn find(identity: &Identity, system: &System) -> Result<Adapter, Reason> {
    let adapters = adapters();
    if adapters.is_empty() {
        return Err(no_adapter(system));
    }
    // Two drivers may serve one card, so the address, the name and then the index break a tie.
    let has_name =
        |adapter: &Adapter| identity.name.as_ref().is_none_or(|name| *name == adapter.info.name);
    let matches = |adapter: &Adapter| match (&identity.uid, &identity.pci) {
        (Some(uid), _) => adapter.facts.uuid.as_ref() == Some(uid),
        (None, Some(pci)) => adapter.pci() == Some(pci),
        (None, None) => has_name(adapter),
    };
    let is_only_an_index =
        identity.uid.is_none() && identity.pci.is_none() && identity.name.is_none();
    let found = (0..)
        .zip(adapters)
        .filter(|(index, adapter)| {
            matches(adapter) && (!is_only_an_index || *index == identity.index.unwrap_or(0))
        })
        .min_by_key(|(index, adapter)| {
            let elsewhere = adapter.pci() != identity.pci.as_deref();
            (elsewhere, !has_name(adapter), identity.index != Some(*index))
        });
    let (_, adapter) = found.ok_or_else(|| {
        let known_as = identity.uid.as_ref().or(identity.pci.as_ref()).or(identity.name.as_ref());
        let known_as = known_as.cloned().unwrap_or_else(|| identity.index.unwrap_or(0).to_string());
        Reason::new(Cause::NoDevice {}, format!("wgpu has no adapter {known_as}"))
            .remedy("List the devices again: it may have been unplugged or reset.")
            .retryable()
    })?;
    adapter.refusal().map_or(Ok(adapter), Err)
}

fn new_instance() -> wgpu::Instance {
    let mut descriptor = wgpu::InstanceDescriptor {
        // GL is left out: it aborts in `Drop` on some machines.
        backends: wgpu::Backends::PRIMARY,
        // The default turns on Vulkan's validation layers in debug builds, and drops a driver that
        // isn't conformant without a word. `Adapter::refusal` turns that one down, and says why.
        flags: wgpu::InstanceFlags::ALLOW_UNDERLYING_NONCOMPLIANT_ADAPTER,
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    };
    if cfg!(windows) {
        // wgpu asks for these by their bare names. Where the system lacks one, Windows would go on
        // to the working directory.
        let trusted = || windows::own_folder().into_iter().chain(windows::system_folder());
        if windows::find_library("vulkan-1.dll", trusted()).is_none() {
            descriptor.backends.remove(wgpu::Backends::VULKAN);
        }
        let path = std::env::var_os("PATH").unwrap_or_default();
        let folders = trusted().chain(std::env::split_paths(&path));
        descriptor.backend_options.dx12.shader_compiler =
            match windows::find_library("dxcompiler.dll", folders) {
                Some(file) => {
                    wgpu::Dx12Compiler::DynamicDxc { dxc_path: file.display().to_string() }
                }
                None => wgpu::Dx12Compiler::Fxc,
            };
    }
    wgpu::Instance::new(descriptor)
}

/// Every adapter: usable hardware, then software, then those that are refused.
fn adapters() -> Vec<Adapter> {
    let mut instance = STARTING.lock();
    let is_new = instance.is_none();
    let found =
        instance.get_or_insert_with(new_instance).enumerate_adapters(wgpu::Backends::PRIMARY);
    let mut adapters: Vec<_> = pollster::block_on(found).into_iter().map(Adapter::new).collect();
    if adapters.is_empty() {
        // A later call may find a driver that has recovered.
        *instance = None;
    } else if is_new {
        guard_exit();
    }

    // Windows shows a card through both APIs, and Vulkan says more about it.
    let model = |adapter: &Adapter| (adapter.info.vendor, adapter.info.device);
    let is_vulkan = |adapter: &Adapter| adapter.info.backend == wgpu::Backend::Vulkan;
    let serves = |adapter: &&Adapter| is_vulkan(adapter) && adapter.refusal().is_none();
    let on_vulkan: Vec<_> = adapters.iter().filter(serves).map(model).collect();
    adapters.retain(|adapter| is_vulkan(adapter) || !on_vulkan.contains(&model(adapter)));
    forget_shared_addresses(adapters.iter_mut().map(|adapter| &mut adapter.info).collect());
    adapters.sort_by_key(|adapter| (adapter.refusal().is_some(), adapter.is_software()));
    adapters
}

/// For Direct3D, wgpu looks a PCI address up by model, and so gives like cards the first one's.
/// With no address they are told apart by their index.
fn forget_shared_addresses(mut adapters: Vec<&mut wgpu::AdapterInfo>) {
    adapters.retain(|info| info.backend == wgpu::Backend::Dx12);
    let addresses: Vec<_> = adapters.iter().map(|info| info.device_pci_bus_id.clone()).collect();
    for info in adapters {
        if addresses.iter().filter(|address| **address == info.device_pci_bus_id).count() > 1 {
            info.device_pci_bus_id.clear();
        }
    }
}

fn evidence(system: &System) -> Evidence {
    Evidence {
        loader_error: vulkan::loader_error(),
        in_use: manifests::in_use(),
        installed: manifests::installed(),
        is_container: system.is_container(),
        is_wsl: system.is_wsl(),
        provided: manifests::provided(system),
        nvidia_capabilities: std::env::var("NVIDIA_DRIVER_CAPABILITIES").ok(),
    }
}

fn no_adapter(system: &System) -> Reason {
    if IS_LINUX {
        return diagnosis::no_adapter(&evidence(system));
    }
    Reason::new(Cause::NoDevice {}, "Vulkan, Metal and Direct3D 12 offer no adapter")
        .remedy("Install or update the GPU's driver.")
}

/// An entry for each vendor that has cards on the bus and no adapter.
fn unreached_cards(adapters: &[Adapter], system: &System) -> Vec<BackendEntry> {
    // A container sees the whole bus. If it has a GPU, those that it wasn't given are no fault.
    let has_its_share = system.is_container() && !adapters.iter().all(Adapter::is_software);
    let unreached = |vendor: u32| {
        let mut cards = bus::cards(system, vendor);
        cards.retain(|card| !(has_its_share && card.access == Access::Missing));
        let first = cards.first()?;
        let mut entry = BackendEntry::unavailable(diagnosis::unreached(&evidence(system), &cards)?);
        entry.api = Some("wgpu".into());
        entry.transport = Some("vulkan".into());
        entry.vendor_id = Some(vendor);
        if cards.len() == 1 {
            entry.pci = Some(first.bus.address.clone());
            entry.device_id = Some(first.bus.device_id);
        }
        Some(entry)
    };
    let has_no_adapter =
        |vendor: &u32| adapters.iter().all(|adapter| adapter.info.vendor != *vendor);
    pci::GPU_VENDORS.into_iter().filter(has_no_adapter).filter_map(unreached).collect()
}

#[cfg(test)]
mod tests {
    use wgpu::Backend::{Dx12, Vulkan};

    #[test]
    fn like_cards_through_direct3d_do_not_share_an_address() {
        let listed = [(Dx12, "1"), (Dx12, "1"), (Dx12, "2"), (Vulkan, "3"), (Vulkan, "3")];
        let mut adapters = listed.map(|(backend, address)| wgpu::AdapterInfo {
            device_pci_bus_id: address.into(),
            ..wgpu::AdapterInfo::new(wgpu::DeviceType::DiscreteGpu, backend)
        });
        super::forget_shared_addresses(adapters.iter_mut().collect());
        assert_eq!(adapters.map(|info| info.device_pci_bus_id), ["", "", "2", "3", "3"]);
    }
}
