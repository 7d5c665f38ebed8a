//! Epilogues: the bias, activation, factor and residual that a kernel applies as it stores its sums.

use minijinja::{Value, context};
use registry_core::{Attr, DType, DeviceError, OpSpec, OperandSpec};

use super::floats::{Floats, packs};
use super::kernel::Kernel;
use super::spec;
use crate::Resource;

/// The attributes that describe one.
pub(super) const ATTRIBUTES: [&str; 8] =
    ["bias", "factor", "residual", "residual_first", "activation", "min", "max", "to"];

const ACTIVATIONS: [&str; 7] = ["relu", "clip", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh"];

/// In a kernel's space, the views of its operands follow that of the output.
#[derive(Clone, Debug, Default)]
pub(super) struct Epilogue {
    operands: Vec<&'static str>,
    residual_first: bool,
    activation: Option<&'static str>,
    /// Those of `clip`.
    bounds: [f32; 2],
}

/// The tensors that an epilogue reads.
type Operands<'a> = Vec<(Resource, &'a OperandSpec)>;

impl Epilogue {
    /// The epilogue of an op whose inputs are of `dtype`, and its operands, which have the output's shape.
    pub fn of(op: &OpSpec, dtype: DType) -> Result<(Self, Operands<'_>), DeviceError> {
        let out = &op.outputs[0];
        spec::require(
            op,
            out.dtype == dtype || op.attrs.contains_key("to"),
            "an output of its inputs' dtype",
        )?;
        if !matches!(out.dtype, DType::F32 | DType::F16 | DType::BF16) {
            return spec::decline(op, out.dtype.name());
        }
        let activation = match op.attrs.get("activation") {
            None => None,
            Some(Attr::Text(name)) if ACTIVATIONS.contains(&name.as_str()) => {
                ACTIVATIONS.into_iter().find(|known| known == name)
            }
            Some(_) => return spec::decline(op, "this activation"),
        };
        let bounds = [("min", f64::NEG_INFINITY), ("max", f64::INFINITY)]
            .map(|(name, unbounded)| op.float(name).unwrap_or(unbounded) as f32);
        let residual_first = op.flag("residual_first");
        let (mut operands, mut specs) = (Vec::new(), Vec::new());
        for name in ["bias", "factor", "residual"] {
            if let Some((resource, operand)) = spec::optional_input(op, name)? {
                let suits = operand.dtype == dtype && operand.shape == out.shape;
                spec::require(
                    op,
                    suits,
                    "an epilogue of its inputs' dtype and its output's shape",
                )?;
                operands.push(name);
                specs.push((resource, operand));
            }
        }
        Ok((Self { operands, residual_first, activation, bounds }, specs))
    }

    /// Binds `out` and the operands, and adds `results.wgsl`, whose rows lie along `row_axis`.
    /// `adjacent` says that the kernel's vectors are aligned neighbours.
    pub fn declare(
        &self,
        kernel: &mut Kernel<'_>,
        out: Floats<'_>,
        row_axis: usize,
        adjacent: bool,
    ) {
        let space = out.space;
        out.output(kernel, "out");
        out.stride(kernel, "out_row", row_axis);
        let describe = |(&name, view): (&&str, usize)| {
            let packed = adjacent && packs(space, view, out.axis);
            let floats = Floats { view, packed, ..out };
            floats.input(kernel, name);
            floats.stride(kernel, &format!("{name}_row"), row_axis);
            context!(name, packed, by_row => space.views[view].strides[row_axis] != 0)
        };
        let operands: Vec<Value> = self.operands.iter().zip(out.view + 1..).map(describe).collect();
        kernel
            .params([("out_rows", space.shape[row_axis]), ("out_columns", space.shape[out.axis])]);
        if self.activation == Some("clip") {
            let [least, most] = self.bounds.map(|bound| bound.to_bits().into());
            kernel.params([("least", least), ("most", most)]);
        }
        let has = |name| self.operands.contains(&name);
        let variables = context!(
            operands,
            bias => has("bias"),
            factor => has("factor"),
            early_residual => has("residual") && self.residual_first,
            late_residual => has("residual") && !self.residual_first,
            activation => self.activation,
            precision => if space.views[out.view].dtype == DType::F32 { "f32" } else { "half" },
        );
        kernel.include_with("results.wgsl", variables);
    }
}
