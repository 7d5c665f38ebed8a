//! Bounds how far constants and structs expand.
//!
//! `const b = array(a, a); const c = array(b, b);` doubles with each line, and naga copies the whole
//! tree into a function at each use, while it parses. Structs of structs double in the same way.

use rustc_hash::FxHashMap;

use super::tokens::Token;
use super::zeros;
use crate::{Error, limits};

/// An upper estimate of the elements that a name stands for.
#[derive(Clone, Copy, Default)]
struct Extent {
    /// Those of the whole value or type. This is 0 unless it is an array or a struct.
    whole: usize,
    /// Those of its largest component, which bounds `name[i]` and `name.member`.
    component: usize,
    is_type: bool,
}

struct Names<'a> {
    /// The definitions at module scope that have yet to be measured. They may come in any order.
    unmeasured: FxHashMap<&'a str, &'a [Token<'a>]>,
    /// Where a name is declared several times, this holds its largest extent.
    extents: FxHashMap<&'a str, Extent>,
    /// The elements of each zero value, by its offset in the source.
    zeros: FxHashMap<u32, usize>,
}

pub fn check<'a>(source: &str, tokens: &'a [Token<'a>]) -> Result<(), Error> {
    let refuse = |token: &Token<'_>, message| Err(Error::at(source, token.span(), message));
    let mut composites = tokens.iter().filter(|token| matches!(token.text, "array" | "struct"));
    if let Some(token) = composites.nth(limits::COMPOSITE_TYPES) {
        let limit = limits::COMPOSITE_TYPES;
        return refuse(
            token,
            format!("the source spells out more than {limit} arrays and structs"),
        );
    }

    let zeros = zeros::measure(source, tokens)?;
    let mut names =
        Names { unmeasured: FxHashMap::default(), extents: FxHashMap::default(), zeros };
    let (mut braces, mut locals) = (0usize, FxHashMap::default());
    for (at, token) in tokens.iter().enumerate() {
        match (token.text, declaration(&tokens[at..])) {
            ("{", _) => braces += 1,
            ("}", _) => braces = braces.saturating_sub(1),
            (_, Some(found)) if braces == 0 => drop(names.unmeasured.insert(found[1].text, found)),
            (_, Some(found)) => drop(locals.insert(at, found)),
            _ => {}
        }
    }

    let mut copied = 0usize;
    for (at, token) in tokens.iter().enumerate() {
        if let Some(local) = locals.get(&at) {
            names.declare(local);
        }
        let extent = names.extent(token);
        if extent.is_type && extent.whole > limits::STRUCT_MEMBERS {
            let (name, limit) = (token.text, limits::STRUCT_MEMBERS);
            let message =
                format!("`{name}` has more than {limit} members, with those of its structs");
            return refuse(token, message);
        }
        copied = copied.saturating_add(if extent.is_type { 0 } else { extent.whole });
        copied = copied.saturating_add(names.zero_elements(token));
        if copied > limits::CONSTANT_ELEMENTS {
            let message = format!(
                "constants such as `{}` come to more than {} elements, counted at each use: \
                 put large tables in a storage buffer",
                token.text,
                limits::CONSTANT_ELEMENTS
            );
            return refuse(token, message);
        }
    }
    Ok(())
}

fn is_keyword(token: &Token<'_>) -> bool {
    matches!(token.text, "const" | "alias" | "struct")
}

/// The declaration that `tokens` start with, if it is of a constant or a type.
pub fn declaration<'a>(tokens: &'a [Token<'a>]) -> Option<&'a [Token<'a>]> {
    let [keyword, name, rest @ ..] = tokens else { return None };
    let is_inside = |token: &&Token<'_>| !matches!(token.text, ";" | "}") && !is_keyword(token);
    (is_keyword(keyword) && name.is_word())
        .then(|| &tokens[..2 + rest.iter().take_while(is_inside).count()])
}

impl<'a> Names<'a> {
    /// The elements of the zero value that starts at `token`, or 0 if none does.
    fn zero_elements(&self, token: &Token<'_>) -> usize {
        self.zeros.get(&token.start).copied().unwrap_or(0)
    }

    fn extent(&mut self, token: &Token<'a>) -> Extent {
        if !token.is_word() {
            return Extent::default();
        }
        // Taking it out first also ends a cycle, which naga goes on to report.
        if let Some(found) = self.unmeasured.remove(token.text) {
            self.declare(found);
        }
        self.extents.get(token.text).copied().unwrap_or_default()
    }

    fn declare(&mut self, declaration: &[Token<'a>]) {
        let (keyword, name, body) = (declaration[0].text, &declaration[1], &declaration[2..]);
        let mut is_composite = keyword == "struct";
        let (mut sum, mut largest, mut component) = (1usize, 0, 0);
        let (mut brackets, mut argument) = (0usize, 0usize);
        for (at, token) in body.iter().enumerate() {
            let next = body.get(at + 1).map(|token| token.text);
            let is_member = next == Some(":") || at > 0 && body[at - 1].text == ".";
            let named = if is_member { Extent::default() } else { self.extent(token) };
            let zero = self.zero_elements(token);
            component = component.max(zero);
            let elements = match token.text {
                _ if zero > 0 => zero.max(named.whole),
                "," => 1,
                _ if matches!(next, Some("[" | ".")) => named.component,
                _ => named.whole,
            };
            is_composite |= token.text == "array" || named.is_type && named.whole > 0;
            (sum, largest) = (sum.saturating_add(elements), largest.max(named.whole.min(elements)));
            match token.text {
                "(" => brackets += 1,
                ")" => brackets = brackets.saturating_sub(1),
                "," if brackets <= 1 => argument = 0,
                _ if brackets == 0 => component = component.max(named.component),
                _ => argument = argument.saturating_add(elements),
            }
            component = component.max(argument);
        }
        // Any other expression gives a scalar, a vector, a matrix, or a part of one of its operands.
        let whole = if is_composite { sum } else { largest };
        let known = self.extent(name);
        let extent = Extent {
            whole: whole.max(known.whole),
            component: component.min(whole).max(known.component),
            is_type: keyword != "const",
        };
        self.extents.insert(name.text, extent);
    }
}
