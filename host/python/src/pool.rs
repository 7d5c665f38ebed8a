//! The host's `DevicePool`, for `_pool.py`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use pyo3::exceptions::{PyKeyboardInterrupt, PySystemExit};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use registry_host::{self as host, DevicePool, Joined, Loss, Reduction, Split};

use crate::device::Device;
use crate::error::{self, OrRaise};
use crate::fork;
use crate::handle::{self, Tensor};
use crate::model::{self, Model};
use crate::process::{Held, before_exit, is_exiting};
use crate::registry::{self, Options, Registry};
use crate::waiting::in_background;

type Losses = Vec<(usize, Py<PyAny>)>;
/// The outputs of a job, the member that ran each shard, and the losses.
type Outcome = (Vec<Tensor>, Vec<usize>, Losses);

#[pyclass(frozen, module = "registry_host._native")]
pub struct Pool(Held<DevicePool>);

/// A Python function that the pool's threads call, until its caller is interrupted.
struct Work {
    function: Py<PyAny>,
    abandoned: AtomicBool,
}

impl Work {
    fn call<T>(&self, call: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>) -> host::Result<T> {
        before_exit(|| {
            if self.abandoned.load(SeqCst) {
                return Err(host::Error::Application(Arc::new(PyKeyboardInterrupt::new_err(()))));
            }
            if is_exiting() {
                // It ends a daemon thread without a traceback.
                return Err(host::Error::Application(Arc::new(PySystemExit::new_err(()))));
            }
            fork::attach(|py| call(self.function.bind(py)).map_err(|e| error::for_host(py, e)))
        })
    }
}

impl Pool {
    fn of(py: Python<'_>, pool: host::Result<DevicePool>) -> PyResult<Self> {
        Ok(Self(Held::new(pool.or_raise(py)?)))
    }

    fn host(&self, py: Python<'_>) -> PyResult<&DevicePool> {
        self.0.get(py, "the pool")
    }

    fn job<T: Send + 'static>(
        &self,
        function: Bound<'_, PyAny>,
        job: impl FnOnce(&DevicePool, &Work) -> host::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let py = function.py();
        let work = Arc::new(Work { function: function.unbind(), abandoned: false.into() });
        let (pool, shared) = (self.host(py)?.clone(), Arc::clone(&work));
        let outcome = in_background(py, move || job(&pool, &shared));
        work.abandoned.store(true, SeqCst);
        outcome?.or_raise(py)
    }
}

fn losses(py: Python<'_>, losses: &[Loss]) -> Losses {
    let exception = |loss: &Loss| error::exception(py, &loss.error).into_value(py).into_any();
    losses.iter().map(|loss| (loss.member, exception(loss))).collect()
}

fn split(axis: usize, shard_len: Option<usize>) -> Split {
    shard_len.into_iter().fold(Split::along(axis), Split::shard_len)
}

fn outcome(py: Python<'_>, joined: Joined) -> Outcome {
    let lost = losses(py, &joined.losses);
    (joined.outputs.into_iter().map(Tensor::from).collect(), joined.members, lost)
}

fn copies(tensors: Vec<Option<host::Tensor>>) -> Vec<Option<Tensor>> {
    tensors.into_iter().map(|tensor| tensor.map(Tensor::from)).collect()
}

#[pymethods]
impl Pool {
    #[new]
    fn new(py: Python<'_>, devices: Vec<PyRef<'_, Device>>) -> PyResult<Self> {
        let devices = devices.iter().map(|device| device.host(py).cloned());
        Self::of(py, DevicePool::from_devices(devices.collect::<PyResult<_>>()?))
    }

    /// Without selectors, it opens every accelerator.
    #[staticmethod]
    fn open(
        py: Python<'_>,
        registry: &Registry,
        selectors: Option<Vec<String>>,
        options: Options,
    ) -> PyResult<Self> {
        let (registry, options) = (registry.host(), options.host()?);
        let open = move || match selectors {
            Some(selectors) => DevicePool::open(&registry, selectors, &options),
            None => DevicePool::accelerators(&registry, &options),
        };
        Self::of(py, in_background(py, open)?)
    }

    fn devices(&self, py: Python<'_>) -> PyResult<Vec<Device>> {
        Ok(self.host(py)?.iter().cloned().map(Device::from).collect())
    }

    fn skipped(&self) -> String {
        registry::skipped(self.0.skipped()).to_string()
    }

    fn losses(&self, py: Python<'_>) -> PyResult<Losses> {
        Ok(losses(py, &self.host(py)?.losses()))
    }

    fn map(
        &self,
        function: Bound<'_, PyAny>,
        inputs: Vec<Bound<'_, PyAny>>,
        axis: usize,
        shard_len: Option<usize>,
    ) -> PyResult<Outcome> {
        let (py, inputs) = (function.py(), handle::hosts("DevicePool.map", inputs)?);
        let split = split(axis, shard_len);
        let joined = self.job(function, move |pool, work| {
            pool.map(&inputs.iter().collect::<Vec<_>>(), split, |member, shard| {
                work.call(|function| {
                    let shard = handle::tuple(function.py(), shard.to_vec())?;
                    handle::returned("a shard's result", function.call1((member, shard))?)
                })
            })
        })?;
        Ok(outcome(py, joined))
    }

    fn run_model(
        &self,
        model: &Model,
        inputs: &Bound<'_, PyDict>,
        axis: usize,
        shard_len: Option<usize>,
    ) -> PyResult<Outcome> {
        let py = inputs.py();
        let (pool, model, inputs) =
            (self.host(py)?.clone(), model.host(py)?.clone(), model::named(inputs)?);
        let job = move || {
            let inputs: Vec<_> = inputs.iter().map(|(name, tensor)| (&**name, tensor)).collect();
            pool.run_model(&model, &inputs, split(axis, shard_len))
        };
        Ok(outcome(py, in_background(py, job)?.or_raise(py)?))
    }

    fn each(&self, function: Bound<'_, PyAny>) -> PyResult<Vec<Option<Py<PyAny>>>> {
        self.job(function, |pool, work| {
            pool.each(|member, device| {
                work.call(|function| {
                    Ok(function.call1((member, Device::from(device.clone())))?.unbind())
                })
            })
        })
    }

    fn broadcast(&self, py: Python<'_>, tensor: &Tensor) -> PyResult<Vec<Option<Tensor>>> {
        let (pool, tensor) = (self.host(py)?.clone(), tensor.host(py)?.clone());
        in_background(py, move || pool.broadcast(&tensor))?.or_raise(py).map(copies)
    }

    fn all_reduce(
        &self,
        py: Python<'_>,
        parts: Vec<Bound<'_, PyAny>>,
        reduction: &str,
    ) -> PyResult<Vec<Option<Tensor>>> {
        const CALL: &str = "DevicePool.all_reduce";
        let reduction = match reduction {
            "sum" => Reduction::Sum,
            "mean" => Reduction::Mean,
            other => {
                return Err(error::argument(py, CALL, &format!("`{other}` is not sum or mean")));
            }
        };
        let (pool, parts) = (self.host(py)?.clone(), handle::hosts(CALL, parts)?);
        let reduce = move || pool.all_reduce(&parts.iter().collect::<Vec<_>>(), reduction);
        in_background(py, reduce)?.or_raise(py).map(copies)
    }
}
