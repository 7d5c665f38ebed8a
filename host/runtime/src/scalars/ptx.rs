//! Converts numbers to the types in a PTX kernel's list of parameters.

use registry_core::DeviceError;

use super::{Arguments, KernelScalar, Kind};

struct Parameter<'a> {
    name: &'a str,
    kind: Kind,
    bytes: usize,
}

/// The scalars that follow a pointer for each of `tensors`.
pub(crate) fn for_ptx(
    source: &[u8],
    entry: Option<&str>,
    tensors: usize,
    numbers: &[KernelScalar],
) -> Result<Arguments, DeviceError> {
    // The backend explains that an entry is needed.
    let Some(entry) = entry.filter(|_| !numbers.is_empty()) else {
        return Ok(Arguments::default());
    };
    let text = without_comments(&String::from_utf8_lossy(source));
    let convert = || {
        let list = parameter_list(&text, entry)
            .ok_or_else(|| format!("the PTX has no kernel named `{entry}`"))?;
        let declared: Vec<&str> = list.split(',').filter(|item| !item.trim().is_empty()).collect();
        if declared.len() != tensors + numbers.len() {
            return Err(format!(
                "`{entry}` takes {} parameters, but {tensors} tensors and {} scalars were given",
                declared.len(),
                numbers.len()
            ));
        }
        let mut arguments = Arguments::default();
        for (declaration, number) in declared[tensors..].iter().zip(numbers) {
            let Parameter { name, kind, bytes } = parameter(declaration).ok_or_else(|| {
                format!("a scalar can't fill `{}`: it has 1, 2, 4 or 8 bytes", declaration.trim())
            })?;
            arguments.bits.push(number.encode(name, kind, bytes)?);
            arguments.sizes.push(bytes);
        }
        Ok(arguments)
    };
    convert().map_err(DeviceError::Invalid)
}

/// Strings go too, since the path in a `.file` directive may look like the start of a comment.
fn without_comments(mut rest: &str) -> String {
    let mut kept = String::new();
    while let Some(at) = rest.find(['/', '"']) {
        let mut skipped = [("//", "\n"), ("/*", "*/"), ("\"", "\"")].into_iter();
        let (start, end) = skipped.find(|it| rest[at..].starts_with(it.0)).unwrap_or(("/", ""));
        kept.extend([&rest[..at], " "]);
        rest = rest[at + start.len()..].split_once(end).map_or("", |(_, after)| after);
    }
    kept + rest
}

/// What lies between the brackets of `.entry NAME(...)`, which a kernel with no parameters may omit.
fn parameter_list<'a>(text: &'a str, entry: &str) -> Option<&'a str> {
    text.split(".entry").skip(1).find_map(|kernel| {
        let after = kernel.trim_start().strip_prefix(entry)?.trim_start();
        match after.strip_prefix('(') {
            Some(list) => Some(list.split_once(')')?.0),
            None => after.starts_with(['{', '.']).then_some(""),
        }
    })
}

/// Reads a declaration such as `.param .f32 scale` or `.param .align 2 .b8 half[2]`.
fn parameter(declaration: &str) -> Option<Parameter<'_>> {
    let (head, count) = match declaration.split_once('[') {
        Some((head, count)) => (head, count.trim().strip_suffix(']')?.trim().parse().ok()?),
        None => (declaration, 1usize),
    };
    let (directives, name) = head.trim().rsplit_once(char::is_whitespace)?;
    let (kind, bits) = directives.split('.').find_map(|word| {
        let (letter, bits) = word.trim().split_at_checked(1)?;
        let kind = match letter {
            "f" => Kind::Float,
            "s" => Kind::Signed,
            // Compilers declare a signed integer as `.u32` too.
            "u" => Kind::Integer,
            "b" => Kind::Untyped,
            _ => return None,
        };
        Some((kind, bits.parse::<usize>().ok()?))
    })?;
    let (kind, bytes) =
        (if count == 1 { kind } else { Kind::Untyped }, (bits / 8).checked_mul(count)?);
    matches!(bytes, 1 | 2 | 4 | 8).then_some(Parameter { name, kind, bytes })
}

#[cfg(test)]
mod tests {
    use super::*;

    const PTX: &str = r#".file 1 "/a/*/b.cu"
        // .entry scale(.param .u32 wrong)
        .visible .entry scale2(.param .u64 x, .param .align 4 .b8 large[12]) { ret; }
        .visible .entry scale (
            .param .u64 .ptr.global.align 16 x, /* the output, as (a, b) */
            .param .f32 by, .param.u64 n, .param .u32 shift, .param .align 2 .b8 half[2]
        ) { ret; }"#;

    fn convert(entry: &str, numbers: &[KernelScalar]) -> Result<Arguments, DeviceError> {
        for_ptx(PTX.as_bytes(), Some(entry), 1, numbers)
    }

    #[test]
    fn each_number_takes_its_parameters_type_and_size() {
        let arguments =
            convert("scale", &[10.into(), 7.0.into(), (-1).into(), 1.0.into()]).unwrap();
        assert_eq!(arguments.bits, [0x4120_0000, 7, 0xffff_ffff, 0x3c00]);
        assert_eq!(arguments.sizes, [4, 8, 4, 2]);
    }

    #[test]
    fn mistakes_are_explained() {
        let message =
            |entry, count| convert(entry, &vec![0.5.into(); count]).unwrap_err().to_string();
        assert!(message("scale", 4).contains("0.5 doesn't fit `n`"));
        assert!(message("scale", 3).contains("takes 5 parameters"));
        assert!(message("scale2", 1).contains("large[12]"));
        assert!(message("scal", 1).contains("no kernel named `scal`"));
    }
}
