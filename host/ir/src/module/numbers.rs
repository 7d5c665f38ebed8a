//! Numbers as operands. A number has no dtype of its own, and takes that of the data beside it.

use registry_core::{Attr, DType};

use super::{Kind, Module, Value, Values};
use crate::{Error, Number, Op, Result, Type};

/// An input of an op.
#[derive(Clone, Copy, Debug)]
pub enum Operand {
    /// A tensor.
    Value(Value),
    /// A number, which stands for a 0-d tensor.
    Number(Number),
}

impl From<Value> for Operand {
    fn from(value: Value) -> Self {
        Self::Value(value)
    }
}

impl From<f64> for Operand {
    fn from(value: f64) -> Self {
        Self::Number(value.into())
    }
}

impl Module {
    /// `operands`, with a node added for each number.
    pub(super) fn with_numbers(
        &mut self,
        op: &Op,
        operands: &[Operand],
        attrs: &[(&str, Attr)],
    ) -> Result<Values> {
        let tensors = attrs.iter().filter(|(_, value)| matches!(value, Attr::Input(_))).count();
        let inputs = &operands[..operands.len() - tensors];
        let value = |(position, &operand)| match operand {
            Operand::Value(value) => Ok(value),
            Operand::Number(number) => {
                let dtype =
                    fixed_dtype(op, position).unwrap_or_else(|| self.data_dtype(op, inputs));
                if !number.fits(dtype) {
                    let problem =
                        format!("{number} is not a value of {dtype}: `cast` the tensor first");
                    return Err(Error::Argument(op.name().to_owned(), problem));
                }
                Ok(self.push(Kind::Number(number), Values::new(), vec![Type::new(dtype, &[])])[0])
            }
        };
        operands.iter().enumerate().map(value).collect()
    }

    /// The dtype of an op's data: that of its tensors, or else the most general of its numbers'.
    fn data_dtype(&self, op: &Op, inputs: &[Operand]) -> DType {
        let data = inputs.iter().enumerate().filter(|(at, _)| fixed_dtype(op, *at).is_none());
        let dtypes = data.map(|(_, operand)| match *operand {
            // A `bool` tensor is the data only if no other tensor is.
            Operand::Value(value) => {
                let dtype = self.type_of(value).dtype;
                (u8::from(dtype == DType::Bool), dtype)
            }
            Operand::Number(number @ Number::Float(_)) => (2, number.own_dtype()),
            Operand::Number(number @ Number::Int(_)) => (3, number.own_dtype()),
            Operand::Number(number) => (4, number.own_dtype()),
        });
        dtypes.min_by_key(|(rank, _)| *rank).map_or(DType::F32, |(_, dtype)| dtype)
    }
}

/// The dtype of a number in an input that isn't data.
fn fixed_dtype(op: &Op, position: usize) -> Option<DType> {
    match *op.inputs().get(position)? {
        "indices" | "targets" => Some(DType::I32),
        "condition" => Some(DType::Bool),
        _ => None,
    }
}
