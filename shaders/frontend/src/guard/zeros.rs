//! Measures zero values such as `array<u32, N>()`, which naga expands to their declared length while
//! it parses.

use rustc_hash::FxHashMap;

use super::expansion::declaration;
use super::tokens::Token;
use crate::Error;

/// The levels of types, constants and brackets that are followed.
const MAX_DEPTH: usize = 600;

/// The least and the greatest value. They differ where a name is declared in several scopes.
type Bounds = (u32, u32);

struct Meter<'a> {
    tokens: &'a [Token<'a>],
    /// For the position of each `<` that opens a template list, that of its `>`.
    ends: FxHashMap<usize, usize>,
    /// For each alias and struct, the positions of the types that it holds.
    types: FxHashMap<&'a str, Vec<usize>>,
    /// For each constant, the expressions that it is declared with.
    constants: FxHashMap<&'a str, Vec<&'a [Token<'a>]>>,
    known_types: FxHashMap<&'a str, Option<usize>>,
    known_constants: FxHashMap<&'a str, Option<Bounds>>,
}

/// The elements of each array or struct that is constructed without arguments, by the offset in the
/// source of its type's first token.
pub fn measure(source: &str, tokens: &[Token<'_>]) -> Result<FxHashMap<u32, usize>, Error> {
    let (mut meter, mut zeros) = (Meter::new(tokens), FxHashMap::default());
    for (at, token) in tokens.iter().enumerate().filter(|(_, token)| token.is_word()) {
        let end = meter.end_of_type(at);
        if (meter.text(end), meter.text(end + 1)) != ("(", ")") {
            continue;
        }
        let message = "an array that is constructed without arguments needs a length below 2^31 \
                       that is made of integers, constants and `+ - * / <<`: \
                       declare a `var` of this type instead, which starts as zero";
        let elements =
            meter.elements(at, 0).ok_or_else(|| Error::at(source, token.span(), message))?;
        if elements > 1 {
            zeros.insert(token.start, elements);
        }
    }
    Ok(zeros)
}

fn template_ends(tokens: &[Token<'_>]) -> FxHashMap<usize, usize> {
    let (mut ends, mut open, mut brackets) = (FxHashMap::default(), Vec::new(), 0usize);
    for (at, token) in tokens.iter().enumerate() {
        match token.text {
            "<" if at > 0 && tokens[at - 1].is_word() => open.push((at, brackets)),
            ">" => {
                ends.extend(open.pop_if(|list| list.1 == brackets).map(|(start, _)| (start, at)));
            }
            "(" | "[" => brackets += 1,
            ")" | "]" => {
                while open.pop_if(|list| list.1 == brackets).is_some() {}
                brackets = brackets.saturating_sub(1);
            }
            _ => {}
        }
    }
    ends
}

impl<'a> Meter<'a> {
    fn new(tokens: &'a [Token<'a>]) -> Self {
        let mut meter = Self {
            tokens,
            ends: template_ends(tokens),
            types: FxHashMap::default(),
            constants: FxHashMap::default(),
            known_types: FxHashMap::default(),
            known_constants: FxHashMap::default(),
        };
        for at in 0..tokens.len() {
            let Some(found) = declaration(&tokens[at..]) else { continue };
            let (keyword, name) = (found[0].text, found[1].text);
            let sign = if keyword == "struct" { ":" } else { "=" };
            let mut starts = (1..=found.len()).filter(|next| found[next - 1].text == sign);
            if keyword == "const" {
                // A float, which would divide without rounding down, gets no expression to evaluate.
                let is_integer =
                    |start: &usize| matches!(found[start - 2].text, "u32" | "i32") || *start == 3;
                let expression =
                    starts.next().filter(is_integer).map_or(&[][..], |start| &found[start..]);
                meter.constants.entry(name).or_default().push(expression);
            } else {
                meter.types.entry(name).or_default().extend(starts.map(|start| at + start));
            }
        }
        meter
    }

    fn text(&self, at: usize) -> &'a str {
        self.tokens.get(at).map_or("", |token| token.text)
    }

    /// The position that follows the type at `at`.
    fn end_of_type(&self, at: usize) -> usize {
        self.ends.get(&(at + 1)).unwrap_or(&at) + 1
    }

    /// The most elements of the type at `at`, if they can be bounded.
    fn elements(&mut self, at: usize, depth: usize) -> Option<usize> {
        let name = self.text(at);
        if depth > MAX_DEPTH {
            return None;
        }
        if let ("array", Some(&end)) = (name, self.ends.get(&(at + 1))) {
            let element = self.elements(at + 2, depth + 1)?;
            let end = end - usize::from(self.text(end - 1) == ",");
            let length = match self.tokens.get(self.end_of_type(at + 2) + 1..end) {
                Some(length) => self.whole(length, depth + 1)?.1,
                None => 1,
            };
            return Some(element.saturating_mul(length as usize));
        }
        // Taking it out first also ends a cycle, which naga goes on to report.
        if let Some(members) = self.types.remove(name) {
            let total = members.into_iter().try_fold(0usize, |total, member| {
                Some(total.saturating_add(self.elements(member, depth + 1)?))
            });
            self.known_types.insert(name, total);
        }
        self.known_types.get(name).copied().unwrap_or(Some(1))
    }

    /// The value of an expression that takes up all of `tokens`.
    fn whole(&mut self, mut tokens: &[Token<'a>], depth: usize) -> Option<Bounds> {
        self.chain(&mut tokens, true, depth).filter(|_| tokens.is_empty())
    }

    /// Takes a sum, or else a product, from the start of `rest`.
    fn chain(&mut self, rest: &mut &[Token<'a>], is_sum: bool, depth: usize) -> Option<Bounds> {
        let signs: &[&str] = if is_sum { &["+", "-"] } else { &["*", "/", "<<"] };
        let (mut sign, mut low, mut high) = ("+", 0u32, 0u32);
        loop {
            let (least, most) =
                if is_sum { self.chain(rest, false, depth) } else { self.operand(rest, depth) }?;
            (low, high) = match sign {
                "+" => (low.checked_add(least)?, high.checked_add(most)?),
                "-" => (low.checked_sub(most)?, high.checked_sub(least)?),
                "*" => (low.checked_mul(least)?, high.checked_mul(most)?),
                "/" => (low.checked_div(most)?, high.checked_div(least)?),
                _ => (
                    low.checked_mul(1u32.checked_shl(least)?)?,
                    high.checked_mul(1u32.checked_shl(most)?)?,
                ),
            };
            // Within this range, no integer type wraps around.
            i32::try_from(high).ok()?;
            if !rest.first().is_some_and(|next| signs.contains(&next.text)) {
                return Some((low, high));
            }
            sign = rest.split_off_first()?.text;
        }
    }

    fn operand(&mut self, rest: &mut &[Token<'a>], depth: usize) -> Option<Bounds> {
        let token = rest.split_off_first().filter(|_| depth <= MAX_DEPTH)?;
        match token.text {
            "(" => {
                let inner = self.chain(rest, true, depth + 1)?;
                (rest.split_off_first()?.text == ")").then_some(inner)
            }
            "u32" | "i32" if rest.first()?.text == "(" => self.operand(rest, depth + 1),
            name if token.is_word() => self.constant(name, depth + 1),
            number => {
                let digits = number.trim_end_matches(['u', 'i']);
                let value = match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
                    Some(digits) => u32::from_str_radix(digits, 16),
                    None => digits.parse(),
                };
                value.ok().map(|value| (value, value))
            }
        }
    }

    fn constant(&mut self, name: &'a str, depth: usize) -> Option<Bounds> {
        if let Some(expressions) = self.constants.remove(name) {
            let bounds = expressions.into_iter().try_fold((u32::MAX, 0), |(low, high), tokens| {
                let (least, most) = self.whole(tokens, depth)?;
                Some((low.min(least), high.max(most)))
            });
            self.known_constants.insert(name, bounds);
        }
        self.known_constants.get(name).copied().flatten()
    }
}
