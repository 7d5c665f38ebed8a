//! The ops that the backend runs.
//!
//! Each `run` is unsafe in the same way: its views must lie in live buffers, with the dtypes,
//! shapes and aliasing that the contract gives that op.

mod argmax;
mod compensation;
mod indexed;
mod map;
mod matmul;
mod normalize;
mod reduce;
mod region;
mod temporary;

use registry_core::{DType, DeviceError, Dispatch, OpSpec, Place, Primitive};
use smallvec::SmallVec;

use crate::device::CpuDevice;
use crate::layout::View;
use crate::program::Program;
use argmax::Argmax;
use indexed::Indexed;
use matmul::Matmul;
use normalize::Normalize;
use reduce::Reduce;
use region::Region;

/// An op that is ready to run on operands of its dtypes and ranks, in any layout.
pub struct Kernel {
    op: Op,
    /// The dtype and rank of each input, and then of the output.
    signature: Vec<(DType, usize)>,
}

enum Op {
    Map(Program),
    Reduce(Reduce),
    Indexed(Indexed),
    Region(Region),
    Matmul(Box<Matmul>),
    Normalize(Box<Normalize>),
    Argmax(Argmax),
}

impl Op {
    fn primitive(primitive: &Primitive, op: &OpSpec, output: DType) -> Result<Self, DeviceError> {
        Ok(match primitive {
            Primitive::Map { expr } => {
                let program = Program::new(expr, &op.input_types())?;
                if program.dtype != output {
                    let gives = program.dtype;
                    return Err(DeviceError::Invalid(format!("a map to {output} gives {gives}")));
                }
                Self::Map(program)
            }
            Primitive::Reduce { expr, reducer, .. } => {
                Self::Reduce(Reduce::new(expr, *reducer, &op.input_types(), output)?)
            }
            Primitive::Gather { axis } => Self::Indexed(Indexed::gather(*axis, output)),
            Primitive::Update { mode, place: Place::Indices { axis } } => {
                Self::Indexed(Indexed::update(*axis, *mode, output)?)
            }
            Primitive::Update { mode, place: Place::Region { start, dynamic } } => {
                Self::Region(Region::new(*mode, start, dynamic, output)?)
            }
        })
    }

    fn claimed(op: &OpSpec) -> Result<Self, DeviceError> {
        Ok(match op.name.as_str() {
            "matmul" => Self::Matmul(Matmul::new(op)?.into()),
            "softmax" | "log_softmax" | "layer_norm" | "rms_norm" => {
                Self::Normalize(Normalize::new(op)?.into())
            }
            "argmax" => Self::Argmax(Argmax::new(op)?),
            _ => return Err(op.unclaimed()),
        })
    }

    fn scalars(&self) -> usize {
        match self {
            Self::Map(program) | Self::Reduce(Reduce { program, .. }) => program.scalars,
            _ => 0,
        }
    }
}

/// Declines a claimed op whose operands are better served by its decomposition.
fn decline(op: &OpSpec, operands: &str) -> DeviceError {
    DeviceError::Unsupported(format!("{} {operands}", op.name))
}

impl Kernel {
    pub(crate) fn new(spec: &OpSpec) -> Result<Self, DeviceError> {
        let [output] = &spec.outputs[..] else { return Err(spec.unclaimed()) };
        let op = match &spec.primitive {
            Some(primitive) => Op::primitive(primitive, spec, output.dtype)?,
            None if output.in_place.is_some() => return Err(spec.unclaimed()),
            None => Op::claimed(spec)?,
        };
        let operands = spec.inputs.iter().chain([output]);
        Ok(Self { op, signature: operands.map(|it| (it.dtype, it.shape.len())).collect() })
    }

    pub(crate) fn run(
        &self,
        device: &CpuDevice,
        dispatch: &Dispatch<'_, CpuDevice>,
    ) -> Result<(), DeviceError> {
        let mut views = SmallVec::<[View<'_>; 8]>::new();
        for operand in dispatch.inputs().iter().chain(dispatch.outputs()) {
            views.push(View::of(operand)?);
        }
        let scalars = dispatch.scalars();
        let signature = views.iter().map(|view| (view.dtype, view.shape.len()));
        if !signature.eq(self.signature.iter().copied()) || scalars.len() < self.op.scalars() {
            return Err(DeviceError::Invalid("the dispatch doesn't match its kernel".into()));
        }
        let (inputs, output) = (&views[..views.len() - 1], views[views.len() - 1]);
        // SAFETY: the views' bounds and dtypes are checked above, and the host checks the rest.
        unsafe {
            match &self.op {
                Op::Map(program) => map::run(device, program, inputs, scalars, output),
                Op::Reduce(reduce) => reduce.run(device, inputs, scalars, output),
                Op::Indexed(indexed) => indexed.run(device, inputs, output),
                Op::Region(region) => region.run(device, inputs, output),
                Op::Matmul(matmul) => matmul.run(device, inputs, output)?,
                Op::Normalize(normalize) => normalize.run(device, inputs, output)?,
                Op::Argmax(argmax) => argmax.run(device, inputs[0], output),
            }
        }
        Ok(())
    }
}
