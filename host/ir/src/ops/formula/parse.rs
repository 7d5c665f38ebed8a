//! A formula's text to postfix order, with each operator as a call of the function it stands for.

use super::{MAX_DEPTH, MAX_LENGTH, Result, fail};

pub(super) struct Item<'t> {
    /// Where it starts in the text.
    pub at: usize,
    pub kind: Kind<'t>,
}

pub(super) enum Kind<'t> {
    Number(&'t str),
    Name(&'t str),
    /// A function, and how many of the items before it are its arguments.
    Call(&'t str, usize),
}

const COMPARISON: u8 = 3;
const PREFIX: u8 = 6;
const POWER: u8 = 7;

/// Sign, function and precedence. A sign comes before any that it begins with.
const INFIX: &[(&str, &str, u8)] = &[
    ("||", "or", 1),
    ("&&", "and", 2),
    ("==", "eq", COMPARISON),
    ("!=", "ne", COMPARISON),
    ("<=", "le", COMPARISON),
    (">=", "ge", COMPARISON),
    ("<", "lt", COMPARISON),
    (">", "gt", COMPARISON),
    ("+", "add", 4),
    ("-", "sub", 4),
    ("**", "pow", POWER),
    ("*", "mul", 5),
    ("/", "div", 5),
    ("%", "rem", 5),
];

pub(super) fn parse(text: &str) -> Result<Vec<Item<'_>>> {
    if text.len() > MAX_LENGTH {
        return fail(MAX_LENGTH, format!("a formula is at most {MAX_LENGTH} bytes"));
    }
    let mut parser = Parser { text, at: 0, items: Vec::new() };
    parser.expression(0, 0)?;
    match parser.rest().chars().next() {
        Some(extra) => fail(parser.at, format!("unexpected {extra:?}")),
        None => Ok(parser.items),
    }
}

struct Parser<'t> {
    text: &'t str,
    at: usize,
    items: Vec<Item<'t>>,
}

impl<'t> Parser<'t> {
    /// What is left, from the next character that isn't a space.
    fn rest(&mut self) -> &'t str {
        let rest = self.text[self.at..].trim_start();
        self.at = self.text.len() - rest.len();
        rest
    }

    fn eat(&mut self, sign: &str) -> bool {
        let found = self.rest().starts_with(sign);
        self.at += if found { sign.len() } else { 0 };
        found
    }

    fn close(&mut self) -> Result<()> {
        if self.eat(")") { Ok(()) } else { fail(self.at, "expected `)`") }
    }

    /// Reads operands joined by operators of precedence `weakest` or more.
    fn expression(&mut self, weakest: u8, depth: usize) -> Result<()> {
        if depth == MAX_DEPTH {
            return fail(self.at, format!("the formula nests more than {MAX_DEPTH} deep"));
        }
        self.operand(depth)?;
        let mut last = 0;
        loop {
            let rest = self.rest();
            let next = INFIX.iter().find(|(sign, ..)| rest.starts_with(sign));
            let Some(&(sign, function, precedence)) = next.filter(|infix| infix.2 >= weakest)
            else {
                return Ok(());
            };
            let at = self.at;
            if (last, precedence) == (COMPARISON, COMPARISON) {
                return fail(at, "comparisons don't chain: join them with `&&`");
            }
            self.at += sign.len();
            self.expression(if precedence == POWER { POWER } else { precedence + 1 }, depth + 1)?;
            self.items.push(Item { at, kind: Kind::Call(function, 2) });
            last = precedence;
        }
    }

    fn operand(&mut self, depth: usize) -> Result<()> {
        let rest = self.rest();
        let at = self.at;
        let kind = if self.eat("(") {
            self.expression(0, depth + 1)?;
            return self.close();
        } else if self.eat("+") {
            return self.expression(PREFIX, depth + 1);
        } else if self.eat("-") || self.eat("!") {
            self.expression(PREFIX, depth + 1)?;
            Kind::Call(if rest.starts_with('-') { "neg" } else { "not" }, 1)
        } else if rest.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
            Kind::Number(self.take(|before, c| {
                c.is_ascii_alphanumeric()
                    || c == '.'
                    || (matches!(c, '+' | '-') && before.ends_with(['e', 'E']))
            }))
        } else if rest.starts_with(|c: char| c.is_ascii_alphabetic()) {
            let name = self.take(|_, c| c.is_ascii_alphanumeric() || c == '_');
            if self.eat("(") { Kind::Call(name, self.arguments(depth)?) } else { Kind::Name(name) }
        } else {
            return fail(at, "expected an input, a number or a function");
        };
        self.items.push(Item { at, kind });
        Ok(())
    }

    fn arguments(&mut self, depth: usize) -> Result<usize> {
        let mut count = 0;
        while count == 0 || self.eat(",") {
            self.expression(0, depth + 1)?;
            count += 1;
        }
        self.close().map(|()| count)
    }

    /// Takes characters while `belongs`, which also sees those taken so far.
    fn take(&mut self, belongs: impl Fn(&str, char) -> bool) -> &'t str {
        let rest = self.rest();
        let end = rest
            .char_indices()
            .find(|&(at, c)| !belongs(&rest[..at], c))
            .map_or(rest.len(), |(at, _)| at);
        self.at += end;
        &rest[..end]
    }
}
