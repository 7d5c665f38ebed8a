//! A model that is loaded on a device.

use std::cell::RefCell;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use registry_core::fork::PerProcess;
use registry_runtime::{Device, Error, Explanation, Graph, Profile, Result, Tensor};
use rustc_hash::FxHashSet;

use crate::evaluate::Scope;
use crate::file::ModelFile;
use crate::operators::{self, narrowed};
use crate::program::{Built, Constant, Program};
use crate::segments::{Driver, Observer, Segments};
use crate::stop::{Stop, refusal};
use crate::value::Value;
use crate::{ElementType, ModelInfo, ValueInfo};

/// An ONNX model, with its weights on a device.
///
/// The first run with each set of input shapes compiles the model for them, as a [`Graph`] does.
/// Clones share the weights and what has been compiled, and any thread may run it.
///
/// ```no_run
/// # let device = registry_host::Registry::new().open("cpu")?;
/// let model = registry_host::Model::open("model.onnx", &device)?;
/// let ids = device.upload(&[101i64, 7592, 102], [1, 3])?;
/// for (name, tensor) in model.run(&[("input_ids", &ids)])? {
///     println!("{name}: {:?}", tensor.to_vec::<f32>()?);
/// }
/// # Ok::<(), registry_host::Error>(())
/// ```
#[derive(Clone)]
pub struct Model(Arc<Shared>);

struct Shared {
    info: ModelInfo,
    program: Arc<Program>,
    segments: PerProcess<Segments>,
}

impl Model {
    /// Loads a model's file, and any external data from its folder.
    ///
    /// A damaged file is an [`Error::File`]. If the device can't run some nodes, the error is
    /// [`Unsupported`](registry_core::DeviceError::Unsupported), and lists them all.
    pub fn open(path: impl AsRef<Path>, device: &Device) -> Result<Self> {
        Self::load(ModelFile::open(path.as_ref())?, device)
    }

    /// As [`open`](Self::open), for the bytes of a file that has no external data.
    pub fn from_bytes(bytes: &[u8], device: &Device) -> Result<Self> {
        Self::load(ModelFile::of_bytes(bytes), device)
    }

    fn load(mut file: ModelFile<'_>, device: &Device) -> Result<Self> {
        let (info, Built { bodies, constants, .. }) = ModelInfo::examine(&mut file, device)?;
        if !info.unsupported.is_empty() {
            let list = info.unsupported.join("\n  ");
            return Err(refusal(device, format!("these parts of the model can't run:\n  {list}")));
        }
        let mut load = |constant| match constant {
            Constant::Weight(weight) => file.load(&weight, device),
            Constant::Floats(values, shape) => {
                Ok(Value::device(ElementType::F32, device.upload(&values, shape)?))
            }
            Constant::Ints(values, shape) => {
                let list = Value::host(ElementType::I64, shape.len(), values.iter().copied());
                match Value::fits_host(list.element, &shape) {
                    true => Ok(list),
                    false => list.tensor(device).map(|it| Value::device(list.element, it)),
                }
                .map_err(|stop| stop.at("a Constant node", device))
            }
        };
        let constants = constants.into_iter().map(|(id, it)| Ok((id, load(it)?.constant_if(true))));
        let program = Program {
            device: device.clone(),
            bodies,
            constants: constants.collect::<Result<_>>()?,
        };
        Ok(Self(Arc::new(Shared { info, program: Arc::new(program), segments: PerProcess::new() })))
    }

    /// The names of the operators that models may use. Those of other domains than ONNX's own begin
    /// with the domain.
    pub fn operators() -> Vec<&'static str> {
        operators::names()
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.0.program.device
    }

    /// Its description.
    pub fn info(&self) -> &ModelInfo {
        &self.0.info
    }

    /// Its inputs, in the model's order.
    pub fn inputs(&self) -> &[ValueInfo] {
        &self.0.info.inputs
    }

    /// Its outputs, in the model's order.
    pub fn outputs(&self) -> &[ValueInfo] {
        &self.0.info.outputs
    }

    /// The input of this name, or an error that lists the inputs.
    pub fn input(&self, name: &str) -> Result<&ValueInfo> {
        self.inputs().iter().find(|input| input.name == name).ok_or_else(|| {
            let names: Vec<String> =
                self.inputs().iter().map(|it| format!("`{}`", it.name)).collect();
            let names = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            Error::argument("model", format!("it has no input `{name}`: it takes {names}"))
        })
    }

    /// Runs the model on named inputs, and gives its named outputs in the model's order.
    ///
    /// A tensor has the dtype that [`ElementType::dtype_on`] gives. The outputs stay on the device,
    /// and can be the inputs of another run.
    pub fn run(&self, inputs: &[(&str, &Tensor)]) -> Result<Vec<(String, Tensor)>> {
        self.observed(inputs, None)
    }

    /// The steps that run for inputs like these, and their memory. The model is run once, since
    /// later steps may depend on the results of earlier ones.
    pub fn explain(&self, inputs: &[(&str, &Tensor)]) -> Result<Explanation> {
        self.report(inputs)
    }

    /// The time of each step on the device. A step in a loop is listed once, with one pass's time.
    pub fn profile(&self, inputs: &[(&str, &Tensor)]) -> Result<Profile> {
        self.report(inputs)
    }

    fn report<T: Report>(&self, inputs: &[(&str, &Tensor)]) -> Result<T> {
        let reporter = Reporter::<T> { whole: RefCell::new(None), seen: RefCell::default() };
        self.observed(inputs, Some(&reporter))?;
        Ok(reporter.whole.into_inner().expect("every run begins with a segment"))
    }

    fn observed(
        &self,
        inputs: &[(&str, &Tensor)],
        observer: Option<&dyn Observer>,
    ) -> Result<Vec<(String, Tensor)>> {
        let Shared { program, segments, .. } = &*self.0;
        let (device, named) = (self.device(), |stop: Stop| stop.at("model", self.device()));
        inputs.iter().try_for_each(|(name, _)| self.input(name).map(drop))?;
        let values =
            self.inputs().iter().map(|input| self.bind(input, inputs)).collect::<Result<_>>()?;
        let driver = Driver { program, segments: segments.get(), observer };
        let results = driver.evaluator().body(program.bodies.len() - 1, values, &Scope::new());
        let output = |(output, value): (&ValueInfo, Value)| {
            Ok((output.name.clone(), value.tensor(device).map_err(named)?))
        };
        self.outputs().iter().zip(results.map_err(named)?).map(output).collect()
    }

    /// The value of one input, if the caller gave what the model declares.
    fn bind(&self, input: &ValueInfo, given: &[(&str, &Tensor)]) -> Result<Value> {
        let (name, element, device) = (&input.name, input.element, self.device());
        let mut found = given.iter().filter(|(given, _)| given == name).map(|(_, tensor)| *tensor);
        let tensor = match (found.next(), found.next()) {
            (Some(tensor), None) => tensor,
            (None, _) => {
                return Err(Error::argument(
                    "model",
                    format!("the input `{name}` is missing: it is {input}"),
                ));
            }
            _ => {
                return Err(Error::argument("model", format!("the input `{name}` is given twice")));
            }
        };
        if tensor.device() != device {
            let (there, here) = (tensor.device().id(), device.id());
            let problem = format!(
                "the input `{name}` is on {there}, not on the model's {here}: move it with `to_device`"
            );
            return Err(Error::argument("model", problem));
        }
        let held = element.dtype_on(device).filter(|held| held.name() != element.name());
        let mismatch = || {
            let held = held.map(|held| format!(", held in {held}")).unwrap_or_default();
            format!(
                "the input `{name}` must be {input}{held}, not {}{:?}",
                tensor.dtype(),
                tensor.shape()
            )
        };
        if element.dtype_on(device) != Some(tensor.dtype()) {
            return Err(Error::dtype("model", mismatch()));
        }
        if !input.admits(tensor.shape()) {
            return Err(Error::shape("model", mismatch()));
        }
        narrowed(element, tensor.clone()).map_err(|stop| stop.at("model", device))
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |values: &[ValueInfo]| {
            values.iter().map(|it| format!("{}: {it}", it.name)).collect::<Vec<_>>().join(", ")
        };
        write!(
            f,
            "Model(({}) -> ({}) on {})",
            list(self.inputs()),
            list(self.outputs()),
            self.device().id()
        )
    }
}

/// An account of one segment, to which those of later segments can be added.
trait Report: Sized {
    fn of(graph: &Graph, inputs: &[&Tensor]) -> Result<Self>;
    fn append(&mut self, later: Self);
    fn explanation(&mut self) -> &mut Explanation;
}

impl Report for Explanation {
    fn of(graph: &Graph, inputs: &[&Tensor]) -> Result<Self> {
        graph.explain(inputs, &[])
    }

    fn append(&mut self, later: Self) {
        self.module += &format!("\n\n{}", later.module);
        self.steps.extend(later.steps);
        self.constant_bytes += later.constant_bytes;
        self.result_bytes += later.result_bytes;
        self.scratch_bytes += later.scratch_bytes;
        self.shared_scratch_bytes += later.shared_scratch_bytes;
    }

    fn explanation(&mut self) -> &mut Explanation {
        self
    }
}

impl Report for Profile {
    fn of(graph: &Graph, inputs: &[&Tensor]) -> Result<Self> {
        graph.profile(inputs, &[])
    }

    fn append(&mut self, later: Self) {
        self.explanation.append(later.explanation);
        self.times.extend(later.times);
        self.replay += later.replay;
    }

    fn explanation(&mut self) -> &mut Explanation {
        &mut self.explanation
    }
}

struct Reporter<T> {
    whole: RefCell<Option<T>>,
    /// The segments and the driven nodes that are in the report already.
    seen: RefCell<FxHashSet<(bool, [usize; 2])>>,
}

impl<T: Report> Observer for Reporter<T> {
    fn segment(&self, key: [usize; 2], graph: &Graph, inputs: &[&Tensor]) -> Result<()> {
        if self.seen.borrow_mut().insert((true, key)) {
            match (&mut *self.whole.borrow_mut(), T::of(graph, inputs)?) {
                (Some(whole), part) => whole.append(part),
                (none, part) => *none = Some(part),
            }
        }
        Ok(())
    }

    fn driven(&self, key: [usize; 2], label: &str) {
        if let Some(whole) = &mut *self.whole.borrow_mut()
            && self.seen.borrow_mut().insert((false, key))
        {
            whole.explanation().module += &format!("\n\nThe host drives {label}.");
        }
    }
}
