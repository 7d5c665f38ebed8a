//! A graph's explanation and profile, as the records of `_explain.py`.

use std::path::PathBuf;

use pyo3::prelude::*;
use registry_host::{Explanation, Profile, Region, Step, files};
use serde_json::{Value, json};

use crate::calling::{call, python_half};
use crate::error::OrRaise;

fn step(step: &Step) -> Value {
    let Step { device, kernel, native, ops, outputs, bytes, .. } = step;
    json!({
        "device": device, "kernel": kernel, "native": native, "ops": ops, "outputs": outputs,
        "bytes": bytes,
    })
}

fn region(Region { device, steps, reasons, .. }: &Region) -> Value {
    json!({"device": device, "start": steps.start, "stop": steps.end, "reasons": reasons})
}

fn fields(explanation: &Explanation) -> Value {
    json!({
        "text": explanation.to_string(),
        "module": explanation.module,
        "steps": explanation.steps.iter().map(step).collect::<Value>(),
        "regions": explanation.regions.iter().map(region).collect::<Value>(),
        "constant_bytes": explanation.constant_bytes,
        "state_bytes": explanation.state_bytes,
        "result_bytes": explanation.result_bytes,
        "scratch_bytes": explanation.scratch_bytes,
        "shared_scratch_bytes": explanation.shared_scratch_bytes,
    })
}

fn record<'py>(py: Python<'py>, class: &str, fields: &Value) -> PyResult<Bound<'py, PyAny>> {
    call(&python_half(py, "_explain", class)?.getattr("from_json")?, (fields.to_string(),), None)
}

pub fn explanation<'py>(py: Python<'py>, explanation: &Explanation) -> PyResult<Bound<'py, PyAny>> {
    record(py, "Explanation", &fields(explanation))
}

pub fn profile<'py>(py: Python<'py>, profile: &Profile) -> PyResult<Bound<'py, PyAny>> {
    let fields = json!({
        "text": profile.to_string(),
        "explanation": fields(&profile.explanation),
        "times": profile.times.iter().map(|time| time.as_secs_f64()).collect::<Value>(),
        "replay": profile.replay.as_secs_f64(),
        "chrome_trace": profile.chrome_trace(),
    });
    record(py, "Profile", &fields)
}

/// Writes a file whole or not at all.
#[pyfunction]
pub fn save_text(py: Python<'_>, path: PathBuf, text: &str) -> PyResult<()> {
    py.detach(|| files::save_bytes(path, text.as_bytes())).or_raise(py)
}
