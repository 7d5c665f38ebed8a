//! `Graph`.

use std::sync::{Arc, OnceLock};

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyInt, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use registry_host::{self as host, DType};

use crate::error::{self, OrRaise};
use crate::handle::{self, Tensor};
use crate::process::Held;
use crate::state::State;
use crate::values::Number;
use crate::{arrays, calling, explain};

/// A function of tensors that is recorded once for each signature, compiled, and then replayed.
#[pyclass(frozen, weakref, module = "registry_host")]
pub struct Graph {
    graph: Held<host::Graph>,
    function: Arc<Function>,
}

struct Function {
    callable: Py<PyAny>,
    /// Whether it gave no output, and one output, in a tuple or a list. More always come so.
    gives_tuple: [OnceLock<bool>; 2],
}

impl Function {
    fn record(
        &self,
        py: Python<'_>,
        inputs: &[host::Tensor],
        state: &mut [host::Tensor],
    ) -> PyResult<Vec<host::Tensor>> {
        let (keywords, recorded) = (PyDict::new(py), Bound::new(py, State::of(state.to_vec()))?);
        if !state.is_empty() {
            keywords.set_item("state", &recorded)?;
        }
        let inputs = handle::tuple(py, inputs.to_vec())?;
        let value = calling::call(self.callable.bind(py), inputs, Some(&keywords))?;
        state.clone_from_slice(&recorded.get().read(py)?.1);
        let is_tuple = !value.is_none() && !value.is_instance_of::<Tensor>();
        let outputs = handle::returned("a graph's result", value)?;
        match self.gives_tuple.get(outputs.len()) {
            Some(earlier) if *earlier.get_or_init(|| is_tuple) != is_tuple => {
                let problem = "its function must return a tuple for every signature, or for none";
                Err(error::argument(py, "graph", problem))
            }
            _ => Ok(outputs),
        }
    }
}

/// A graph's inputs, with each number as a 0-d tensor on the device of the others.
fn arguments(inputs: &Bound<'_, PyTuple>, state: &[host::Tensor]) -> PyResult<Vec<host::Tensor>> {
    let py = inputs.py();
    let mut tensors =
        handle::hosts("graph", inputs.iter().filter(|it| it.is_instance_of::<Tensor>()))?;
    for (at, input) in inputs.iter().enumerate().filter(|(_, it)| !it.is_instance_of::<Tensor>()) {
        let number = Number::of(&input)?.ok_or_else(|| handle::not_a_tensor("graph", &input))?;
        let nowhere = || error::argument(py, "graph", "it needs a tensor, to know its device");
        let device = tensors.first().or(state.first()).ok_or_else(nowhere)?.device();
        let scalar = scalar(device, number, &input)?;
        tensors.insert(at, scalar);
    }
    Ok(tensors)
}

/// A number as a 0-d tensor. Uploading, unlike `full`, makes no plan for each new value.
fn scalar(
    device: &host::Device,
    number: Number,
    given: &Bound<'_, PyAny>,
) -> PyResult<host::Tensor> {
    let py = given.py();
    let plain = given.is_exact_instance_of::<PyFloat>() || given.is_instance_of::<PyInt>();
    if !plain && let Some(dtype) = given.getattr_opt("dtype")? {
        // A NumPy scalar keeps its dtype, except that the rarer integer types become wider ones.
        let wider = match dtype.getattr("name")?.extract()? {
            "int8" | "int16" | "uint16" => Some(DType::I32),
            "uint64" => Some(DType::I64),
            _ => None,
        };
        return arrays::upload("graph", device, given, wider);
    }
    let uploaded = match number {
        Number::Bool(value) => py.detach(|| device.scalar(value)),
        _ if given.is_instance_of::<PyInt>() => match given.extract::<i32>() {
            Ok(value) => py.detach(|| device.scalar(value)),
            // This refuses it, with its value.
            Err(_) => return arrays::upload("graph", device, given, None),
        },
        _ => match given.extract::<f64>()? {
            value if (value as f32).is_finite() => py.detach(|| device.scalar(value as f32)),
            // This takes NaN and the infinities, and refuses what would become one.
            value => return arrays::upload("graph", device, &PyFloat::new(py, value), None),
        },
    };
    uploaded.or_raise(py)
}

impl Graph {
    /// Calls `work` without the GIL, on the graph, its inputs and its state.
    fn with<T: Send>(
        &self,
        inputs: &Bound<'_, PyTuple>,
        state: Option<&State>,
        work: impl FnOnce(&host::Graph, &[&host::Tensor], &mut [host::Tensor]) -> host::Result<T> + Send,
    ) -> PyResult<T> {
        let py = inputs.py();
        let call = |state: &mut [host::Tensor]| {
            let (graph, inputs) = (&**self.graph, arguments(inputs, state)?);
            py.detach(move || work(graph, &inputs.iter().collect::<Vec<_>>(), state)).or_raise(py)
        };
        match state {
            Some(state) => state.update(py, call),
            None => call(&mut []),
        }
    }
}

#[pymethods]
impl Graph {
    #[new]
    #[pyo3(signature = (function, /))]
    fn new(function: Bound<'_, PyAny>) -> PyResult<Self> {
        if !function.is_callable() {
            return Err(PyTypeError::new_err(format!(
                "a Graph needs a function, not {function:?}"
            )));
        }
        let function =
            Arc::new(Function { callable: function.unbind(), gives_tuple: Default::default() });
        let shared = Arc::clone(&function);
        let graph = host::Graph::with_state(move |inputs, state| {
            Python::attach(|py| {
                shared.record(py, inputs, state).map_err(|raised| error::for_host(py, raised))
            })
        });
        Ok(Self { graph: Held::new(graph), function })
    }

    #[pyo3(signature = (*inputs, state = None))]
    fn __call__<'py>(
        &self,
        inputs: &Bound<'py, PyTuple>,
        state: Option<&State>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = inputs.py();
        let outputs = self.with(inputs, state, host::Graph::step)?;
        match self.function.gives_tuple.get(outputs.len()).is_none_or(|it| it.get() == Some(&true))
        {
            true => handle::tuple(py, outputs).map(Bound::into_any),
            false if outputs.is_empty() => Ok(py.None().into_bound(py)),
            false => handle::results(py, outputs),
        }
    }

    /// Compiles it for arguments like these without running it, and returns the number of
    /// dispatches that are left after fusion.
    #[pyo3(signature = (*inputs, state = None))]
    fn compile(&self, inputs: &Bound<'_, PyTuple>, state: Option<&State>) -> PyResult<usize> {
        self.with(inputs, state, |graph, inputs, state| graph.compile(inputs, state))
    }

    /// What it runs for arguments like these: its ops, how they are fused into steps, and the memory
    /// that it needs. The result prints as a table.
    #[pyo3(signature = (*inputs, state = None))]
    fn explain<'py>(
        &self,
        inputs: &Bound<'py, PyTuple>,
        state: Option<&State>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let found =
            self.with(inputs, state, |graph, inputs, state| graph.explain(inputs, state))?;
        explain::explanation(inputs.py(), &found)
    }

    /// Runs it several times, and gives each step's time on the device. State keeps its values. The
    /// result prints as a table, and saves as a Chrome trace.
    #[pyo3(signature = (*inputs, state = None))]
    fn profile<'py>(
        &self,
        inputs: &Bound<'py, PyTuple>,
        state: Option<&State>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let found =
            self.with(inputs, state, |graph, inputs, state| graph.profile(inputs, state))?;
        explain::profile(inputs.py(), &found)
    }

    /// How many signatures are compiled now.
    #[getter]
    fn compiled_signatures(&self, py: Python<'_>) -> usize {
        py.detach(|| self.graph.compiled_signatures())
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        format!("Graph({:?})", self.function.callable.bind(py))
    }

    /// An object often holds a graph of one of its own methods.
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.function.callable)
    }
}
