//! Python's values as those of a WGSL kernel's variables.

use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyMapping, PyMemoryView, PySequence, PyString};
use registry_host::wgsl::{Interface, Parts, Space, Type};
use registry_host::{self as host, KernelBindings, KernelScalar, KernelValue};

use crate::handle::Tensor;
use crate::values::{self, Number};
use crate::{arrays, error};

type Object<'py> = Bound<'py, PyAny>;

/// Types nest no deeper, and a list that holds itself would go on for ever.
const MOST_DEPTH: usize = 260;

pub fn of(
    device: &host::Device,
    interface: &Interface,
    given: &[(String, Object<'_>)],
) -> PyResult<KernelBindings> {
    let mut bindings = KernelBindings::new();
    for (name, value) in given {
        let variable = interface.variables.iter().find(|variable| variable.name == *name);
        let declared = variable.map(|it| (it.space, &interface.types[it.ty]));
        let is_whole =
            |outer: &str| name.strip_prefix(outer).is_some_and(|rest| rest.starts_with('.'));
        if let Some((outer, _)) = given.iter().find(|(outer, _)| is_whole(outer)) {
            return Err(error::argument(
                value.py(),
                "wgsl",
                &format!("`{name}` is given twice: `{outer}` holds it"),
            ));
        } else if let Some(variable) = variable.filter(|_| is_array(value).unwrap_or(false)) {
            check_record(interface, variable.ty, name, &value.getattr("dtype")?)?;
        }
        bindings.set(name, whole(device, name, value, declared)?);
    }
    Ok(bindings)
}

/// The number is passed on exactly, and takes its type from the kernel's declaration.
pub fn number(value: &Object<'_>) -> PyResult<Option<KernelScalar>> {
    // `Number` has no room for the upper half of a `u64`.
    if let Ok(value) = value.extract::<u64>() {
        return Ok(Some(value.into()));
    }
    Ok(Number::of(value)?.map(|number| match number {
        Number::Bool(value) => value.into(),
        Number::Int(value) => value.into(),
        Number::Float(value) => value.into(),
    }))
}

/// Refuses a structured dtype whose records, or whose fields of the same names, lie differently.
fn check_record(interface: &Interface, ty: usize, name: &str, dtype: &Object<'_>) -> PyResult<()> {
    let fields = dtype.getattr("fields")?;
    let wrong = |problem: String| {
        Err(error::argument(dtype.py(), "wgsl", &format!("the records for `{name}` {problem}")))
    };
    match &interface.types[ty].parts {
        _ if fields.is_none() => Ok(()),
        Parts::Elements { ty, stride, .. }
            if interface.types[*ty].bytes > 8
                || matches!(interface.types[*ty].parts, Parts::Members(_)) =>
        {
            let size: u32 = dtype.getattr("itemsize")?.extract()?;
            if size != *stride {
                return wrong(format!("take {size} bytes each, and its elements {stride}"));
            }
            if matches!(interface.types[*ty].parts, Parts::Members(_)) {
                check_record(interface, *ty, name, dtype)
            } else {
                Ok(())
            }
        }
        Parts::Members(members) => {
            if let [only] = &members[..]
                && !fields.contains(&only.name)?
            {
                return check_record(interface, only.ty, name, dtype);
            }
            for member in members {
                let Ok(field) = fields.get_item(&member.name) else { continue };
                let (size, offset): (u32, u32) = (
                    field.get_item(0)?.getattr("itemsize")?.extract()?,
                    field.get_item(1)?.extract()?,
                );
                let (declared, at) = (&interface.types[member.ty], member.offset);
                let is_misfit =
                    matches!(declared.parts, Parts::Scalar(_)) && size != declared.bytes;
                if offset != at || is_misfit {
                    return wrong(format!(
                        "have {size} bytes of `{}` at {offset}, where the kernel has {} at {at}",
                        member.name, declared.name
                    ));
                }
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

fn is_array(value: &Object<'_>) -> PyResult<bool> {
    value.hasattr("__array_interface__")
}

fn has_records(value: &Object<'_>) -> PyResult<bool> {
    Ok(is_array(value)? && !value.getattr("dtype")?.getattr("names")?.is_none())
}

fn is_bytes(value: &Object<'_>) -> bool {
    value.is_instance_of::<PyBytes>()
        || value.is_instance_of::<PyByteArray>()
        || value.is_instance_of::<PyMemoryView>()
}

fn is_sequence(value: &Object<'_>) -> bool {
    value.cast::<PySequence>().is_ok() && !is_bytes(value) && !value.is_instance_of::<PyString>()
}

/// What only a whole variable can be: bytes, or an array to upload.
fn whole(
    device: &host::Device,
    name: &str,
    value: &Object<'_>,
    declared: Option<(Space, &Type)>,
) -> PyResult<KernelValue> {
    let Some((space, ty)) = declared.filter(|_| !value.is_instance_of::<Tensor>()) else {
        return part(name, value, 0);
    };
    let mut is_bytes = is_bytes(value);
    if is_array(value)? {
        let dtype = value.getattr("dtype")?;
        let is_record = has_records(value)?;
        if matches!(space, Space::Read | Space::ReadWrite) && !is_record {
            return Ok(arrays::upload("wgsl", device, value, None)?.into());
        }
        // As for a tensor, words that cover a struct are its bits.
        let size: usize = value.getattr("nbytes")?.extract()?;
        let covers = matches!(ty.parts, Parts::Members(_)) && size >= ty.bytes as usize;
        is_bytes = is_record
            || dtype.eq("uint8")? && value.getattr("ndim")?.gt(0)?
            || dtype.eq("uint32")? && covers;
    }
    if !is_bytes {
        return part(name, value, 0);
    }
    let bytes = PyMemoryView::from(value)?.call_method0("tobytes")?;
    Ok(KernelValue::Bytes(bytes.cast::<PyBytes>()?.as_bytes().to_vec()))
}

/// What `(shape, dtype)` stands for. A pair of numbers or of lists is a value.
fn zeros(name: &str, value: &Object<'_>) -> PyResult<Option<KernelValue>> {
    let Ok((shape, dtype)) = value.extract::<(Object<'_>, Object<'_>)>() else { return Ok(None) };
    if !(dtype.is_instance_of::<PyString>() || dtype.is_callable() || dtype.hasattr("kind")?) {
        return Ok(None);
    }
    let wrong = |problem: String| error::argument(value.py(), "wgsl", &problem);
    let counts = shape.extract().map(|len| vec![len]).or_else(|_| shape.extract());
    let counts =
        counts.map_err(|_| wrong(format!("the shape for `{name}` is counts, not {shape:?}")))?;
    let dtype = values::dtype(&dtype).map_err(|_| {
        wrong(format!(
            "zeros for `{name}` need a tensor's dtype, not {dtype:?}: u32 suits any struct"
        ))
    })?;
    Ok(Some(KernelValue::Zeros(dtype, counts)))
}

/// The members of a mapping, a named tuple, a dataclass or one of NumPy's records.
fn members<'py>(value: &Object<'py>) -> PyResult<Option<Vec<(String, Object<'py>)>>> {
    let member = |name: PyResult<Object<'py>>| {
        let name: String = name?.extract()?;
        let found = if is_array(value)? { value.get_item(&name) } else { value.getattr(&name) };
        Ok((name, found?))
    };
    let members: PyResult<_> = if let Ok(mapping) = value.cast::<PyMapping>() {
        mapping.items()?.extract()
    } else if let Some(names) = value.getattr_opt("_fields")? {
        names.try_iter()?.map(member).collect()
    } else if value.hasattr("__dataclass_fields__")? {
        let fields = value.py().import("dataclasses")?.call_method1("fields", (value,))?;
        fields.try_iter()?.map(|field| member(field?.getattr("name"))).collect()
    } else if has_records(value)? && value.getattr("ndim")?.eq(0)? {
        value.getattr("dtype")?.getattr("names")?.try_iter()?.map(member).collect()
    } else {
        return Ok(None);
    };
    members.map(Some)
}

/// The first tensor among the values, or else among their members.
pub fn first_tensor<'py>(given: &[(String, Object<'py>)]) -> Option<Bound<'py, Tensor>> {
    // A value that can't be read is reported when it is bound.
    let members = given.iter().filter_map(|(_, value)| members(value).ok()?).flatten();
    given.iter().cloned().chain(members).find_map(|(_, value)| value.cast_into().ok())
}

fn part(name: &str, value: &Object<'_>, depth: usize) -> PyResult<KernelValue> {
    let py = value.py();
    if depth > MOST_DEPTH {
        Err(error::argument(py, "wgsl", &format!("the value for `{name}` nests too deeply")))
    } else if let Ok(tensor) = value.cast::<Tensor>() {
        Ok(tensor.get().host(py)?.into())
    } else if let Some(number) = number(value)? {
        Ok(number.into())
    } else if let Some(zeros) = zeros(name, value)? {
        Ok(zeros)
    } else if let Some(members) = members(value)? {
        let member = |(key, value): (String, Object<'_>)| {
            part(&format!("{name}.{key}"), &value, depth + 1).map(|value| (key, value))
        };
        members.into_iter().map(member).collect::<PyResult<_>>().map(KernelValue::Fields)
    } else if is_array(value)? && !has_records(value)? {
        part(name, &value.call_method0("tolist")?, depth + 1)
    } else if is_array(value)? || is_sequence(value) {
        value
            .try_iter()?
            .map(|item| part(name, &item?, depth + 1))
            .collect::<PyResult<_>>()
            .map(KernelValue::List)
    } else {
        let kind = value.get_type().name()?;
        let problem =
            format!("`{name}` takes a tensor, an array, numbers or a dict of members, not {kind}");
        Err(error::argument(py, "wgsl", &problem))
    }
}
