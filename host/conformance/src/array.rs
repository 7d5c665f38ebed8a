//! Arrays on the host, in a form that holds every dtype's values exactly.

use std::fmt;

use half::{bf16, f16};
use registry_core::DType;

/// One element. A `bool` is the integer 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Value {
    Float(f64),
    Int(i64),
}

impl Value {
    /// The value of `dtype` that a cast of `number` gives.
    pub fn of(dtype: DType, number: f64) -> Self {
        Self::Float(number).cast(dtype)
    }

    pub fn float(self) -> f64 {
        match self {
            Self::Float(value) => value,
            Self::Int(value) => value as f64,
        }
    }

    pub fn int(self) -> i64 {
        match self {
            Self::Float(value) => value as i64,
            Self::Int(value) => value,
        }
    }

    pub fn is_true(self) -> bool {
        self.float() != 0.0
    }

    pub fn is_nan(self) -> bool {
        self.float().is_nan()
    }

    /// Floats round to nearest, floats saturate into integers, and integers wrap.
    pub fn cast(self, to: DType) -> Self {
        match (self, to) {
            (_, DType::Bool) => Self::Int(self.is_true().into()),
            (Self::Int(value), DType::F32) => Self::Float((value as f32).into()),
            _ if to.is_float() => Self::Float(round_to(to, self.float())),
            (Self::Float(value), DType::I32) => Self::Int((value as i32).into()),
            (Self::Float(value), DType::U32) => Self::Int((value as u32).into()),
            (Self::Float(value), DType::U8) => Self::Int((value as u8).into()),
            (Self::Float(value), DType::I8) => Self::Int((value as i8).into()),
            (Self::Int(value), DType::I8) => Self::Int((value as i8).into()),
            (Self::Int(value), DType::I32) => Self::Int((value as i32).into()),
            (Self::Int(value), DType::U32) => Self::Int((value as u32).into()),
            (Self::Int(value), DType::U8) => Self::Int((value as u8).into()),
            _ => Self::Int(self.int()),
        }
    }

    /// Its bits as a `dtype`, in the low end of the result.
    pub fn to_bits(self, dtype: DType) -> u64 {
        match dtype {
            DType::F16 => f16::from_f32(self.float() as f32).to_bits().into(),
            DType::BF16 => bf16::from_f32(self.float() as f32).to_bits().into(),
            DType::F32 => (self.float() as f32).to_bits().into(),
            DType::F64 => self.float().to_bits(),
            _ => self.int() as u64 & (u64::MAX >> (64 - 8 * dtype.size())),
        }
    }

    pub fn from_bits(dtype: DType, bits: u64) -> Self {
        match dtype {
            DType::F16 => Self::Float(f16::from_bits(bits as u16).into()),
            DType::BF16 => Self::Float(bf16::from_bits(bits as u16).into()),
            DType::F32 => Self::Float(f32::from_bits(bits as u32).into()),
            DType::F64 => Self::Float(f64::from_bits(bits)),
            DType::I32 => Self::Int((bits as i32).into()),
            DType::I8 => Self::Int((bits as i8).into()),
            _ => Self::Int(bits as i64),
        }
    }

    /// Appends its bytes as a `dtype`.
    pub fn encode(self, dtype: DType, bytes: &mut Vec<u8>) {
        let bits = self.to_bits(dtype);
        match dtype.size() {
            1 => bytes.push(bits as u8),
            2 => bytes.extend_from_slice(&(bits as u16).to_ne_bytes()),
            4 => bytes.extend_from_slice(&(bits as u32).to_ne_bytes()),
            _ => bytes.extend_from_slice(&bits.to_ne_bytes()),
        }
    }

    fn decode(dtype: DType, bytes: &[u8]) -> Self {
        let bits = match *bytes {
            [a] => a.into(),
            [a, b] => u16::from_ne_bytes([a, b]).into(),
            [a, b, c, d] => u32::from_ne_bytes([a, b, c, d]).into(),
            _ => bytemuck::pod_read_unaligned(bytes),
        };
        Self::from_bits(dtype, bits)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Float(value) if f64::from(value as f32) == value => {
                write!(f, "{:?}", value as f32)
            }
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Int(value) => write!(f, "{value}"),
        }
    }
}

/// The nearest value of a float dtype.
pub fn round_to(dtype: DType, value: f64) -> f64 {
    match dtype {
        DType::F16 => f16::from_f32(value as f32).into(),
        DType::BF16 => bf16::from_f32(value as f32).into(),
        DType::F32 => (value as f32).into(),
        _ => value,
    }
}

/// A row-major array.
#[derive(Clone, Debug)]
pub struct Array<T = Value> {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub items: Vec<T>,
}

/// Calls `visit` with each index of `shape`, in row-major order.
pub fn each_index(shape: &[usize], mut visit: impl FnMut(&[usize])) {
    let mut index = vec![0; shape.len()];
    for _ in 0..shape.iter().product() {
        visit(&index);
        let mut axis = shape.len();
        while axis > 0 {
            axis -= 1;
            index[axis] += 1;
            if index[axis] < shape[axis] {
                break;
            }
            index[axis] = 0;
        }
    }
}

/// The shape that all of `shapes` broadcast to.
pub fn broadcast<'a>(shapes: impl IntoIterator<Item = &'a [usize]>) -> Vec<usize> {
    let mut reversed = Vec::new();
    for shape in shapes {
        reversed.resize(reversed.len().max(shape.len()), 1);
        for (joint, &extent) in reversed.iter_mut().zip(shape.iter().rev()) {
            if *joint == 1 {
                *joint = extent;
            }
        }
    }
    reversed.reverse();
    reversed
}

impl<T: Copy> Array<T> {
    pub fn new(dtype: DType, shape: &[usize], items: Vec<T>) -> Self {
        assert_eq!(items.len(), shape.iter().product::<usize>(), "items for {shape:?}");
        Self { dtype, shape: shape.to_vec(), items }
    }

    pub fn from_fn(dtype: DType, shape: &[usize], mut item: impl FnMut(&[usize]) -> T) -> Self {
        let mut items = Vec::new();
        each_index(shape, |index| items.push(item(index)));
        Self::new(dtype, shape, items)
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// Where the item at `index` lies, once this array is broadcast to the index's rank.
    pub fn position(&self, index: &[usize]) -> usize {
        let skipped = index.len() - self.shape.len();
        let (mut position, mut axis) = (0, 0);
        while axis < self.shape.len() {
            if self.shape[axis] != 1 {
                position = position * self.shape[axis] + index[skipped + axis];
            }
            axis += 1;
        }
        position
    }

    pub fn at(&self, index: &[usize]) -> T {
        self.items[self.position(index)]
    }

    pub fn map<U: Copy>(&self, f: impl FnMut(T) -> U) -> Array<U> {
        Array::new(self.dtype, &self.shape, self.items.iter().copied().map(f).collect())
    }

    pub fn reshaped(&self, shape: &[usize]) -> Self {
        Self::new(self.dtype, shape, self.items.clone())
    }

    /// Axis `i` of the result is axis `order[i]` of this array.
    pub fn permuted(&self, order: &[usize]) -> Self {
        if order.is_sorted() {
            return self.clone();
        }
        let shape: Vec<usize> = order.iter().map(|&axis| self.shape[axis]).collect();
        let mut source = vec![0; self.rank()];
        Self::from_fn(self.dtype, &shape, |index| {
            for (&axis, &at) in order.iter().zip(index) {
                source[axis] = at;
            }
            self.at(&source)
        })
    }

    pub fn swapped(&self, a: usize, b: usize) -> Self {
        let mut order: Vec<usize> = (0..self.rank()).collect();
        order.swap(a, b);
        self.permuted(&order)
    }
}

impl Array {
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Self {
        let items = bytes.chunks(dtype.size()).map(|item| Value::decode(dtype, item));
        Self::new(dtype, shape, items.collect())
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.items.len() * self.dtype.size());
        for item in &self.items {
            item.encode(self.dtype, &mut bytes);
        }
        bytes
    }

    pub fn floats(&self) -> Vec<f64> {
        self.items.iter().map(|item| item.float()).collect()
    }
}
