//! Lays out numbers in a WGSL kernel's `var<uniform>` or `var<immediate>`.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use registry_core::DeviceError;
use registry_wgsl::{Capabilities, Field, Parameters, ScalarKind, with_shader};

use super::{Arguments, KernelScalar, Kind};

/// Each new value of a scalar makes a new plan, which should not cost a parse.
const REMEMBERED_KERNELS: usize = 32;

/// A kernel, and the one variable that its scalars fill, if it has just one.
struct Declaration {
    source: Arc<[u8]>,
    entry: Option<String>,
    parameters: Option<Parameters>,
}

thread_local! {
    /// The latest first. A cache for each thread needs no lock, so it is safe across a fork.
    static RECENT: RefCell<VecDeque<Rc<Declaration>>> = const { RefCell::new(VecDeque::new()) };
}

/// The 32-bit words of the variable, with zeros for its padding.
pub(crate) fn for_wgsl(
    source: &Arc<[u8]>,
    entry: Option<&str>,
    numbers: &[KernelScalar],
) -> Result<Arguments, DeviceError> {
    let words = if numbers.is_empty() {
        Vec::new()
    } else if let Some(parameters) = &declaration(source, entry)?.parameters {
        lay_out(parameters, numbers).map_err(DeviceError::Invalid)?
    } else {
        // Either nothing reads them, or the backend is about to refuse the kernel's bindings.
        vec![0; numbers.len()]
    };
    Ok(Arguments { sizes: vec![4; words.len()], bits: words })
}

fn declaration(source: &Arc<[u8]>, entry: Option<&str>) -> Result<Rc<Declaration>, DeviceError> {
    let is_it =
        |known: &Rc<Declaration>| known.entry.as_deref() == entry && known.source == *source;
    // The cache is gone if a kernel runs while its thread is ending.
    let known = RECENT.try_with(|recent| {
        let at = recent.borrow().iter().position(is_it)?;
        recent.borrow_mut().remove(at)
    });
    let found = match known {
        Ok(Some(known)) => known,
        _ => Rc::new(Declaration {
            source: source.clone(),
            entry: entry.map(Into::into),
            parameters: read(&String::from_utf8_lossy(source), entry)?,
        }),
    };
    let _ = RECENT.try_with(|recent| {
        recent.borrow_mut().push_front(found.clone());
        recent.borrow_mut().truncate(REMEMBERED_KERNELS);
    });
    Ok(found)
}

fn read(source: &str, entry: Option<&str>) -> Result<Option<Parameters>, registry_wgsl::Error> {
    // Whether the device has what the kernel uses is for its backend to say.
    with_shader(source, entry, Capabilities::all(), |shader| {
        match shader.parameter_variables().collect::<Vec<_>>()[..] {
            [only] => shader.parameters(only).map(Some),
            _ => Ok(None),
        }
    })?
}

fn lay_out(parameters: &Parameters, numbers: &[KernelScalar]) -> Result<Vec<u64>, String> {
    let Parameters { name, fields, words } = parameters;
    let encode = |field: &Field, number: &KernelScalar| {
        let kind = match field.kind {
            ScalarKind::Float => Kind::Float,
            ScalarKind::Sint => Kind::Signed,
            _ => Kind::Unsigned,
        };
        number.encode(&field.name, kind, field.bytes)
    };
    if numbers.len() == fields.len() {
        let mut block = vec![0u8; 4 * words];
        for (field, number) in fields.iter().zip(numbers) {
            let bytes = encode(field, number)?.to_le_bytes();
            block[field.offset..][..field.bytes].copy_from_slice(&bytes[..field.bytes]);
        }
        Ok(block.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word).into()).collect())
    } else if numbers.len() == *words {
        // The caller has laid the variable out, one number to a word, with its padding.
        let word = |(at, number): (usize, &KernelScalar)| match fields
            .binary_search_by_key(&(4 * at), |field| field.offset)
        {
            Ok(found) if fields[found].bytes == 4 => encode(&fields[found], number),
            _ => number.encode(&format!("word {at} of {name}"), Kind::Untyped, 4),
        };
        numbers.iter().enumerate().map(word).collect()
    } else {
        let mut names: Vec<_> = fields.iter().take(8).map(|field| field.name.as_str()).collect();
        names.extend((fields.len() > names.len()).then_some("..."));
        let (given, wanted) = (numbers.len(), fields.len());
        Err(format!(
            "{given} scalars were given, but the kernel takes {wanted}: {}",
            names.join(", ")
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(members: &str, numbers: &[f64]) -> Result<Vec<u64>, DeviceError> {
        let source = format!(
            "enable f16; struct P {{ {members} }} @group(0) @binding(0) var<uniform> p: P;
             @compute @workgroup_size(1) fn main() {{ let all = p; }}"
        );
        let numbers: Vec<KernelScalar> = numbers.iter().map(|&number| number.into()).collect();
        for_wgsl(&source.as_bytes().into(), None, &numbers).map(|arguments| arguments.bits)
    }

    #[test]
    fn padding_is_filled_in_or_may_be_given() {
        let laid_out = Ok(vec![0x3f80_0000, 0, 2, 3]);
        assert_eq!(words("a: f32, b: vec2u", &[1.0, 2.0, 3.0]), laid_out);
        assert_eq!(words("a: f32, b: vec2u", &[1.0, 0.0, 2.0, 3.0]), laid_out);
        let columns = words("m: mat2x3f", &[0.0, 0.0, 2.0, 2.0, 0.0, 0.0]);
        assert_eq!(columns, Ok(vec![0, 0, 0x4000_0000, 0, 0x4000_0000, 0, 0, 0]));
    }

    #[test]
    fn narrow_and_wide_fields_take_their_own_bytes() {
        let block = words("a: f16, b: f16, c: i64", &[1.0, -2.0, -2.0]);
        assert_eq!(block, Ok(vec![0xc000_3c00, 0, 0xffff_fffe, 0xffff_ffff]));
    }

    #[test]
    fn a_mistake_names_the_fields() {
        let message = |numbers| words("a: f32, b: vec2u", numbers).unwrap_err().to_string();
        assert!(message(&[1.0]).ends_with("takes 3: p.a, p.b.x, p.b.y"));
        assert!(message(&[1.0, 2.0, -3.0]).contains("-3.0 doesn't fit `p.b.y`"));
    }
}
