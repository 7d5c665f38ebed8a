//! The awkward ways in which an input can lie in its buffer.

use registry_core::{DType, OperandSpec};

use super::array::{Array, Value, each_index};
use super::case::{Problem, Trial};
use registry_runtime::{Attrs, Tensor};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Contiguous,
    /// Contiguous, but one element into the buffer.
    Unaligned,
    /// Column-major.
    Transposed,
    /// With every stride negative.
    Reversed,
    /// With a gap after each element.
    Strided,
    /// With a stride of 0 along the first axis.
    Broadcast,
}

/// A value that spoils any result which it reaches.
pub fn spoiler(dtype: DType) -> Value {
    if dtype.is_float() { Value::Float(f64::NAN) } else { Value::Int(0x5a5a_5a5b).cast(dtype) }
}

impl Layout {
    pub const VIEWS: [Self; 5] =
        [Self::Unaligned, Self::Transposed, Self::Reversed, Self::Strided, Self::Broadcast];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// The buffer that holds `array` in this layout, and the view of it. Gaps hold spoilers.
    pub fn place(self, array: &Array) -> (Array, OperandSpec) {
        let Array { dtype, shape, items } = array;
        let mut view = OperandSpec::contiguous(*dtype, shape);
        let mut stored = shape.clone();
        match self.for_shape(shape) {
            Self::Contiguous => return (array.clone(), view),
            Self::Unaligned => (stored, view.offset) = (vec![items.len() + 4], 1),
            Self::Transposed => {
                stored.reverse();
                view.strides = OperandSpec::contiguous(*dtype, &stored).strides;
                view.strides.reverse();
            }
            Self::Reversed => {
                view.strides.iter_mut().for_each(|stride| *stride = -*stride);
                view.offset = items.len() - 1;
            }
            Self::Strided => {
                stored[shape.len() - 1] *= 2;
                view.strides.iter_mut().for_each(|stride| *stride *= 2);
            }
            Self::Broadcast => (stored[0], view.strides[0]) = (1, 0),
        }
        view.buffer_len = stored.iter().product();
        let mut buffer = vec![spoiler(*dtype); view.buffer_len];
        each_index(shape, |index| {
            let steps = index.iter().zip(&view.strides).map(|(&at, stride)| at as isize * stride);
            buffer[view.offset.wrapping_add_signed(steps.sum())] = array.at(index);
        });
        (Array::new(*dtype, &stored, buffer), view)
    }

    /// Uploads `array`, and gives a view of it in this layout.
    pub fn upload(self, trial: &Trial<'_>, array: &Array) -> Result<Tensor, Problem> {
        let stored = trial.upload(&self.place(array).0)?;
        let view = |op, tensor: &Tensor, attrs| {
            trial.device.run(op, &[tensor], &attrs).map(|mut outputs| outputs.remove(0))
        };
        let slice = |axes: Vec<i64>, start: i64, stop: i64, step: i64| {
            let each = |value| vec![value; axes.len()];
            let bounds = Attrs::new().with("start", each(start)).with("stop", each(stop));
            view("slice", &stored, bounds.with("step", each(step)).with("axes", axes))
        };
        let (rank, len) = (array.rank() as i64, array.items.len() as i64);
        Ok(match self.for_shape(&array.shape) {
            Self::Contiguous => stored,
            Self::Unaligned => {
                let shape: Vec<i64> = array.shape.iter().map(|&extent| extent as i64).collect();
                let inner = slice(vec![0], 1, 1 + len, 1)?;
                view("reshape", &inner, Attrs::new().with("shape", shape))?
            }
            Self::Transposed => view("transpose", &stored, Attrs::new())?,
            Self::Reversed => slice((0..rank).collect(), -1, -1 - len, -1)?,
            Self::Strided => slice(vec![rank - 1], 0, 2 * len, 2)?,
            Self::Broadcast => stored.broadcast_to(&array.shape)?,
        })
    }

    fn for_shape(self, shape: &[usize]) -> Self {
        let has_no_view = shape.contains(&0) || (shape.is_empty() && self != Self::Unaligned);
        if has_no_view { Self::Contiguous } else { self }
    }
}
