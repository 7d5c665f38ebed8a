//! Opening a device, and running ops on it.

use std::ffi::c_char;
use std::ptr::{null, null_mut};

use registry_host::{Attrs, Selection, Tensor};
use serde_json::json;

use crate::attrs::rh_attrs;
use crate::error::{Failure, Result, c_string, guard, rh_status};
use crate::handles::{rh_device, rh_tensor};
use crate::options;
use crate::pointer::{array, array_mut, free, handle, one, out, text, texts};
use crate::registry::rh_registry;

/// Opens the best route that meets `selector`: "auto", "gpu", a kind ("cuda"), an id ("wgpu:0"), a
/// UUID, a PCI address, or a comma-separated list of these in order of preference.
///
/// `options` is NULL, or a list of "name=value" that ends in NULL:
///
///   isolate=true    keep the device in a worker process, where a crash becomes an error
///   deadline_ms=N   how long one call into an isolated device may take; 300000 by default
///   memory_limit=N  the most bytes of tensors to hold
///   threads=N       how many threads a backend that computes on the host may use
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rh_device_open(
    registry: *const rh_registry,
    selector: *const c_char,
    options: *const *const c_char,
    device: *mut *mut rh_device,
) -> rh_status {
    guard(|| {
        // SAFETY: see the crate's contract.
        let (place, registry, selector, options) = unsafe {
            (
                out("device", device, null_mut())?,
                one("registry", registry)?,
                text("selector", selector)?,
                texts("options", options)?,
            )
        };
        let (device, selection) =
            registry.0.open_explained(selector, &options::of_open(&options)?)?;
        *place = handle(rh_device { id: c_string(device.id()), device, selection });
        Ok(())
    })
}

/// Gives the id of the device's route, such as "cuda:0". It lasts until `device` is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rh_device_id(
    device: *const rh_device,
    id: *mut *const c_char,
) -> rh_status {
    guard(|| {
        // SAFETY: see the crate's contract.
        let (id, device) = unsafe { (out("id", id, null())?, one("device", device)?) };
        *id = device.id.as_ptr();
        Ok(())
    })
}

/// Says how the device was chosen, as a JSON object: its `entry` as in the report, the `reason` why
/// it came first, and the `id` and `reason` of each route that was `skipped`. Free it with
/// rh_string_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rh_device_selection(
    device: *const rh_device,
    json: *mut *mut c_char,
) -> rh_status {
    guard(|| {
        // SAFETY: see the crate's contract.
        let (json, device) = unsafe { (out("json", json, null_mut())?, one("device", device)?) };
        let Selection { entry, reason, skipped, .. } = &device.selection;
        let skipped: Vec<_> =
            skipped.iter().map(|route| json!({"id": route.id, "reason": route.reason})).collect();
        let selection = json!({"entry": entry, "reason": reason, "skipped": skipped});
        *json = crate::json::owned(Ok(selection.to_string()))?;
        Ok(())
    })
}

/// Waits until the work queued so far is done, and reports any error that it met.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rh_device_wait(device: *const rh_device) -> rh_status {
    // SAFETY: see the crate's contract.
    guard(|| Ok(unsafe { one("device", device)? }.device.wait()?))
}

/// Frees the handle. The device closes once its tensors have been freed too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rh_device_free(device: *mut rh_device) {
    // SAFETY: see the crate's contract.
    unsafe { free(device) }
}

/// Queues an op of the library, such as "matmul", or one of the backend's own. It changes no input.
/// An error in the queued work surfaces at the next download or wait.
///
/// `attrs` may be NULL. `outputs` gets a new tensor for each of the op's outputs, and NULL in the
/// rest of its `output_capacity` places. Too few places is an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rh_run(
    device: *const rh_device,
    op: *const c_char,
    inputs: *const *mut rh_tensor,
    input_count: usize,
    attrs: *const rh_attrs,
    outputs: *mut *mut rh_tensor,
    output_capacity: usize,
) -> rh_status {
    guard(|| {
        // SAFETY: see the crate's contract. The two arrays may be one, so the first is copied
        // before the second is borrowed.
        let (inputs, outputs) = unsafe {
            (tensors(inputs, input_count), array_mut("outputs", outputs, output_capacity)?)
        };
        outputs.fill(null_mut());
        // SAFETY: see the crate's contract.
        let (device, op, attrs) =
            unsafe { (one("device", device)?, text("op", op)?, attrs.as_ref()) };
        let none = Attrs::new();
        let results = device.device.run(op, &inputs?, attrs.map_or(&none, |attrs| &attrs.0))?;
        if results.len() > outputs.len() {
            return Err(Failure::argument(format!(
                "{op} has {} output(s), but `output_capacity` is {output_capacity}",
                results.len()
            )));
        }
        for (place, tensor) in outputs.iter_mut().zip(results) {
            *place = handle(rh_tensor(tensor));
        }
        Ok(())
    })
}

/// # Safety
///
/// `inputs` is null or holds `count` handles, each of them null or live during `'a`.
pub(crate) unsafe fn tensors<'a>(
    inputs: *const *mut rh_tensor,
    count: usize,
) -> Result<Vec<&'a Tensor>> {
    // SAFETY: as the caller promises.
    let handles = unsafe { array("inputs", inputs, count)? };
    let tensor = |(at, handle): (usize, &*mut rh_tensor)| {
        // SAFETY: as the caller promises.
        let tensor = unsafe { handle.as_ref() }.map(|tensor| &tensor.0);
        tensor.ok_or_else(|| Failure::argument(format!("`inputs[{at}]` is NULL")))
    };
    handles.iter().enumerate().map(tensor).collect()
}
