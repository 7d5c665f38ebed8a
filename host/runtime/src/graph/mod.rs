//! Graphs: functions of tensors that are recorded once, compiled and replayed.

mod trace;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use registry_core::ext::Slot;
pub(crate) use trace::Trace;

use crate::device::{Key, Storage};
use crate::program::{Plan, Val};
use crate::tensor::Source;
use crate::{Device, Error, Result, Tensor};

/// How many signatures a graph keeps compiled.
const SIGNATURES: usize = 16;

type Function = dyn Fn(&[Tensor], &mut [Tensor]) -> Result<Vec<Tensor>> + Send + Sync;

/// A function of tensors that is compiled as a whole.
///
/// The first call with each signature (the device, and the inputs' dtypes and shapes) runs the
/// function on stand-ins to record its ops, fuses them, plans their buffers and compiles the lot.
/// Later calls replay that without running the function. The last 16 signatures are kept.
///
/// Tensors that the function captures are constants, and it can't read the values of its arguments.
/// Pass what changes between calls, such as a position or a learning rate, as a 0-d tensor. A
/// replay never overwrites the results of an earlier one. Clones share the compiled forms.
///
/// ```
/// # use registry_host::Graph;
/// # let device = registry_host::Registry::new().open("cpu")?;
/// let bias = device.upload(&[1.0f32, -9.0], [2])?;
/// let graph = Graph::new(move |x| Ok(vec![x[0].add(&bias)?.relu()?.sum()?]));
/// let x = device.upload(&[3.0f32, 4.0], [2])?;
/// assert_eq!(graph.run(&[&x])?[0].item::<f32>()?, 4.0);
/// # Ok::<(), registry_host::Error>(())
/// ```
#[derive(Clone)]
pub struct Graph(Arc<Shared>);

struct Shared {
    function: Box<Function>,
    /// The most recently used is last.
    compiled: Mutex<Vec<Arc<Compiled>>>,
}

struct Compiled {
    device: Device,
    signature: Box<[u64]>,
    plan: Plan,
    captured: Vec<Arc<Storage>>,
    /// Dispatches after fusion.
    dispatches: usize,
}

impl Graph {
    /// A graph of a function from inputs to results.
    pub fn new(
        function: impl Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync + 'static,
    ) -> Self {
        Self::with_state(move |inputs, _| function(inputs))
    }

    /// A graph of a function that also changes state, such as a KV cache or an optimiser's moments.
    ///
    /// The function may replace each state tensor with one of the same dtype and shape.
    /// [`step`](Self::step) then updates the caller's tensor in place.
    ///
    /// ```
    /// # use registry_host::{DType, Graph};
    /// # let device = registry_host::Registry::new().open("cpu")?;
    /// let accumulate = Graph::with_state(|x, total| {
    ///     total[0] = total[0].add(&x[0])?;
    ///     Ok(Vec::new())
    /// });
    /// let mut total = [device.zeros(DType::I32, [])?];
    /// for value in [3, 4] {
    ///     accumulate.step(&[&device.scalar(value)?], &mut total)?;
    /// }
    /// assert_eq!(total[0].item::<i32>()?, 7);
    /// # Ok::<(), registry_host::Error>(())
    /// ```
    pub fn with_state(
        function: impl Fn(&[Tensor], &mut [Tensor]) -> Result<Vec<Tensor>> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(Shared { function: Box::new(function), compiled: Mutex::default() }))
    }

    /// Runs a graph that has no state.
    pub fn run(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        self.step(inputs, &mut [])
    }

    /// Runs the graph and updates `state`. A state tensor that shares its memory is copied first.
    pub fn step(&self, inputs: &[&Tensor], state: &mut [Tensor]) -> Result<Vec<Tensor>> {
        let recording = |tensor: &Tensor| matches!(tensor.source, Source::Traced(..));
        if inputs.iter().copied().chain(&*state).any(recording) {
            // Inside another graph's function, this one's ops become that one's.
            let inputs: Vec<Tensor> = inputs.iter().copied().cloned().collect();
            return (self.0.function)(&inputs, state);
        }
        state.iter_mut().try_for_each(Tensor::make_writable)?;
        let arguments = arguments(inputs, state)?;
        let compiled = self.compiled(&arguments, state.len())?;
        let buffers = arguments.iter().map(|tensor| tensor.storage("graph"));
        let buffers =
            buffers.chain(compiled.captured.iter().map(Ok)).collect::<Result<Vec<_>>>()?;
        Ok(compiled.plan.run(&compiled.device, &buffers)?.into_vec())
    }

    /// Compiles the graph for tensors like these without running it, and returns the number of
    /// dispatches that are left after fusion.
    pub fn compile(&self, inputs: &[&Tensor], state: &[Tensor]) -> Result<usize> {
        let mut state = state.to_vec();
        for tensor in &mut state {
            if !tensor.layout.fills(tensor.storage("graph")?.buffer.capacity()) {
                *tensor = tensor.copied()?;
            }
        }
        Ok(self.compiled(&arguments(inputs, &state)?, state.len())?.dispatches)
    }

    /// How many signatures are compiled now.
    pub fn compiled_signatures(&self) -> usize {
        self.0.compiled.lock().len()
    }

    fn compiled(&self, arguments: &[Cow<'_, Tensor>], state: usize) -> Result<Arc<Compiled>> {
        let nothing = || Error::argument("graph", "it needs an input or state, to know its device");
        let device = arguments.first().ok_or_else(nothing)?.device();
        let mut signature = Key::default();
        signature.word(state as u64);
        for tensor in arguments {
            if tensor.device() != device {
                return Err(device.foreign_tensor("graph", tensor));
            }
            signature.operand(tensor.storage("graph")?, &tensor.layout);
        }
        {
            let mut cache = self.0.compiled.lock();
            let matches = |known: &Arc<Compiled>| {
                known.device == *device && *known.signature == *signature.words()
            };
            if let Some(position) = cache.iter().rposition(matches) {
                let found = Arc::clone(&cache[position]);
                cache[position..].rotate_left(1);
                return Ok(found);
            }
        }
        let compiled = Arc::new(self.record(device, arguments, state, &signature)?);
        let mut cache = self.0.compiled.lock();
        if cache.len() == SIGNATURES {
            cache.remove(0);
        }
        cache.push(Arc::clone(&compiled));
        Ok(compiled)
    }

    #[cold]
    fn record(
        &self,
        device: &Device,
        arguments: &[Cow<'_, Tensor>],
        state: usize,
        signature: &Key,
    ) -> Result<Compiled> {
        let slot = |storage: &Storage| Slot::new(storage.buffer.dtype(), storage.buffer.capacity());
        let trace = Trace::new(device);
        let (mut slots, mut stand_ins) = (Vec::new(), Vec::new());
        for tensor in arguments {
            let buffer = slot(tensor.storage("graph")?);
            stand_ins.push(trace.argument(buffer.dtype, buffer.len, tensor.layout.clone()));
            slots.push(buffer);
        }
        let (old_state, inputs) = stand_ins.split_at(state);
        let mut new_state = old_state.to_vec();
        let results = (self.0.function)(inputs, &mut new_state);

        let mut recording = trace.finish();
        let mut vals = |tensors: &[Tensor]| -> Result<Vec<Val>> {
            tensors.iter().map(|tensor| recording.val(&trace, "graph", tensor)).collect()
        };
        let (results, new_state) = (vals(&results?)?, vals(&new_state)?);
        Val::check_state("graph", &vals(old_state)?, &new_state)?;
        slots.extend(recording.captured.iter().map(|storage| slot(storage)));
        let plan = Plan::new(device, recording.program, new_state, results)?;
        Ok(Compiled {
            device: device.clone(),
            signature: signature.words().into(),
            dispatches: plan.dispatches(),
            plan: plan.into_graph(device, slots)?,
            captured: recording.captured,
        })
    }
}

/// The state, then the inputs. A slice of a larger tensor is copied, since each offset would
/// otherwise be a signature of its own.
fn arguments<'a>(inputs: &[&'a Tensor], state: &'a [Tensor]) -> Result<Vec<Cow<'a, Tensor>>> {
    let inputs = inputs.iter().map(|&tensor| {
        let whole =
            tensor.layout.offset == 0 && tensor.len() >= tensor.storage("graph")?.buffer.capacity();
        if whole { Ok(Cow::Borrowed(tensor)) } else { tensor.copied().map(Cow::Owned) }
    });
    state.iter().map(|tensor| Ok(Cow::Borrowed(tensor))).chain(inputs).collect()
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Graph({} signatures)", self.compiled_signatures())
    }
}
