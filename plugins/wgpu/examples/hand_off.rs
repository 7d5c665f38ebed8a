//! Lets the registry choose a card, then opens that very card with the application's own wgpu.
//!
//! `cargo run --example hand_off -- [SELECTOR]`

use std::error::Error;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use registry_host::{Identity, Registry};

fn main() -> Result<(), Box<dyn Error>> {
    registry_host::worker_entry();
    let selector = std::env::args().nth(1).unwrap_or_else(|| "gpu".to_owned());
    // The probes ran in child processes, so no driver has started in this one.
    let registry = Registry::builder().user_environment(true).build();
    let choice = registry.select(selector).map_err(|error| error.to_string())?;
    println!("chose {}: {}", choice.entry.id, choice.reason);

    let identity = choice.entry.identity();
    let mut settings = wgpu::InstanceDescriptor::new_without_display_handle();
    settings.backends = wgpu::Backends::PRIMARY;
    let instance = wgpu::Instance::new(settings);
    let mut adapters = block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
    adapters.retain(|adapter| is_the_card(&adapter.get_info(), &identity));
    let adapter = match adapters.as_slice() {
        [] => return Err("wgpu has no adapter for that device".into()),
        [_, _, ..] if identity.pci.is_none() => return Err("several adapters look alike".into()),
        [adapter, ..] => adapter,
    };
    let (_device, _queue) = block_on(adapter.request_device(&wgpu::DeviceDescriptor::default()))?;
    println!("opened {} with the application's own wgpu", adapter.get_info().name);
    Ok(())
}

/// The address tells two cards of one model apart. Without one, the model is all there is.
fn is_the_card(adapter: &wgpu::AdapterInfo, card: &Identity) -> bool {
    match &card.pci {
        Some(pci) if !adapter.device_pci_bus_id.is_empty() => {
            adapter.device_pci_bus_id.eq_ignore_ascii_case(pci)
        }
        _ => card.vendor_id == Some(adapter.vendor) && card.name.as_ref() == Some(&adapter.name),
    }
}

/// Outside a browser, wgpu's futures are ready at once.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(value) => return value,
            Poll::Pending => std::thread::yield_now(),
        }
    }
}
