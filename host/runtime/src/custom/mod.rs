//! Kernels that the application writes.

mod bindings;
mod contents;
mod named;
mod tensors;

use std::sync::{Arc, OnceLock};

pub use bindings::{KernelBindings, KernelValue};
use registry_core::wgsl::{self, Interface};
use registry_core::{Attr, DType, DeviceError, Faults, OpSpec, OperandSpec};
use registry_ir::{Kernel, Module, Named, Op, Start, Type, Value, Values};

use crate::attrs::{self, AttrValue, Attrs};
use crate::device::{Device, Key, Request};
use crate::scalars::{self, Arguments, KernelScalar};
use crate::tensor::Tensor;
use crate::{Error, Result};

const WGSL: &str = "wgsl";
const PTX: &str = "ptx";
const STABLEHLO: &str = "stablehlo";

/// A kernel's source, and how to launch it. It also works inside a [`Graph`](crate::Graph).
///
/// One WGSL source runs on cuda, on wgpu and on cpu. [`run_named`](Self::run_named) binds its variables
/// by name. [`run`](Self::run) binds them by position: the storage bindings in group 0 are the inputs
/// and then the outputs, and the scalars fill a `var<uniform>` at the binding after those, or a
/// `var<immediate>`.
///
/// ```no_run
/// # use registry_host::{CustomKernel, DType};
/// # let device = registry_host::Registry::new().open("gpu")?;
/// let scale = CustomKernel::wgsl(
///     "@group(0) @binding(0) var<storage> x: array<f32>;
///      @group(0) @binding(1) var<storage, read_write> y: array<f32>;
///      @group(0) @binding(2) var<uniform> factor: f32;
///      @compute @workgroup_size(64)
///      fn main(@builtin(global_invocation_id) id: vec3<u32>) {
///          if id.x < arrayLength(&y) { y[id.x] = x[id.x] * factor; }
///      }",
/// );
/// let x = device.upload(&[1.0f32, 2.0, 3.0], [3])?;
/// let y = scale.output(DType::F32, [3]).scalar(10.0f32).run(&device, &[&x])?;
/// assert_eq!(y[0].to_vec::<f32>()?, [10.0, 20.0, 30.0]);
/// # Ok::<(), registry_host::Error>(())
/// ```
///
/// The device keeps what it has compiled, so making the same kernel again is cheap, and cloning one
/// is cheaper.
#[derive(Clone, Debug)]
#[must_use]
pub struct CustomKernel {
    name: String,
    source: Option<Arc<[u8]>>,
    attrs: Attrs,
    outputs: Vec<(DType, Vec<usize>)>,
    zeroed: bool,
    scalars: Vec<KernelScalar>,
    overrides: Vec<(String, KernelScalar)>,
    /// What a WGSL source declares, once some device has said.
    interface: Arc<OnceLock<Interface>>,
}

impl CustomKernel {
    fn new(name: &str, source: Option<&[u8]>) -> Self {
        let (name, source) = (name.to_owned(), source.map(Arc::from));
        Self {
            name,
            source,
            attrs: Attrs::new(),
            outputs: Vec::new(),
            zeroed: true,
            scalars: Vec::new(),
            overrides: Vec::new(),
            interface: Arc::default(),
        }
    }

    /// Some editors begin a file with a byte-order mark, which no compiler here takes.
    fn of_text(name: &str, source: &str) -> Self {
        Self::new(name, Some(source.trim_start_matches('\u{feff}').as_bytes()))
    }

    /// A WGSL compute shader, for cuda, wgpu and cpu. It keeps its bounds checks on each.
    pub fn wgsl(source: &str) -> Self {
        Self::of_text(WGSL, source)
    }

    /// A PTX module, for cuda. Its parameters are a pointer for each input and output, then the
    /// scalars. It needs [`workgroups`](Self::workgroups) and
    /// [`workgroup_size`](Self::workgroup_size).
    ///
    /// # Safety
    ///
    /// Nothing checks what the kernel does. Each time it runs, it must take the parameters that it
    /// is given, read only its tensors, and write only its outputs.
    pub unsafe fn ptx(source: &str) -> Self {
        Self::of_text(PTX, source)
    }

    /// A StableHLO module in text form, for pjrt. `@main` says what the inputs and outputs are.
    pub fn stablehlo(source: &str) -> Self {
        Self::of_text(STABLEHLO, source)
    }

    /// A backend's own op with a binary attachment, such as a vendor's precompiled model. The
    /// backend says what the outputs are. Without an attachment, [`Device::run`] is enough.
    ///
    /// The name has a dot, as `acme.fft` does, or is among the `own_ops` of the device's entry.
    pub fn with_attachment(op: &str, attrs: Attrs, attachment: &[u8]) -> Result<Self> {
        Ok(Self { source: Some(attachment.into()), ..Self::backend_op(op, attrs)? })
    }

    pub(crate) fn backend_op(op: &str, attrs: Attrs) -> Result<Self> {
        // These mean what the host says that they mean, even if a backend lists them as its own.
        let reserved = [WGSL, wgsl::QUESTION, PTX, STABLEHLO, "reduce", "update"].contains(&op)
            || Op::find(op).is_some();
        if reserved {
            return Err(Error::argument(
                op,
                "the name is reserved, and is not an op of a backend's own",
            ));
        }
        Ok(Self { attrs, ..Self::new(op, None) })
    }

    fn with(mut self, name: &'static str, value: impl Into<AttrValue>) -> Self {
        self.attrs = self.attrs.with(name, value);
        self
    }

    fn without(mut self, name: &str) -> Self {
        self.attrs.0.retain(|(known, _)| known != name);
        self
    }

    /// Names the entry point, where the source has several.
    pub fn entry(self, name: &str) -> Self {
        self.with("entry", name)
    }

    /// Adds an output of a WGSL or PTX kernel. It starts as zeros.
    pub fn output(mut self, dtype: DType, shape: impl AsRef<[usize]>) -> Self {
        self.outputs.push((dtype, shape.as_ref().to_vec()));
        self
    }

    /// Says that the kernel writes every element of its outputs, which saves zeroing them. An
    /// element that it skips holds an unspecified value.
    pub fn overwrites_outputs(mut self) -> Self {
        self.zeroed = false;
        self
    }

    /// Adds a scalar argument, which takes the type that the kernel declares for it.
    ///
    /// It is rounded to the nearest value of a float type. [`run`](Self::run) refuses a number that
    /// would round to infinity or to zero, and one that an integer type can't hold exactly.
    ///
    /// For WGSL, give one number for each scalar in the variable, in the order of their declarations:
    /// three for a `vec3`, and a matrix column by column. Padding is filled in.
    pub fn scalar<T: Into<KernelScalar>>(mut self, value: T) -> Self {
        self.scalars.push(value.into());
        self
    }

    /// Sets an `override` of a WGSL kernel, by its name or its `@id`. The value must fit its type.
    /// Each new value compiles the kernel again.
    pub fn with_override(mut self, name: &str, value: impl Into<KernelScalar>) -> Self {
        self.overrides.retain(|(known, _)| known != name);
        self.overrides.push((name.to_owned(), value.into()));
        self
    }

    /// Launches this many workgroups along each axis. It replaces [`invocations`](Self::invocations).
    pub fn workgroups(self, counts: [u32; 3]) -> Self {
        self.without("invocations").with("workgroups", counts)
    }

    /// Launches enough workgroups of a WGSL kernel for this many invocations along each axis, which
    /// may be more. The
    /// default is one for each element of the first output, along x.
    pub fn invocations(self, counts: [u32; 3]) -> Self {
        self.without("workgroups").with("invocations", counts)
    }

    /// The threads in each workgroup of a PTX kernel.
    pub fn workgroup_size(self, size: [u32; 3]) -> Self {
        self.with("workgroup_size", size)
    }

    /// The dynamic shared memory of a PTX kernel.
    pub fn shared_bytes(self, bytes: u32) -> Self {
        self.with("shared_bytes", bytes)
    }

    /// Queues the kernel, and returns its outputs.
    pub fn run(&self, device: &Device, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let operands: Vec<&Tensor> = inputs.iter().copied().chain(self.attrs.tensors()).collect();
        Ok(device.perform(self, &operands)?.into_vec())
    }

    /// The entry points, variables and overrides of a WGSL kernel. `device` parses it.
    pub fn interface(&self, device: &Device) -> Result<&Interface> {
        if self.name != WGSL {
            return Err(Error::argument(
                &self.name,
                "only a WGSL kernel has variables and overrides by name",
            ));
        } else if let Some(known) = self.interface.get() {
            return Ok(known);
        }
        let mut question = OpSpec::new(wgsl::QUESTION, Vec::new(), Vec::new());
        question.attachment.clone_from(&self.source);
        let prepared = device.prepare(&question).map_err(|error| match error {
            DeviceError::Unsupported(_) => DeviceError::Unsupported(
                self.explain_refusal("the backend can't read WGSL's names"),
            ),
            other => other,
        });
        let unreadable =
            |why| DeviceError::Driver(format!("its description of the kernel is damaged: {why}"));
        let read = prepared.and_then(|it| {
            Interface::from_json(it.answer.as_deref().unwrap_or_default()).map_err(unreadable)
        });
        let interface = read.map_err(|error| device.error(error))?;
        Ok(self.interface.get_or_init(|| interface))
    }

    fn entry_name(&self) -> Option<&str> {
        self.attrs.0.iter().find_map(|(name, value)| match &value.0 {
            attrs::Value::Fixed(Attr::Text(entry)) if name == "entry" => Some(entry.as_str()),
            _ => None,
        })
    }

    fn has_grid(&self) -> bool {
        self.attrs.0.iter().any(|(name, _)| name == "workgroups" || name == "invocations")
    }

    /// An attribute for each override that has been set.
    fn override_attrs(&self, device: &Device) -> Result<Attrs> {
        self.overrides.iter().try_fold(Attrs::new(), |attrs, (name, number)| {
            let all = &self.interface(device)?.overrides;
            let found = all
                .iter()
                .find(|it| it.name == *name || it.id.is_some_and(|id| name.parse() == Ok(id)));
            let Some(declared) = found else {
                let names: Vec<&str> = all.iter().map(|it| it.name.as_str()).collect();
                let others = if all.is_empty() {
                    "nor any other".into()
                } else {
                    format!("only {}", names.join(", "))
                };
                return Err(Error::argument(
                    WGSL,
                    format!("the kernel has no override `{name}`, {others}"),
                ));
            };
            let value = scalars::for_override(declared, *number)
                .map_err(|why| Error::argument(WGSL, why))?;
            Ok(attrs.with(format!("override.{}", declared.name), value))
        })
    }

    /// The op that a backend is offered, when the tensors among `attrs` follow `inputs` others.
    fn named(&self, attrs: &Attrs, inputs: usize, finds_outputs: bool) -> Named {
        Named {
            name: self.name.clone(),
            attrs: attrs.resolve(inputs).map(|(name, value)| (name.to_owned(), value)).collect(),
            attachment: self.source.clone(),
            finds_outputs,
        }
    }

    fn runs_on(&self) -> Option<&'static str> {
        match self.name.as_str() {
            WGSL => Some("cuda and wgpu, and on cpu with the cargo feature `wgsl`"),
            PTX => Some("cuda"),
            STABLEHLO => Some("pjrt"),
            _ => None,
        }
    }

    /// The faults that it can raise. WGSL clamps its indices, and PTX and StableHLO have no flag.
    fn faults(&self, device: &Device) -> Faults {
        match self.name.as_str() {
            WGSL if device.entry().limits.contains_key(Faults::MAX_LOOP_TRIPS) => {
                Faults::LOOP_LIMIT
            }
            WGSL | PTX | STABLEHLO => Faults(0),
            _ => Faults(!0),
        }
    }

    /// A backend trusts the host to have checked any op whose name has no dot, and a kernel language
    /// that it adds may be as unsafe as PTX. So such a name is sent only if the backend lists it.
    fn check_name(&self, device: &Device) -> Result<()> {
        let own = &device.entry().own_ops;
        if self.runs_on().is_some() || self.name.contains('.') || own.contains(&self.name) {
            return Ok(());
        }
        Err(Error::unknown_op(&self.name, own))
    }

    /// The scalars as the backend takes them, for a launch on this many inputs.
    fn arguments(&self, device: &Device, inputs: usize) -> Result<Arguments> {
        let (entry, numbers) = (self.entry_name(), &self.scalars);
        let arguments = match (self.name.as_str(), &self.source) {
            (WGSL, _) if numbers.is_empty() => Ok(Arguments::default()),
            (WGSL, _) => {
                let interface = match self.interface(device) {
                    Err(error)
                        if matches!(error.device_error(), Some(DeviceError::Unsupported(_))) =>
                    {
                        None
                    }
                    answer => Some(answer?),
                };
                scalars::for_wgsl(interface, entry, numbers).map_err(DeviceError::Invalid)
            }
            (PTX, Some(source)) => {
                scalars::for_ptx(source, entry, inputs + self.outputs.len(), numbers)
            }
            _ => Ok(scalars::as_given(numbers)),
        };
        arguments.map_err(|error| device.error(error))
    }

    /// The attributes of a WGSL or PTX launch with scalars of these sizes, and the defaults filled in.
    fn launch_attrs(&self, device: &Device, sizes: Vec<usize>) -> Result<Attrs> {
        let mut attrs = self.override_attrs(device)?;
        attrs.0.extend(self.attrs.0.iter().cloned());
        if self.name == PTX {
            return Ok(attrs.with("scalar_sizes", sizes));
        }
        let attrs = attrs.with("scalars", sizes.len());
        match self.outputs.first() {
            Some((_, shape)) if !self.has_grid() => {
                Ok(attrs.with("invocations", [device.check_shape(WGSL, shape)?, 1, 1]))
            }
            _ => Ok(attrs),
        }
    }
}

impl Request for CustomKernel {
    fn name(&self) -> &str {
        &self.name
    }

    fn write_key(&self, key: &mut Key) {
        key.word(2);
        key.text(&self.name);
        // A plan holds the source that it was made from, so the address isn't reused meanwhile.
        key.word(self.source.as_ref().map_or(0, |source| source.as_ptr().addr() as u64));
        self.attrs.write_key(key);
        key.word((self.outputs.len() as u64) << 1 | u64::from(self.zeroed));
        for (dtype, shape) in &self.outputs {
            key.word(*dtype as u64);
            key.list(shape.iter().map(|&extent| extent as u64));
        }
        key.word(self.scalars.len() as u64);
        self.scalars.iter().flat_map(|scalar| scalar.key()).for_each(|word| key.word(word));
        key.word(self.overrides.len() as u64);
        for (name, number) in &self.overrides {
            key.text(name);
            key.list(number.key().into_iter());
        }
    }

    fn add_to(&self, device: &Device, module: &mut Module, operands: &[Value]) -> Result<Values> {
        self.check_name(device)?;
        let inputs = operands.iter().map(|&operand| module.type_of(operand));
        if let Some(empty) = inputs.clone().find(|input| input.is_empty()) {
            let problem = format!("it can't take the empty tensor {:?}", empty.shape);
            return Err(Error::shape(&self.name, problem));
        }
        let given = operands.len() - self.attrs.tensors().count();
        let launched = matches!(self.name.as_str(), WGSL | PTX);
        if launched && self.outputs.is_empty() {
            return Err(Error::argument(&self.name, "it has no output"));
        }
        // A backend that reads its own types off the op spec would take `i8` for `u8`.
        if !launched && inputs.clone().any(|input| input.dtype == DType::I8) {
            return Err(Error::dtype(
                &self.name,
                "it can't take i8: `cast` it, or `bitcast` it to u8",
            ));
        }
        let Arguments { bits: scalars, sizes } = self.arguments(device, operands.len())?;
        let attrs = if launched { self.launch_attrs(device, sizes)? } else { self.attrs.clone() };
        let named = self.named(&attrs, given, !launched);
        let outputs: Vec<Type> = if launched {
            self.outputs.iter().map(|(dtype, shape)| Type::new(*dtype, shape)).collect()
        } else {
            let inputs = inputs.map(|input| OperandSpec::contiguous(input.dtype, &input.shape));
            let kernel = device.prepare(&named.spec(inputs.collect(), Vec::new()));
            let kernel = kernel.map_err(|error| device.error(error))?;
            kernel.outputs.iter().map(|output| Type::new(output.dtype, &output.shape)).collect()
        };
        if outputs.is_empty() {
            return Err(Error::argument(&self.name, "it has no output"));
        } else if let Some(empty) = outputs.iter().find(|output| launched && output.is_empty()) {
            let problem = format!("it can't write the empty output {:?}", empty.shape);
            return Err(Error::shape(&self.name, problem));
        }
        let start = if launched && self.zeroed { Start::Zeros } else { Start::Unspecified };
        let kernel = Kernel { named, scalars, start, faults: self.faults(device) };
        module.kernel(kernel, operands, outputs).map_err(|error| device.refused(error))
    }

    fn explain_refusal(&self, why: &str) -> String {
        match self.runs_on() {
            Some(kinds) => format!("{why} ({} kernels run on {kinds})", self.name),
            None => why.to_owned(),
        }
    }
}
