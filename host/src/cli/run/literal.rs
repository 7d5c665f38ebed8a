//! Tensors written on the command line, such as `[[1,2],[3,4]]` and `i32:[0,2]`.

use crate::files::Exact;
use crate::{DType, Device, Error, Result, Tensor};
use registry_runtime::MAX_AXES;

#[derive(Debug, PartialEq)]
pub(super) struct Literal {
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// Each element as it was written, so that `--cast` rounds it only once.
    pub values: Vec<Exact>,
    /// How errors name it.
    name: String,
}

/// The dtype that a prefix names, and the rest.
fn split_dtype(text: &str) -> (Option<DType>, &str) {
    let named =
        text.split_once(':').and_then(|(name, rest)| Some((DType::from_name(name.trim())?, rest)));
    named.map_or((None, text), |(dtype, rest)| (Some(dtype), rest))
}

impl Literal {
    pub fn looks_like(text: &str) -> bool {
        split_dtype(text).0.is_some()
            || text.trim_start().starts_with('[')
            || text.trim().parse::<f64>().is_ok()
    }

    pub fn parse(text: &str) -> Result<Self> {
        let (dtype, mut rest) = split_dtype(text);
        let truths = rest.contains("true") || rest.contains("false");
        let mut literal = Self {
            dtype: dtype.unwrap_or(if truths { DType::Bool } else { DType::F32 }),
            shape: Vec::new(),
            values: Vec::new(),
            name: format!("the literal {}", shortened(text)),
        };
        let shape = literal.item(&mut rest, 0).and_then(|shape| match rest.trim() {
            "" => Ok(shape),
            extra => Err(format!("{:?} follows its end", shortened(extra))),
        });
        literal.shape = shape.map_err(|problem| Error::argument(&literal.name, problem))?;
        // Without a prefix, the values need fit only the dtype that they are loaded as.
        if let Some(named) = dtype {
            literal.bits(named)?;
        }
        Ok(literal)
    }

    /// Reads an element or a list from the front of `rest`, and gives its shape.
    fn item(&mut self, rest: &mut &str, depth: usize) -> Result<Vec<usize>, String> {
        if !eat(rest, '[') {
            let (word, after) = rest.split_at(rest.find([',', ']', '[']).unwrap_or(rest.len()));
            *rest = after;
            self.values.push(self.element(word.trim())?);
            return Ok(Vec::new());
        }
        if depth == MAX_AXES {
            return Err(format!("a tensor has at most {MAX_AXES} axes"));
        }
        let (mut count, mut inner) = (0, Vec::new());
        while !eat(rest, ']') {
            let shape = self.item(rest, depth + 1)?;
            if count > 0 && shape != inner {
                return Err(format!("its rows differ in shape: {inner:?} and {shape:?}"));
            }
            (count, inner) = (count + 1, shape);
            if !eat(rest, ',') && !rest.starts_with(']') {
                return Err("expected `,` or `]`".to_owned());
            }
        }
        inner.insert(0, count);
        Ok(inner)
    }

    fn element(&self, word: &str) -> Result<Exact, String> {
        let value = match (word, word.parse::<i128>()) {
            ("true" | "false", _) if self.dtype == DType::Bool => {
                Some(Exact::Int((word == "true").into()))
            }
            (_, Ok(value)) if self.dtype == DType::Bool && !matches!(value, 0 | 1) => None,
            // As a float, `-0` has a sign.
            (_, Ok(value)) if value != 0 || !self.dtype.is_float() => Some(Exact::Int(value)),
            _ if self.dtype.is_float() => {
                // Digits that overflow `f64` parse as an infinity too.
                let spelled = |value: &f64| value.is_finite() || !word.contains(char::is_numeric);
                word.parse().ok().filter(spelled).map(Exact::Float)
            }
            _ => None,
        };
        value.ok_or_else(|| format!("{:?} is not a value of {}", shortened(word), self.dtype))
    }

    /// The bits of each element as `dtype`, if all are in its range.
    pub fn bits(&self, dtype: DType) -> Result<Vec<u64>> {
        let bits = |value: &Exact| {
            let refusal = || format!("the value {value} doesn't fit {dtype}");
            value.to_bits(dtype).ok_or_else(|| Error::argument(&self.name, refusal()))
        };
        self.values.iter().map(bits).collect()
    }

    pub fn upload(&self, device: &Device, dtype: DType) -> Result<Tensor> {
        let bytes: Vec<u8> = self
            .bits(dtype)?
            .into_iter()
            .flat_map(|bits| bits.to_le_bytes().into_iter().take(dtype.size()))
            .collect();
        device.upload_bytes(dtype, &self.shape, &bytes)
    }
}

fn eat(rest: &mut &str, sign: char) -> bool {
    *rest = rest.trim_start();
    rest.strip_prefix(sign).map(|after| *rest = after).is_some()
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(40) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nesting_gives_the_shape_and_a_prefix_the_dtype() {
        let read =
            |text| Literal::parse(text).map(|literal| (literal.dtype, literal.shape)).unwrap();
        assert_eq!(read("[[1, 2.5], [nan, -inf],]"), (DType::F32, vec![2, 2]));
        assert_eq!(read("i32:-3"), (DType::I32, vec![]));
        assert_eq!(read("[[],[]]"), (DType::F32, vec![2, 0]));
        assert_eq!(read("[true,false]"), (DType::Bool, vec![2]));
    }

    #[test]
    fn malformed_literals_are_refused() {
        for text in [
            "[[1],[2,3]]",
            "[1,[2]]",
            "[1 2]",
            "[1",
            "[1]]",
            "[,]",
            "u8:256",
            "i32:1.5",
            "u32:-1",
            "bool:2",
            "f16:70000",
            "f64:1e400",
            &"[".repeat(999),
        ] {
            assert!(Literal::parse(text).is_err(), "{text}");
        }
    }
}
