//! Turns the extension traits into their tables.
//!
//! # Safety
//!
//! The host passes each function here the live handle of the device or factory that offered it.

use abi_stable::std_types::{ROption, RSlice, RStr, RString};

use super::v1::{self, Handle, Outcome, RawCallback, RawExtension, RawHostBuffer};
use super::wire::{self, borrow, encode, guard, into_handle, request};
use crate::DeviceError;
use crate::ext::{DeviceMetrics, FactoryMetrics, GraphSpec, Graphs, NativeHandles, Pinned, Pooled};

type Named = (&'static str, RawExtension);

pub fn graph<D: Graphs>() -> Named {
    unsafe extern "C" fn compile<D: Graphs>(
        this: Handle,
        graph: RStr<'_>,
        attachments: RSlice<'_, ROption<RSlice<'_, u8>>>,
    ) -> Outcome<Handle> {
        // SAFETY: see the module's rule.
        let device = unsafe { borrow::<D>(this) };
        guard(|| {
            let mut graph = request::<GraphSpec, DeviceError>(&graph)?;
            for (op, bytes) in graph.ops.iter_mut().zip(attachments.iter()) {
                op.attachment = bytes.into_option().map(|bytes| bytes.as_slice().into());
            }
            device.compile(&graph).map(into_handle)
        })
    }
    (v1::GRAPH, RawExtension::new(const { &v1::GraphTable { compile: compile::<D> } }))
}

pub fn device_metrics<D: DeviceMetrics>() -> Named {
    unsafe extern "C" fn sample<D: DeviceMetrics>(this: Handle) -> Outcome<RString> {
        // SAFETY: see the module's rule.
        let device = unsafe { borrow::<D>(this) };
        guard::<_, DeviceError>(|| encode(&device.sample()?))
    }
    (v1::METRICS, RawExtension::new(const { &v1::DeviceMetricsTable { sample: sample::<D> } }))
}

pub fn factory_metrics<F: FactoryMetrics>() -> Named {
    unsafe extern "C" fn sample<F: FactoryMetrics>(
        this: Handle,
        driver: RStr<'_>,
        identity: RStr<'_>,
    ) -> Outcome<RString> {
        // SAFETY: see the module's rule.
        let factory = unsafe { borrow::<F>(this) };
        guard::<_, DeviceError>(|| {
            let driver = request::<_, DeviceError>(&driver)?;
            encode(&factory.sample(&driver, &request::<_, DeviceError>(&identity)?)?)
        })
    }
    (v1::METRICS, RawExtension::new(const { &v1::FactoryMetricsTable { sample: sample::<F> } }))
}

pub fn pool<D: Pooled>() -> Named {
    unsafe extern "C" fn trim<D: Pooled>(this: Handle) -> Outcome<()> {
        // SAFETY: see the module's rule.
        let device = unsafe { borrow::<D>(this) };
        guard(|| device.trim())
    }
    (v1::POOL, RawExtension::new(const { &v1::PoolTable { trim: trim::<D> } }))
}

pub fn pinned<D: Pinned>() -> Named {
    unsafe extern "C" fn alloc_host<D: Pinned>(
        this: Handle,
        bytes: usize,
    ) -> Outcome<RawHostBuffer> {
        // SAFETY: see the module's rule.
        let device = unsafe { borrow::<D>(this) };
        guard::<_, DeviceError>(|| {
            // Through a `Vec`, which unlike a `Box` can move without disturbing pointers into it.
            let mut owner = vec![device.alloc_host(bytes)?];
            let memory = owner[0].as_mut();
            let (start, len) = (memory.as_mut_ptr(), memory.len());
            Ok(RawHostBuffer { start, len, free: RawCallback::new(move || drop(owner)) })
        })
    }
    unsafe extern "C" fn pin<D: Pinned>(
        this: Handle,
        start: *mut u8,
        len: usize,
    ) -> Outcome<RawCallback> {
        guard::<_, DeviceError>(|| {
            // SAFETY: see the module's rule; the host's caller vouches for the memory.
            let pinned = unsafe { borrow::<D>(this).pin(start, len) }?;
            Ok(RawCallback::new(move || drop(pinned)))
        })
    }
    let table = const { &v1::PinnedTable { alloc_host: alloc_host::<D>, pin: pin::<D> } };
    (v1::PINNED, RawExtension::new(table))
}

pub fn native_handle<D: NativeHandles>() -> Named {
    let table = const {
        &v1::NativeHandleTable {
            queue: queue::<D>,
            address: address::<D>,
            import: import::<D>,
            precede: precede::<D>,
        }
    };
    (v1::NATIVE_HANDLE, RawExtension::new(table))
}

unsafe extern "C" fn queue<D: NativeHandles>(this: Handle) -> Outcome<RString> {
    // SAFETY: see the module's rule.
    let device = unsafe { borrow::<D>(this) };
    guard::<_, DeviceError>(|| encode(&device.queue()))
}

unsafe extern "C" fn address<D: NativeHandles>(this: Handle, buffer: Handle) -> Outcome<u64> {
    // SAFETY: see the module's rule; the buffer is a live one of that device.
    let (device, buffer) = unsafe { (borrow::<D>(this), borrow(buffer)) };
    guard(|| device.address(buffer))
}

unsafe extern "C" fn import<D: NativeHandles>(
    this: Handle,
    address: u64,
    dtype: RStr<'_>,
    len: usize,
    release: RawCallback,
) -> Outcome<Handle> {
    guard(|| {
        let dtype = wire::dtype(&dtype)?;
        let release = Box::new(move || drop(release));
        // SAFETY: see the module's rule; the host's caller vouches for the memory.
        unsafe { borrow::<D>(this).import(address, dtype, len, release) }.map(into_handle)
    })
}

unsafe extern "C" fn precede<D: NativeHandles>(this: Handle, stream: u64) -> Outcome<()> {
    // SAFETY: see the module's rule; the host's caller vouches for the stream.
    guard(|| unsafe { borrow::<D>(this).precede(stream) })
}
