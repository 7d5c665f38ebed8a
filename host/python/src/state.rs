//! `State`.

use std::sync::{Arc, RwLock, RwLockReadGuard, TryLockResult};

use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use registry_core::fork::PerProcess;
use registry_core::sync::Mutex;
use registry_host as host;

use crate::error::{self, OrRaise};
use crate::handle::{self, Tensor};
use crate::process::Held;

/// Tensors that a graph updates in place, such as a KV cache. It is a list of fixed length.
///
/// A tensor that was taken out of it keeps its values: the next update then makes a copy first. A
/// graph whose function captures it reads and updates it afresh in each replay.
#[pyclass(frozen, sequence, module = "registry_host")]
pub struct State {
    /// Locked only briefly and with the GIL, so a fork never finds it locked or half changed.
    tensors: Held<Mutex<Tensors>>,
    /// Held for the whole of a use. A forked child lacks the threads that held its parent's.
    in_use: PerProcess<RwLock<()>>,
}

type Tensors = Arc<Vec<host::Tensor>>;

impl State {
    pub fn of(tensors: Vec<host::Tensor>) -> Self {
        Self { tensors: Held::new(Mutex::new(Arc::new(tensors))), in_use: PerProcess::new() }
    }

    pub fn read(&self, py: Python<'_>) -> PyResult<(RwLockReadGuard<'_, ()>, Tensors)> {
        self.checked(py, self.in_use.get().try_read())
    }

    /// `change` may release the GIL, so it works on a second list of the same variables.
    pub fn update<T>(
        &self,
        py: Python<'_>,
        change: impl FnOnce(&mut [host::Tensor]) -> PyResult<T>,
    ) -> PyResult<T> {
        let (_in_use, old) = self.checked(py, self.in_use.get().try_write())?;
        let mut new: Vec<_> = old.iter().map(host::Tensor::alias).collect();
        let result = change(&mut new);
        *self.tensors.lock() = Arc::new(new);
        result
    }

    fn checked<G>(&self, py: Python<'_>, locked: TryLockResult<G>) -> PyResult<(G, Tensors)> {
        let in_use = unless_busy(py, locked)?;
        let tensors = Arc::clone(&self.tensors.lock());
        for tensor in tensors.iter() {
            handle::check_process(py, tensor.device(), self.tensors.is_inherited())?;
        }
        Ok((in_use, tensors))
    }

    /// One variable and its position. The others are not looked at, so a loop over all is linear.
    fn one(&self, py: Python<'_>, index: isize) -> PyResult<(usize, Held<host::Tensor>)> {
        let tensors = Arc::clone(&self.tensors.lock());
        let at = position(index, tensors.len())?;
        handle::check_process(py, tensors[at].device(), self.tensors.is_inherited())?;
        Ok((at, Held::new(tensors[at].alias())))
    }

    /// Puts `tensor` at a position, and returns the one that was there.
    fn replace(&self, at: usize, tensor: host::Tensor) -> host::Tensor {
        let mut tensors = self.tensors.lock();
        if let Some(unshared) = Arc::get_mut(&mut tensors) {
            return std::mem::replace(&mut unshared[at], tensor);
        }
        let mut new: Vec<_> = tensors.iter().map(host::Tensor::alias).collect();
        let old = std::mem::replace(&mut new[at], tensor);
        *tensors = Arc::new(new);
        old
    }
}

fn unless_busy<G>(py: Python<'_>, locked: TryLockResult<G>) -> PyResult<G> {
    let problem = "a graph is updating it, or another thread is using it";
    locked.map_err(|_| error::argument(py, "State", problem))
}

fn position(index: isize, len: usize) -> PyResult<usize> {
    let at = if index < 0 { len.checked_add_signed(index) } else { Some(index as usize) };
    let outside = || PyIndexError::new_err(format!("{index} is outside a State of {len} tensors"));
    at.filter(|&at| at < len).ok_or_else(outside)
}

#[pymethods]
impl State {
    #[new]
    #[pyo3(signature = (*tensors))]
    fn new(tensors: &Bound<'_, PyTuple>) -> PyResult<Self> {
        let (py, tensors) = (tensors.py(), handle::hosts("State", tensors)?);
        let variables: host::Result<_> =
            py.detach(|| tensors.iter().map(host::Tensor::variable).collect());
        variables.or_raise(py).map(Self::of)
    }

    fn __len__(&self, py: Python<'_>) -> PyResult<usize> {
        let _in_use = unless_busy(py, self.in_use.get().try_read())?;
        Ok(self.tensors.lock().len())
    }

    fn __getitem__(&self, py: Python<'_>, index: isize) -> PyResult<Tensor> {
        let _in_use = unless_busy(py, self.in_use.get().try_read())?;
        let (_, variable) = self.one(py, index)?;
        let tensor: &host::Tensor = &variable;
        // A graph that has captured it may be updating it, and the clone then waits for that.
        Ok(py.detach(|| tensor.clone()).into())
    }

    fn __setitem__(&self, py: Python<'_>, index: isize, tensor: &Tensor) -> PyResult<()> {
        let _in_use = unless_busy(py, self.in_use.get().try_write())?;
        let ((at, variable), tensor) = (self.one(py, index)?, tensor.host(py)?);
        let mut place = variable.alias();
        py.detach(|| place.assign(tensor)).or_raise(py)?;
        // This frees the tensor that was replaced without the GIL.
        drop(Held::new(self.replace(at, place)));
        Ok(())
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let (_in_use, tensors) = self.read(py)?;
        Ok(handle::tuple(py, py.detach(|| tensors.to_vec()))?.try_iter()?.into_any())
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!("State({:?})", self.read(py)?.1))
    }
}
