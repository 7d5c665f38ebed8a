//! The formulas of the `map` op, such as `silu(a)*b+a`.

mod lower;
mod parse;

use registry_core::DType;

use crate::program::{Term, Terms};

/// The longest formula, in bytes.
const MAX_LENGTH: usize = 4096;
/// How deeply brackets, calls and operators may nest.
const MAX_DEPTH: usize = 64;

/// What is wrong with a formula, and where.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("in `expr` at column {}: {problem}", .at + 1)]
pub(super) struct FormulaError {
    at: usize,
    problem: String,
}

type Result<T> = std::result::Result<T, FormulaError>;

fn fail<T>(at: usize, problem: impl Into<String>) -> Result<T> {
    Err(FormulaError { at, problem: problem.into() })
}

/// The term that `text` describes, over `inputs` that hold `dtype` or `bool`.
pub(super) fn evaluate<'a>(
    text: &str,
    terms: &'a Terms,
    inputs: &[Term<'a>],
    dtype: DType,
) -> Result<Term<'a>> {
    lower::lower(&parse::parse(text)?, terms, inputs, dtype)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::parse::{Kind, parse};
    use super::*;

    fn problem(text: &str, dtype: DType) -> Option<String> {
        let terms = Terms::default();
        let inputs = [terms.constant(dtype.widened(), 1.0); 2];
        evaluate(text, &terms, &inputs, dtype).err().map(|error| error.to_string())
    }

    /// The formula in postfix order, such as `a b +`.
    fn postfix(text: &str) -> String {
        let words = parse(text).unwrap().into_iter().map(|item| match item.kind {
            Kind::Number(text) | Kind::Name(text) => text.to_owned(),
            Kind::Call(name, count) => format!("{name}/{count}"),
        });
        words.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn operators_bind_as_in_python() {
        assert_eq!(postfix("a-b-2*a"), "a b sub/2 2 a mul/2 sub/2");
        assert_eq!(postfix("-a**-b**2"), "a b 2 pow/2 neg/1 pow/2 neg/1");
        assert_eq!(postfix("a<1e-3 || !b && a"), "a 1e-3 lt/2 b not/1 a and/2 or/2");
    }

    #[test]
    fn mistakes_are_named_with_their_column() {
        let cases = [
            ("a + c", DType::F32, "column 5: there is no input `c`"),
            ("sine(a)", DType::F32, "column 1: unknown function `sine`"),
            ("exp(a, b)", DType::F32, "`exp` doesn't take 2 arguments"),
            ("(a + b", DType::F32, "column 7: expected `)`"),
            ("a < b < 1", DType::F32, "comparisons don't chain"),
            ("a * 0.5", DType::I32, "0.5 is not a value of i32"),
            ("exp(a)", DType::I32, "`exp` doesn't take i32"),
        ];
        for (text, dtype, expected) in cases {
            let problem = problem(text, dtype).unwrap();
            assert!(problem.contains(expected), "{text}: {problem}");
        }
    }

    #[test]
    fn the_limits_are_refused_and_what_is_within_them_is_not() {
        let nested = |depth| format!("{}a{}", "(".repeat(depth), ")".repeat(depth));
        assert_eq!(problem(&nested(MAX_DEPTH - 1), DType::F32), None);
        assert!(problem(&nested(MAX_DEPTH), DType::F32).unwrap().contains("more than 64 deep"));
        assert!(problem(&"-".repeat(4000), DType::F32).unwrap().contains("more than 64 deep"));
        assert_eq!(problem(&format!("{}a", "a+".repeat(2000)), DType::F32), None);
        assert!(problem(&"a+".repeat(3000), DType::F32).unwrap().contains("4096 bytes"));
    }

    /// A fully bracketed formula, and its postfix form.
    fn trees() -> impl Strategy<Value = (String, String)> {
        let leaf = "[ab]|[1-9]".prop_map(|leaf| (leaf.clone(), leaf));
        let operator =
            prop::sample::select(vec![("+", "add"), ("/", "div"), ("**", "pow"), ("<=", "le")]);
        leaf.prop_recursive(6, 40, 2, move |tree| {
            (tree.clone(), operator.clone(), tree).prop_map(|(left, (sign, name), right)| {
                (
                    format!("({} {sign}{})", left.0, right.0),
                    format!("{} {} {name}/2", left.1, right.1),
                )
            })
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_printed_tree_parses_back((text, expected) in trees()) {
            prop_assert_eq!(postfix(&text), expected);
            prop_assert_eq!(problem(&text, DType::F32), None);
        }

        #[test]
        fn any_text_is_a_formula_or_an_error_within_it(text in "([ab01e.é ,()*<=!&|+-]|exp|where){0,24}") {
            let terms = Terms::default();
            if let Err(error) = evaluate(&text, &terms, &[terms.constant(DType::F32, 1.0)], DType::F32) {
                prop_assert!(error.at <= text.len());
            }
        }
    }
}
