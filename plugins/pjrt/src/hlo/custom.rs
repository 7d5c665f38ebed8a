//! A user's StableHLO module as a kernel.
//!
//! Libraries check only the byte size of an argument, so the signature is read and checked here.
//! The user's `@main` is then renamed, and called from one that takes and gives flat buffers.

use std::ops::Range;

use registry_core::{DType, DeviceError, MAX_RANK, OpSpec, OperandSpec};

use super::module::{Type, element, list};
use super::{Port, Program};

const RENAMED: &str = "@registry_host_kernel";

/// The `@main` of a module.
struct Main {
    /// Where its `func.func` is.
    keyword: usize,
    name: Range<usize>,
    inputs: Vec<Type>,
    outputs: Vec<Type>,
}

/// The program of a `stablehlo` op, and its outputs. Every line keeps its number.
pub fn custom_kernel(op: &OpSpec) -> Result<(Program, Vec<OperandSpec>), DeviceError> {
    op.only_attrs(&[])?;
    let source = op.attachment.as_deref().and_then(|bytes| std::str::from_utf8(bytes).ok());
    let source = source.ok_or_else(|| DeviceError::Compile {
        line: None,
        log: "a StableHLO kernel must be UTF-8 text, not bytecode".into(),
    })?;
    let source = &with_plain_line_ends(source);
    let main = read_main(&without_comments_or_strings(source))?;
    let given: Vec<_> =
        op.inputs.iter().map(|input| Type::new(input.dtype, &input.shape)).collect();
    if given != main.inputs {
        let (takes, given) = (list(&main.inputs), list(&given));
        return Err(DeviceError::Invalid(format!(
            "@main takes ({takes}), but was given ({given})"
        )));
    }
    let outputs: Vec<_> =
        main.outputs.iter().map(|ty| OperandSpec::contiguous(ty.dtype, &ty.shape)).collect();
    let text = [
        &source[..main.keyword],
        &flat_main(&op.inputs, &outputs),
        &source[main.keyword..main.name.start],
        RENAMED,
        &source[main.name.end..],
    ];
    let program = Program {
        text: text.concat().into(),
        arguments: (0..op.inputs.len()).map(Port::Input).collect(),
        results: outputs.iter().map(OperandSpec::len).enumerate().collect(),
        raises: false,
        words: Vec::new(),
        wants_tuning: source.contains("stablehlo.convolution"),
    };
    Ok((program, outputs))
}

/// A compiler's log as an error, with the first line that it blames.
pub fn compile_error(log: String) -> DeviceError {
    // MLIR writes a place as `FILE:LINE:COLUMN`.
    let fields: Vec<_> = log.split(':').collect();
    let line = fields.windows(2).find_map(|pair| {
        pair[0].parse().ok().filter(|_| pair[1].starts_with(|c: char| c.is_ascii_digit()))
    });
    DeviceError::Compile { line, log }
}

/// A `@main` on one line, which reshapes to and from the user's.
fn flat_main(inputs: &[OperandSpec], outputs: &[OperandSpec]) -> String {
    let flat = |view: &OperandSpec| Type::new(view.dtype, &[view.buffer_len]);
    let shaped = |view: &OperandSpec| Type::new(view.dtype, &view.shape);
    let names = |prefix: &str, count: usize| list((0..count).map(|at| format!("%{prefix}{at}")));
    let parameters =
        list(inputs.iter().enumerate().map(|(at, view)| format!("%a{at}: {}", flat(view))));
    let results = list(outputs.iter().map(flat));

    let mut text = format!("func.func @main({parameters}) -> ({results}) {{ ");
    for (at, view) in inputs.iter().enumerate() {
        let (len, used) = (view.len(), Type::new(view.dtype, &[view.len()]));
        text += &format!("%b{at} = stablehlo.slice %a{at} [0:{len}] : ({}) -> {used} ", flat(view));
        text += &format!("%c{at} = stablehlo.reshape %b{at} : ({used}) -> {} ", shaped(view));
    }
    text += &format!(
        "{} = func.call {RENAMED}({}) : ({}) -> ({}) ",
        names("d", outputs.len()),
        names("c", inputs.len()),
        list(inputs.iter().map(shaped)),
        list(outputs.iter().map(shaped)),
    );
    for (at, view) in outputs.iter().enumerate() {
        text +=
            &format!("%e{at} = stablehlo.reshape %d{at} : ({}) -> {} ", shaped(view), flat(view));
    }
    text + &format!("func.return {} : {results} }} ", names("e", outputs.len()))
}

/// `source` with LF for each CR LF or CR, and no byte order mark, as MLIR expects.
fn with_plain_line_ends(source: &str) -> String {
    source.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

/// `source` with comments and the insides of strings blanked, and every byte where it was.
fn without_comments_or_strings(source: &str) -> String {
    let (mut in_string, mut in_comment, mut escaped) = (false, false, false);
    let bytes = source.as_bytes();
    let blank = |(at, &byte): (usize, &u8)| {
        let hidden = in_string || in_comment;
        match byte {
            b'\n' => (in_string, in_comment) = (false, false),
            b'"' if !in_comment && !escaped => in_string = !in_string,
            b'/' if !in_string && bytes.get(at + 1) == Some(&b'/') => in_comment = true,
            _ => {}
        }
        escaped = in_string && byte == b'\\' && !escaped;
        let keep = byte == b'\n' || (byte.is_ascii() && !hidden && !in_comment);
        if keep { byte as char } else { ' ' }
    };
    bytes.iter().enumerate().map(blank).collect()
}

fn read_main(code: &str) -> Result<Main, DeviceError> {
    let found = code.match_indices("func.func").find_map(|(keyword, word)| {
        let rest = code[keyword + word.len()..].trim_start();
        let name = rest.strip_prefix("public").unwrap_or(rest).trim_start();
        let after = name.strip_prefix("@main")?;
        let span = code.len() - name.len()..code.len() - after.len();
        Some((keyword, span, after.trim_start().strip_prefix('(')?))
    });
    let (keyword, name, rest) = found.ok_or_else(|| DeviceError::Compile {
        line: None,
        log: "the module has no `func.func @main`".into(),
    })?;
    let line = u32::try_from(code[..keyword].matches('\n').count() + 1).ok();
    let refuse = |log: String| DeviceError::Compile { line, log };

    let (inputs, rest) = read_types(rest).map_err(refuse)?;
    let results = rest.trim_start().strip_prefix("->").unwrap_or(")").trim_start();
    let outputs = match results.strip_prefix('(') {
        Some(several) => read_types(several).map_err(refuse)?.0,
        None if results == ")" => Vec::new(),
        None => vec![read_type(results).map_err(refuse)?],
    };
    if outputs.is_empty() {
        return Err(refuse("@main returns nothing".into()));
    }
    Ok(Main { keyword, name, inputs, outputs })
}

/// The types of a list of parameters or results, and what follows its closing parenthesis.
fn read_types(text: &str) -> Result<(Vec<Type>, &str), String> {
    let (mut types, mut depth, mut start) = (Vec::new(), 0usize, 0);
    for (at, symbol) in text.char_indices() {
        match symbol {
            ',' | ')' if depth == 0 => {
                let item = text[start..at].trim();
                if !item.is_empty() {
                    let named = item.strip_prefix('%').and_then(|item| item.split_once(':'));
                    types.push(read_type(named.map_or(item, |(_, ty)| ty.trim_start()))?);
                }
                if symbol == ')' {
                    return Ok((types, &text[at + 1..]));
                }
                start = at + 1;
            }
            '(' | '{' | '[' => depth += 1,
            ')' | '}' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Err("the signature of @main lacks a `)`".into())
}

/// The type that `text` begins with.
fn read_type(text: &str) -> Result<Type, String> {
    let spelled = text.split_inclusive('>').next().unwrap_or_default();
    let read = || {
        let inside = spelled.strip_prefix("tensor<")?.strip_suffix('>')?;
        let mut parts: Vec<_> = inside.split('x').map(str::trim).collect();
        let name = parts.pop()?;
        let dtype = DType::STORED.iter().copied().find(|&dtype| element(dtype) == name)?;
        let shape: Vec<usize> =
            parts.iter().map(|extent| extent.parse().ok()).collect::<Option<_>>()?;
        let bytes =
            shape.iter().try_fold(dtype.size(), |bytes, &extent| bytes.checked_mul(extent))?;
        (shape.len() <= MAX_RANK && isize::try_from(bytes).is_ok()).then_some(Type { dtype, shape })
    };
    read().ok_or_else(|| {
        let known = list(DType::STORED.iter().map(|&dtype| element(dtype)));
        format!(
            "@main uses `{spelled:.60}`, but takes and returns only tensors that fit in memory, with \
             at most {MAX_RANK} fixed axes and elements of {known}"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn main_of(source: &str) -> Result<Main, DeviceError> {
        read_main(&without_comments_or_strings(source))
    }

    #[test]
    fn a_signature_is_read_past_comments_strings_and_attributes() {
        let main = main_of(
            "// func.func @main(é\nmodule @jit_f { func.func @main2() {}\n\
             func.func public @main(%arg0: tensor<2x3xf32> {a = \"),\\\"\", b = [1, 2]} loc(\"x\"), \
             %n: tensor<i1>) -> (tensor<4xui8> {jax.result_info = \"r[0]\"}, tensor<bf16>) {",
        )
        .unwrap();
        assert_eq!(list(&main.inputs), "tensor<2x3xf32>, tensor<i1>");
        assert_eq!(list(&main.outputs), "tensor<4xui8>, tensor<bf16>");
    }

    #[test]
    fn a_signature_that_no_tensor_fits_is_refused_with_its_line() {
        for signature in [
            "(%a: tensor<?xf32>) -> tensor<f32>",
            "(%a: tensor<2xcomplex<f32>>) -> tensor<f32>",
            "() -> tensor<99999999999x99999999999xf32>",
            "() -> tuple<tensor<f32>>",
            "(%a: tensor<f32>",
            "()",
        ] {
            let refused = main_of(&format!("\nfunc.func @main{signature} {{")).err();
            assert!(
                matches!(refused, Some(DeviceError::Compile { line: Some(2), .. })),
                "{signature}"
            );
        }
    }
}
