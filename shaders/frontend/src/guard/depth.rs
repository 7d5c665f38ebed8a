//! Bounds the depth of the syntax tree from the tokens alone.
//!
//! naga limits the nesting of brackets, but `a + b + c` and `else if` also make a level of the tree
//! for each link, and its parser, its lowering and its destructors all recurse through those.

use super::tokens::Token;
use crate::{Error, limits};

/// The most levels that any expression has, plus the most that any `else` chain has.
pub fn measure(source: &str, tokens: &[Token<'_>]) -> Result<usize, Error> {
    let (mut expressions, mut branches) = (Expressions::default(), Branches::default());
    let (mut deepest_expression, mut most_branches) = (0, 0);
    let mut previous: Option<&Token<'_>> = None;
    for token in tokens {
        deepest_expression = deepest_expression.max(expressions.step(token, previous));
        most_branches = most_branches.max(branches.step(token, previous));
        previous = Some(token);
        let message = if deepest_expression > limits::EXPRESSION_DEPTH {
            format!(
                "an expression chains or nests more than {} operators: split it with `let`",
                limits::EXPRESSION_DEPTH
            )
        } else if most_branches > limits::ELSE_BRANCHES {
            format!("an `if` has more than {} `else` branches", limits::ELSE_BRANCHES)
        } else {
            continue;
        };
        return Err(Error::at(source, token.span(), message));
    }
    Ok(deepest_expression + most_branches)
}

/// The brackets that are open, outermost first, and what is known of the innermost.
#[derive(Default)]
struct Expressions {
    outer: Vec<Bracket>,
    inner: Bracket,
}

/// What lies between a pair of round or square brackets: a list of items, such as arguments.
#[derive(Default)]
struct Bracket {
    /// The levels above this bracket that have been seen so far.
    above: usize,
    /// The operators of the current item. Each may add a level above all its operands.
    operators: usize,
    /// The depth of the deepest bracket that has closed in the current item.
    deepest_operand: usize,
    /// The depth of the deepest item that has ended.
    deepest_item: usize,
    /// How many `<` may have opened a template list. A comma in one doesn't end the item.
    templates: usize,
}

impl Bracket {
    fn end_item(&mut self) {
        let deepest_item = self.deepest_item.max(self.operators + self.deepest_operand);
        *self = Self { above: self.above, deepest_item, ..Self::default() };
    }
}

impl Expressions {
    /// Takes one token, and gives the depth of the expression so far.
    fn step(&mut self, token: &Token<'_>, previous: Option<&Token<'_>>) -> usize {
        let inner = &mut self.inner;
        match token.text {
            "(" | "[" => {
                inner.operators += usize::from(token.text == "[");
                let opened =
                    Bracket { above: inner.above + inner.operators + 1, ..Bracket::default() };
                self.outer.push(std::mem::replace(inner, opened));
            }
            ")" | "]" => {
                if let Some(mut outer) = self.outer.pop() {
                    inner.end_item();
                    outer.deepest_operand = outer.deepest_operand.max(inner.deepest_item + 1);
                    *inner = outer;
                }
            }
            ";" | "{" | "}" => inner.end_item(),
            "," if inner.templates == 0 => inner.end_item(),
            "<" => {
                inner.templates += usize::from(previous.is_some_and(Token::is_word));
                inner.operators += 1;
            }
            // The `<` was no operator after all.
            ">" if inner.templates > 0 => {
                inner.templates -= 1;
                inner.operators -= 1;
            }
            "&&" | "||" => {
                inner.templates = 0;
                inner.operators += 1;
            }
            "+" | "-" | "*" | "/" | "%" | "&" | "|" | "^" | "!" | "~" | "." | ">" | "<<" | "<="
            | "==" | "!=" => inner.operators += 1,
            _ => {}
        }
        self.inner.above + self.inner.operators + self.inner.deepest_operand
    }
}

/// For each brace that is open, the `else` branches so far of the latest `if` inside it.
#[derive(Default)]
struct Branches {
    outer: Vec<usize>,
    inner: usize,
    total: usize,
}

impl Branches {
    /// Takes one token, and gives the number of branches that it lies under.
    fn step(&mut self, token: &Token<'_>, previous: Option<&Token<'_>>) -> usize {
        match token.text {
            "{" => self.outer.push(std::mem::take(&mut self.inner)),
            "}" => {
                self.total -= self.inner;
                self.inner = self.outer.pop().unwrap_or(0);
            }
            "else" => (self.inner, self.total) = (self.inner + 1, self.total + 1),
            "if" if previous.is_none_or(|previous| previous.text != "else") => {
                self.total -= std::mem::take(&mut self.inner);
            }
            _ => {}
        }
        self.total
    }
}
