//! Calling ops. `_ops.py` puts an [`Op`] on `Tensor` for each row of the host's table.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyList, PyTuple, PyType};
use registry_host::{self as host, Attrs, Operand};
use serde_json::json;

use crate::error::OrRaise;
use crate::handle::{self, Tensor, not_a_tensor};
use crate::values::{self, Number};

/// An op of the library, as a method of `Tensor`.
#[pyclass(frozen, dict, module = "registry_host._native")]
pub struct Op(&'static host::Op);

#[pymethods]
impl Op {
    #[new]
    fn new(name: &str) -> PyResult<Self> {
        host::Op::find(name)
            .map(Self)
            .ok_or_else(|| PyTypeError::new_err(format!("no op `{name}`")))
    }

    fn __get__<'py>(
        this: &Bound<'py, Self>,
        instance: &Bound<'py, PyAny>,
        _owner: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        static METHOD: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        if instance.is_none() {
            return Ok(this.clone().into_any());
        }
        METHOD.import(this.py(), "types", "MethodType")?.call1((this, instance))
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (inputs, attrs) = bind(self.0, args, kwargs)?;
        run(args.py(), None, self.0.name(), &inputs, &attrs)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let getattr = py.import("builtins")?.getattr("getattr")?;
        (getattr, (py.get_type::<Tensor>(), self.0.name())).into_pyobject(py)
    }

    fn __repr__(&self) -> String {
        format!("<op {}>", self.0.name())
    }
}

/// A call's positional arguments, and how many places among them are for inputs.
///
/// NumPy's other spellings become the op's own: `x.reshape(2, 6)` is `x.reshape((2, 6))`, and
/// `x.concat([a, b], 1)` is `x.concat(a, b, axis=1)`.
fn positional<'py>(
    op: &host::Op,
    args: &Bound<'py, PyTuple>,
) -> PyResult<(Vec<Option<Bound<'py, PyAny>>>, usize)> {
    let mut slots: Vec<_> = args.iter().map(Some).collect();
    if op.inputs().iter().any(|name| name.ends_with("...")) {
        let is_list = |arg: Bound<'_, PyAny>| {
            arg.is_instance_of::<PyList>() || arg.is_instance_of::<PyTuple>()
        };
        let Some(at) = args.iter().position(is_list) else { return Ok((slots, args.len())) };
        let parts: Vec<Bound<'py, PyAny>> = args.get_item(at)?.extract()?;
        // A list of numbers is data that hasn't been uploaded, and is refused as such.
        if !parts.iter().all(|part| part.is_instance_of::<Tensor>()) {
            return Ok((slots, args.len()));
        }
        let count = at + parts.len();
        slots.splice(at..=at, parts.into_iter().map(Some));
        return Ok((slots, count));
    }
    if args.len() > 2 && matches!(op.name(), "reshape" | "transpose") {
        slots.truncate(1);
        slots.push(Some(args.get_slice(1, args.len()).into_any()));
    }
    Ok((slots, op.inputs().len()))
}

/// Sorts a call's arguments into inputs and attributes. Positions count through the inputs and then
/// the attributes, and `None` leaves either out.
pub fn bind<'py>(
    op: &'static host::Op,
    args: &Bound<'py, PyTuple>,
    kwargs: Option<&Bound<'py, PyDict>>,
) -> PyResult<(Vec<Bound<'py, PyAny>>, Attrs)> {
    let refuse = |problem: String| Err(PyTypeError::new_err(format!("{}: {problem}", op.name())));
    let (mut slots, count) = positional(op, args)?;
    let input_names = || op.inputs().iter().take(count).map(|name| name.trim_end_matches('?'));
    let most = count + op.attributes().len();
    if slots.len() > most {
        return refuse(format!("it takes at most {most} arguments, counting the tensor"));
    }
    slots.resize(most, None);
    for (name, value) in kwargs.into_iter().flatten() {
        let name: &str = name.extract()?;
        // `np.sum(x)` and its like call the method with NumPy's own keywords.
        if matches!(name, "out" | "dtype") && value.is_none() {
            continue;
        }
        let is_named = |known: &host::Attribute| {
            known.name() == name || (known.name(), name) == ("axes", "axis")
        };
        let attribute = || op.attributes().iter().position(is_named);
        let at =
            input_names().position(|known| known == name).or_else(|| Some(count + attribute()?));
        match at.map(|at| slots[at].replace(value)) {
            Some(None) => {}
            Some(Some(_)) => return refuse(format!("`{name}` was given twice")),
            None => {
                let known: Vec<_> = op.attributes().iter().map(|known| known.name()).collect();
                let known = if known.is_empty() { "none".into() } else { known.join(", ") };
                return refuse(format!("unknown attribute `{name}`; it has {known}"));
            }
        }
    }
    slots.iter_mut().for_each(|slot| drop(slot.take_if(|value| value.is_none())));
    let mut attrs = Attrs::new();
    for (attribute, value) in op.attributes().iter().zip(slots.drain(count..)) {
        if let Some(value) = value {
            let name = attribute.name();
            attrs = attrs.with(name, values::attribute(op.name(), name, &value)?);
        }
    }
    // A later input must not slip into the place of one that is missing.
    for (at, _) in slots.iter().enumerate().filter(|(_, slot)| slot.is_none()) {
        match op.inputs().get(at) {
            Some(name) if name.ends_with('?') => {}
            name => return refuse(format!("the input `{}` is missing", name.unwrap_or(&"..."))),
        }
    }
    Ok((slots.into_iter().flatten().collect(), attrs))
}

/// Runs an op on tensors and numbers, on `device` or else on that of the first tensor.
pub fn run<'py>(
    py: Python<'py>,
    device: Option<&host::Device>,
    op: &str,
    inputs: &[Bound<'py, PyAny>],
    attrs: &Attrs,
) -> PyResult<Bound<'py, PyAny>> {
    let (mut operands, mut device) = (Vec::with_capacity(inputs.len()), device);
    for input in inputs {
        operands.push(if let Ok(tensor) = input.cast::<Tensor>() {
            let tensor = tensor.get().host(py)?;
            device.get_or_insert(tensor.device());
            Operand::from(tensor)
        } else {
            // Nothing says what dtypes a backend's own op takes.
            let number = Number::of(input)?.filter(|_| host::Op::find(op).is_some());
            number.ok_or_else(|| not_a_tensor(op, input))?.into()
        });
    }
    let no_device = || PyTypeError::new_err(format!("{op}: at least one input must be a Tensor"));
    let device = device.ok_or_else(no_device)?;
    handle::results(py, py.detach(|| device.call(op, &operands, attrs)).or_raise(py)?)
}

/// The host's table of ops, as JSON.
#[pyfunction]
pub fn op_table() -> String {
    let attribute = |attribute: &host::Attribute| {
        let (name, default) = (attribute.name(), attribute.default());
        json!({"name": name, "default": default, "takes_tensor": attribute.takes_tensor()})
    };
    let row = |op: &host::Op| {
        let attributes: Vec<_> = op.attributes().iter().map(attribute).collect();
        json!({
            "name": op.name(),
            "aliases": op.aliases(),
            "summary": op.summary(),
            "inputs": op.inputs(),
            "attributes": attributes,
        })
    };
    host::ops().iter().map(row).collect::<serde_json::Value>().to_string()
}
