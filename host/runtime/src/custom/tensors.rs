//! Which tensors can be the whole of a variable.

use registry_core::DType;
use registry_core::wgsl::{Interface, Parts, Scalar, Space, Variable};

use super::KernelValue;
use crate::scalars::Types;

pub fn bytes_of(dtype: DType, shape: &[usize]) -> usize {
    shape.iter().fold(dtype.size(), |bytes, &extent| bytes.saturating_mul(extent))
}

/// A buffer is often a struct around one array. A tensor for that member is one for the variable,
/// unless its numbers have to be converted.
pub fn unwrapped<'v>(
    interface: &Interface,
    variable: &Variable,
    value: &'v KernelValue,
) -> &'v KernelValue {
    let own = Types(interface).only_scalar(variable.ty).map(|it| it.dtype().unwrap_or(DType::U32));
    let is_as_declared = |inner: &KernelValue| match inner {
        KernelValue::Tensor(tensor) => own.is_none_or(|own| own == tensor.dtype()),
        inner => matches!(inner, KernelValue::Zeros(..)),
    };
    if let (Parts::Members(members), KernelValue::Fields(fields)) =
        (&interface.types[variable.ty].parts, value)
        && let ([member], [(name, inner)]) = (&members[..], &fields[..])
        && member.name == *name
        && interface.types[member.ty].name.starts_with("array<")
        && is_as_declared(inner)
    {
        return inner;
    }
    value
}

/// Refuses a tensor that can't be what the caller meant for a variable.
pub fn check_tensor(
    interface: &Interface,
    variable: &Variable,
    dtype: DType,
    shape: &[usize],
) -> Result<(), String> {
    let (types, declared, name) = (Types(interface), &interface.types[variable.ty], &variable.name);
    let wrong = |advice: &str| {
        Err(format!("`{name}` is {}, but its tensor is {dtype} {shape:?}: {advice}", declared.name))
    };
    let bytes = bytes_of(dtype, shape);
    let (only, is_raw) = (types.only_scalar(variable.ty), matches!(dtype, DType::U8 | DType::U32));
    let element = match declared.parts {
        Parts::Elements { ty, .. } => interface.types[ty].name.as_str(),
        _ => "",
    };
    // Its rows, or all its bytes, come out even only if the padding is left out.
    let lacks_padding = |&(packed, stride): &(usize, usize)| {
        (1..shape.len()).any(|axis| bytes_of(dtype, &shape[axis..]) == packed)
            || bytes.is_multiple_of(packed)
                && !bytes.is_multiple_of(stride)
                && bytes > stride
                && !is_raw
    };
    if let Some(wanted) = only.and_then(Scalar::dtype).filter(|&wanted| wanted != dtype)
        && !(is_raw && (types.has_struct(variable.ty) || declared.name.contains("atomic<")))
    {
        wrong(&format!("`cast` it to {wanted}"))
    } else if dtype == DType::Bool {
        wrong("`cast` it to u32, or to u8 if the kernel reads four flags from a word")
    } else if dtype.size() == 8 && !types.has_wide_scalar(variable.ty) && element != "vec2<u32>" {
        wrong("`cast` it to a 32-bit dtype, since the kernel would read halves of its elements")
    } else if matches!(variable.space, Space::Uniform | Space::Immediate)
        && !is_raw
        && only.is_none_or(|only| dtype.is_float() && only.dtype() != Some(dtype))
    {
        wrong("give its members by name, or its bits as u32")
    } else if let Some((packed, stride)) = types.padded_element(variable.ty).filter(lacks_padding) {
        wrong(&format!(
            "an element has {packed} bytes of numbers, and takes {stride} with its padding, as a vec3 takes the room of four"
        ))
    } else if bytes.next_multiple_of(4) < declared.bytes as usize {
        wrong(&format!("it needs at least {} bytes", declared.bytes))
    } else {
        Ok(())
    }
}
