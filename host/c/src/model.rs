//! ONNX models.

use std::ffi::{c_char, c_void};
use std::ptr::{null, null_mut};

use registry_host::{Model, ModelOptions, Tensor, ValueInfo};

use crate::device::tensors;
use crate::error::{Failure, Result, c_string, guard, rh_status};
use crate::handles::{rh_device, rh_tensor};
use crate::json;
use crate::names::{Names, lend};
use crate::pointer::{array, array_mut, free, handle, one, out, text};

/// An ONNX model, with its weights on a device. Any thread may run it.
pub struct rh_model {
    model: Model,
    inputs: Names,
    outputs: Names,
}

fn model_handle(model: Model) -> *mut rh_model {
    let names = |values: &[ValueInfo]| Names::of(values.iter().map(|value| &value.name));
    handle(rh_model { inputs: names(model.inputs()), outputs: names(model.outputs()), model })
}

fn options(fallback: Option<&rh_device>) -> ModelOptions {
    fallback.into_iter().fold(ModelOptions::new(), |options, it| options.fallback(&it.device))
}

/// Loads a model's file, and any external data from its folder. A damaged or unreadable file is
/// RH_ERROR_ARGUMENT. If the device can't run some nodes, RH_ERROR_UNSUPPORTED lists them all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rh_model_open(
    device: *const rh_device,
    path: *const c_char,
    model: *mut *mut rh_model,
) -> rh_status {
    // SAFETY: see the crate's contract.
    unsafe { rh_model_open_with_fallback(device, null(), path, model) }
}

/// As rh_model_open, but what `device` can't run runs on `fallback`, unless that is NULL.
///
/// Inputs may then be on either device. Outputs are on `device`, unless it lacks their dtype.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rh_model_open_with_fallback(
    device: *const rh_device,
    fallback: *const rh_device,
    path: *const c_char,
    model: *mut *mut rh_model,
) -> rh_status {
    guard(|| {
        // SAFETY: see the crate's contract.
        let (place, device, path) = unsafe {
            (out("model", model, null_mut())?, one("device", device)?, text("path", path)?)
        };
        // SAFETY: see the crate's contract.
        let options = options(unsafe { fallback.as_ref() });
        *place = model_handle(Model::open_with(path, &device.device, &options)?);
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
    // SAFETY: see the crate's contract.
    unsafe { rh_model_from_bytes_with_fallback(device, null(), data, size, model) }
}

/// As rh_model_from_bytes, with the `fallback` of rh_model_open_with_fallback.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rh_model_from_bytes_with_fallback(
    device: *const rh_device,
    fallback: *const rh_device,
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
        // SAFETY: see the crate's contract.
        let options = options(unsafe { fallback.as_ref() });
        *place = model_handle(Model::from_bytes_with(data, &device.device, &options)?);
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
    unsafe { lend(("model", model), names, count, |model| &model.inputs) }
}

/// Gives the names of the outputs, in the model's order. They last until `model` is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rh_model_outputs(
    model: *const rh_model,
    names: *mut *const *const c_char,
    count: *mut usize,
) -> rh_status {
    // SAFETY: see the crate's contract.
    unsafe { lend(("model", model), names, count, |model| &model.outputs) }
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
        let (named, gives) = (named(model, inputs?)?, model.outputs().len());
        if output_capacity < gives {
            return Err(Failure::argument(format!(
                "the model has {gives} output(s), but `output_capacity` is {output_capacity}"
            )));
        }
        for (place, (_, tensor)) in outputs.iter_mut().zip(model.run(&named)?) {
            *place = handle(rh_tensor(tensor));
        }
        Ok(())
    })
}

/// Runs the model once on inputs as rh_model_run takes them, and gives a text that says what runs,
/// on which device and why. Free it with rh_string_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rh_model_explain(
    model: *const rh_model,
    inputs: *const *mut rh_tensor,
    input_count: usize,
    explanation: *mut *mut c_char,
) -> rh_status {
    guard(|| {
        // SAFETY: see the crate's contract.
        let (place, model, inputs) = unsafe {
            (
                out("explanation", explanation, null_mut())?,
                &one("model", model)?.model,
                tensors(inputs, input_count)?,
            )
        };
        *place = c_string(&model.explain(&named(model, inputs)?)?.to_string()).into_raw();
        Ok(())
    })
}

fn named<'a>(model: &'a Model, inputs: Vec<&'a Tensor>) -> Result<Vec<(&'a str, &'a Tensor)>> {
    let (takes, given) = (model.inputs().len(), inputs.len());
    if given > takes {
        return Err(Failure::argument(format!("the model has {takes} input(s), not {given}")));
    }
    Ok(model.inputs().iter().map(|input| input.name.as_str()).zip(inputs).collect())
}

/// Frees a model. The tensors that it gave stay valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rh_model_free(model: *mut rh_model) {
    // SAFETY: see the crate's contract.
    unsafe { free(model) }
}
