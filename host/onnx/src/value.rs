//! What flows between nodes: short lists of integers on the host, and tensors on the device.

use std::sync::Arc;

use registry_core::DType;
use registry_runtime::{Device, Tensor};

use crate::ElementType;
use crate::stop::{Result, Stop, invalid, unsupported};

/// The most integers that a value on the host has. Shapes are shorter.
pub(crate) const MOST_ON_HOST: usize = 64;

#[derive(Clone, Debug)]
pub(crate) struct Value {
    pub element: ElementType,
    pub data: Data,
}

#[derive(Clone, Debug)]
pub(crate) enum Data {
    Host(Integers),
    Device {
        tensor: Tensor,
        /// Whether it follows from weights and shapes alone, and so can be read while recording.
        is_constant: bool,
    },
}

/// A scalar or a vector of `i64`, `i32` or `bool`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Integers {
    pub values: Arc<[i64]>,
    /// The shape of a vector.
    length: Option<[usize; 1]>,
}

impl Integers {
    pub fn shape(&self) -> &[usize] {
        self.length.as_ref().map_or(&[], |length| length)
    }
}

/// The dtype that holds `element` on `device`.
pub(crate) fn held(element: ElementType, device: &Device) -> Result<DType> {
    element
        .dtype_on(device)
        .ok_or_else(|| Stop::Unsupported(format!("the device has no {element}")))
}

impl Value {
    pub fn fits_host(element: ElementType, shape: &[usize]) -> bool {
        matches!(element, ElementType::I64 | ElementType::I32 | ElementType::BOOL)
            && matches!(shape, [] | [0..=MOST_ON_HOST])
    }

    /// A vector on the host, or a scalar if `rank` is 0.
    pub fn host(element: ElementType, rank: usize, values: impl IntoIterator<Item = i64>) -> Self {
        let values: Arc<[i64]> = values.into_iter().map(|value| element.wrap(value)).collect();
        let length = (rank > 0).then_some([values.len()]);
        Self { element, data: Data::Host(Integers { values, length }) }
    }

    pub fn device(element: ElementType, tensor: Tensor) -> Self {
        Self { element, data: Data::Device { tensor, is_constant: false } }
    }

    /// This, marked as a constant if `is_so`.
    pub fn constant_if(mut self, is_so: bool) -> Self {
        if let Data::Device { is_constant, .. } = &mut self.data {
            *is_constant |= is_so;
        }
        self
    }

    pub fn is_constant(&self) -> bool {
        !matches!(self.data, Data::Device { is_constant: false, .. })
    }

    pub fn on_host(&self) -> Option<&Integers> {
        match &self.data {
            Data::Host(integers) => Some(integers),
            Data::Device { .. } => None,
        }
    }

    pub fn shape(&self) -> &[usize] {
        match &self.data {
            Data::Host(integers) => integers.shape(),
            Data::Device { tensor, .. } => tensor.shape(),
        }
    }

    pub fn tensor(&self, device: &Device) -> Result<Tensor> {
        match &self.data {
            Data::Host(integers) => uploaded(&integers.values, self.element, self.shape(), device),
            Data::Device { tensor, .. } => Ok(tensor.clone()),
        }
    }

    /// The same value on `device`, in the dtype that holds its type there.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        let Data::Device { tensor, is_constant } = &self.data else { return Ok(self.clone()) };
        if tensor.device() == device {
            return Ok(self.clone());
        }
        let dtype = held(self.element, device)?;
        let moved = if dtype != tensor.dtype() {
            uploaded(&self.integers()?, self.element, self.shape(), device)?
        } else if tensor.len() == 1 {
            // The compiler knows the value of a single number that is uploaded whole.
            device.upload_bytes(dtype, self.shape(), &tensor.to_bytes()?)?
        } else {
            tensor.to_device(device)?
        };
        Ok(Self::device(self.element, moved).constant_if(*is_constant))
    }

    /// Its integers. Those on the device are waited for.
    pub fn integers(&self) -> Result<Vec<i64>> {
        match &self.data {
            Data::Host(integers) => Ok(integers.values.to_vec()),
            Data::Device { tensor, .. } => Ok(match tensor.dtype() {
                DType::I64 => tensor.to_vec()?,
                DType::U32 => tensor.to_vec::<u32>()?.into_iter().map(i64::from).collect(),
                dtype if dtype.is_float() => {
                    return invalid(format!("{dtype} is not an integer type"));
                }
                _ => tensor.cast(DType::I32)?.to_vec::<i32>()?.into_iter().map(i64::from).collect(),
            }),
        }
    }

    /// Its numbers, of whichever type.
    pub fn floats(&self) -> Result<Vec<f64>> {
        match &self.data {
            Data::Device { tensor, .. } if tensor.dtype() == DType::F64 => Ok(tensor.to_vec()?),
            Data::Device { tensor, .. } if tensor.dtype().is_float() => {
                Ok(tensor.cast(DType::F32)?.to_vec::<f32>()?.into_iter().map(f64::from).collect())
            }
            _ => Ok(self.integers()?.into_iter().map(|value| value as f64).collect()),
        }
    }
}

fn uploaded(
    values: &[i64],
    element: ElementType,
    shape: &[usize],
    device: &Device,
) -> Result<Tensor> {
    let dtype = held(element, device)?;
    let mut bytes = vec![0; values.len() * dtype.size()];
    for (place, &value) in bytes.chunks_mut(dtype.size()).zip(values) {
        store(value, element, place)?;
    }
    Ok(device.upload_bytes(dtype, shape, &bytes)?)
}

/// Writes `value` as an element of the dtype that holds `element`, which is as long as `place`.
pub(crate) fn store(value: i64, element: ElementType, place: &mut [u8]) -> Result<()> {
    if element == ElementType::I64 && place.len() == 4 && i32::try_from(value).is_err() {
        return unsupported(format!("the device has no i64, and {value} doesn't fit i32"));
    }
    place.copy_from_slice(&value.to_le_bytes()[..place.len()]);
    Ok(())
}
