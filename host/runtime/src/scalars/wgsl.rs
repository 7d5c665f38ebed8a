//! Lays out numbers in a WGSL kernel's `var<uniform>` or `var<immediate>`.

use std::sync::Arc;

use registry_core::{Attr, DType, DeviceError, OpSpec, OperandSpec};

use super::{Arguments, KernelScalar, Kind};
use crate::device::Device;

/// The 32-bit words of the variable, with zeros for its padding. The backend says what it declares.
pub(crate) fn for_wgsl(
    device: &Device,
    source: &Arc<[u8]>,
    entry: Option<&str>,
    numbers: &[KernelScalar],
) -> Result<Arguments, DeviceError> {
    if numbers.is_empty() {
        return Ok(Arguments::default());
    }
    let mut question = OpSpec::new("wgsl_parameters", Vec::new(), Vec::new());
    question.attrs.extend(entry.map(|entry| ("entry".to_owned(), Attr::Text(entry.to_owned()))));
    question.attachment = Some(Arc::clone(source));
    let words = match device.prepare(&question) {
        // Either nothing reads them, or the backend is about to refuse the kernel's bindings.
        Ok(answer) if answer.outputs.is_empty() => Ok(vec![0; numbers.len()]),
        Ok(answer) => lay_out(&answer.outputs, numbers),
        // To a backend that can't say, each number is one word of its own kind.
        Err(DeviceError::Unsupported(_)) => (0..).zip(numbers).map(untyped).collect(),
        Err(error) => return Err(error),
    };
    let words = words.map_err(DeviceError::Invalid)?;
    Ok(Arguments { sizes: vec![4; words.len()], bits: words })
}

fn untyped((word, number): (usize, &KernelScalar)) -> Result<u64, String> {
    number.encode(&format!("word {word}"), Kind::Untyped, 4)
}

fn lay_out(fields: &[OperandSpec], numbers: &[KernelScalar]) -> Result<Vec<u64>, String> {
    /// Far more than any device takes, so that a backend's mistake can't exhaust the memory.
    const MOST_BYTES: usize = 1 << 24;
    let name = |field: &OperandSpec| field.name.as_deref().unwrap_or("a scalar").to_owned();
    let start = |field: &OperandSpec| field.offset.min(MOST_BYTES) * field.dtype.size();
    let bytes = |field: &OperandSpec| (field.len().clamp(1, 2) * field.dtype.size()).min(8);
    let encode = |field: &OperandSpec, number: &KernelScalar| {
        let kind = match field.dtype {
            DType::I32 | DType::I64 => Kind::Signed,
            dtype if dtype.is_float() => Kind::Float,
            _ => Kind::Unsigned,
        };
        number.encode(&name(field), kind, bytes(field))
    };
    let words =
        fields.iter().map(|field| start(field) + bytes(field)).max().unwrap_or(0).div_ceil(4);
    if numbers.len() == fields.len() {
        let mut block = vec![0u8; 4 * words];
        for (field, number) in fields.iter().zip(numbers) {
            let encoded = encode(field, number)?.to_le_bytes();
            block[start(field)..][..bytes(field)].copy_from_slice(&encoded[..bytes(field)]);
        }
        Ok(block.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word).into()).collect())
    } else if numbers.len() == words {
        // The caller has laid the variable out, one number to a word, with its padding.
        let word = |(at, number): (usize, &KernelScalar)| match fields
            .binary_search_by_key(&(4 * at), start)
        {
            Ok(found) if bytes(&fields[found]) == 4 => encode(&fields[found], number),
            _ => untyped((at, number)),
        };
        numbers.iter().enumerate().map(word).collect()
    } else {
        let mut names: Vec<_> = fields.iter().take(8).map(name).collect();
        names.extend((fields.len() > names.len()).then(|| "...".to_owned()));
        let (given, wanted, names) = (numbers.len(), fields.len(), names.join(", "));
        Err(format!("{given} scalars were given, but the kernel takes {wanted}: {names}"))
    }
}

#[cfg(test)]
mod tests {
    use DType::{F16, F32, I64, U32};

    use super::*;

    /// The words for fields `p.0`, `p.1`, ... of these dtypes, at these offsets in bytes.
    fn words(fields: &[(DType, usize)], numbers: &[f64]) -> Result<Vec<u64>, String> {
        let field = |(at, &(dtype, offset)): (usize, &(DType, usize))| {
            let mut spec = OperandSpec::contiguous(dtype, &[]);
            (spec.offset, spec.name) = (offset / dtype.size(), Some(format!("p.{at}").into()));
            spec
        };
        let numbers: Vec<KernelScalar> = numbers.iter().map(|&number| number.into()).collect();
        lay_out(&fields.iter().enumerate().map(field).collect::<Vec<_>>(), &numbers)
    }

    const PADDED: &[(DType, usize)] = &[(F32, 0), (U32, 8), (U32, 12)];

    #[test]
    fn padding_is_filled_in_or_may_be_given() {
        let laid_out = Ok(vec![0x3f80_0000, 0, 2, 3]);
        assert_eq!(words(PADDED, &[1.0, 2.0, 3.0]), laid_out);
        assert_eq!(words(PADDED, &[1.0, 0.0, 2.0, 3.0]), laid_out);
    }

    #[test]
    fn narrow_and_wide_fields_take_their_own_bytes() {
        let block = words(&[(F16, 0), (F16, 2), (I64, 8)], &[1.0, -2.0, -2.0]);
        assert_eq!(block, Ok(vec![0xc000_3c00, 0, 0xffff_fffe, 0xffff_ffff]));
    }

    #[test]
    fn a_mistake_names_the_fields() {
        let message = |numbers| words(PADDED, numbers).unwrap_err();
        assert!(message(&[1.0]).ends_with("takes 3: p.0, p.1, p.2"));
        assert!(message(&[1.0, 2.0, -3.0]).contains("-3.0 doesn't fit `p.2`"));
    }
}
