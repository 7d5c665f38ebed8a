//! ONNX models.

use std::ffi::{CString, c_char, c_void};
use std::ptr::{null, null_mut};

use registry_host::{Model, ValueInfo};

use crate::device::tensors;
use crate::error::{Failure, c_string, guard, rh_status};
use crate::handles::{rh_device, rh_tensor};
use crate::json;
use crate::pointer::{array, array_mut, free, handle, one, out, text};

/// An ONNX model, with its weights on a device. Any thread may run it.
pub struct rh_model {
    model: Model,
    inputs: Names,
    outputs: Names,
}

/// A list of C strings, and their owners.
struct Names {
    pointers: Vec<*const c_char>,
    _texts: Vec<CString>,
}

impl Names {
    fn of(values: &[ValueInfo]) -> Self {
        let texts: Vec<CString> = values.iter().map(|value| c_string(&value.name)).collect();
        Self { pointers: texts.iter().map(|text| text.as_ptr()).collect(), _texts: texts }
    }
}

fn model_handle(model: Model) -> *mut rh_model {
    handle(rh_model {
        inputs: Names::of(model.inputs()),
        outputs: Names::of(model.outputs()),
        model,
    })
}

/// Loads a model's file, and any external data from its folder. A damaged or unreadable file is
/// RH_ERROR_ARGUMENT. If the device can't run some nodes, RH_ERROR_UNSUPPORTED lists them all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rh_model_open(
    device: *const rh_device,
    path: *const c_char,
    model: *mut *mut rh_model,
) -> rh_status {
    guard(|| {
        // SAFETY: see the crate's contract.
        let (place, device, path) = unsafe {
            (out("model", model, null_mut())?, one("device", device)?, text("path", path)?)
        };
        *place = model_handle(Model::open(path, &device.device)?);
        Ok(())
    })
}

/// As rh_model_open, for the bytes of a file that has no external data. They are not kept.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rh_model_from_bytes(
    device: *const rh_device,
    data: *const c_void,
    size: usize,
    model: *mut *mut rh_model,
) -> rh_status {
    guard(|| {
        // SAFETY: see the crate's contract.
        let (place, device, data) = unsafe {
            (
                out("model", model, null_mut())?,
                one("device", device)?,
                array("data", data.cast::<u8>(), size)?,
            )
        };
        *place = model_handle(Model::from_bytes(data, &device.device)?);
        Ok(())
    })
}

/// # Safety
///
/// The crate's contract holds for the three pointers.
unsafe fn list(
    model: *const rh_model,
    names: *mut *const *const c_char,
    count: *mut usize,
    which: fn(&rh_model) -> &Names,
) -> rh_status {
    guard(|| {
        // SAFETY: as the caller promises.
        let (names, count, model) = unsafe {
            (out("names", names, null())?, out("count", count, 0)?, one("model", model)?)
        };
        (*names, *count) = (which(model).pointers.as_ptr(), which(model).pointers.len());
        Ok(())
    })
}

/// Gives the names of the inputs, in the model's order. They last until `model` is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rh_model_inputs(
    model: *const rh_model,
    names: *mut *const *const c_char,
    count: *mut usize,
) -> rh_status {
    // SAFETY: see the crate's contract.
    unsafe { list(model, names, count, |model| &model.inputs) }
}

/// Gives the names of the outputs, in the model's order. They last until `model` is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rh_model_outputs(
    model: *const rh_model,
    names: *mut *const *const c_char,
    count: *mut usize,
) -> rh_status {
    // SAFETY: see the crate's contract.
    unsafe { list(model, names, count, |model| &model.outputs) }
}

/// Gives JSON with the dtypes and shapes of the inputs and outputs, and the model's operators.
/// Free it with rh_string_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rh_model_describe(
    model: *const rh_model,
    json: *mut *mut c_char,
) -> rh_status {
    guard(|| {
        // SAFETY: see the crate's contract.
        let (place, model) = unsafe { (out("json", json, null_mut())?, one("model", model)?) };
        *place = json::owned(serde_json::to_string(model.model.info()))?;
        Ok(())
    })
}

/// Runs the model on a tensor for each of its inputs, in the order of rh_model_inputs.
///
/// `outputs` gets a new tensor for each of rh_model_outputs, and NULL in the rest of its
/// `output_capacity` places. Too few places is an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rh_model_run(
    model: *const rh_model,
    inputs: *const *mut rh_tensor,
    input_count: usize,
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
        let model = unsafe { &one("model", model)?.model };
        let (takes, gives) = (model.inputs().len(), model.outputs().len());
        if input_count > takes || output_capacity < gives {
            return Err(Failure::argument(format!(
                "the model has {takes} input(s) and {gives} output(s), not {input_count} and {output_capacity}"
            )));
        }
        let named: Vec<_> =
            model.inputs().iter().map(|input| input.name.as_str()).zip(inputs?).collect();
        for (place, (_, tensor)) in outputs.iter_mut().zip(model.run(&named)?) {
            *place = handle(rh_tensor(tensor));
        }
        Ok(())
    })
}

/// Frees a model. The tensors that it gave stay valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rh_model_free(model: *mut rh_model) {
    // SAFETY: see the crate's contract.
    unsafe { free(model) }
}
