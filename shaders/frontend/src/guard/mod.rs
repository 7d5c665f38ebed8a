//! Checks on a source's tokens, which run before naga sees it.

mod depth;
mod directives;
mod expansion;
mod tokens;
mod zeros;

use std::borrow::Cow;

use naga::{Module, Span};

use crate::{Error, limits};
use tokens::Token;

/// A source whose depth is known, so that a stack can be chosen to parse it on.
pub struct Measured<'a> {
    source: &'a str,
    tokens: Vec<Token<'a>>,
    /// The most levels that naga will recurse through.
    pub depth: usize,
}

/// A module that has yet to be validated.
pub struct Parsed {
    pub module: Module,
    /// Where the source says `enable subgroups`, if it does.
    pub enables_subgroups: Option<Span>,
}

impl<'a> Measured<'a> {
    /// This doesn't recurse, so any stack will do.
    pub fn new(source: &'a str) -> Result<Self, Error> {
        if source.len() > limits::SOURCE_BYTES {
            let (bytes, limit) = (source.len(), limits::SOURCE_BYTES);
            return Err(Error::new(format!("the source has {bytes} bytes; the limit is {limit}")));
        }
        let tokens = tokens::split(source);
        // A string could hide the start of a comment from this lexer, and only `debugPrintf` takes one.
        if let Some(quote) = tokens.iter().find(|token| token.text == "\"") {
            return Err(Error::at(source, quote.span(), "a compute kernel can't hold a string"));
        }
        let depth = depth::measure(source, &tokens)?;
        Ok(Self { source, tokens, depth })
    }

    /// This needs the stack that `stack::run` gives.
    pub fn parse(self) -> Result<Parsed, Error> {
        let Self { source, tokens, .. } = self;
        expansion::check(source, &tokens)?;
        let subgroups = directives::enabling_subgroups(&tokens);
        let mut text = Cow::Borrowed(source);
        for range in subgroups.iter().filter_map(|token| token.span().to_range()) {
            // Spaces keep every offset, so spans still refer to the caller's text.
            text.to_mut().replace_range(range.clone(), &" ".repeat(range.len()));
        }
        let enables_subgroups = subgroups.first().map(Token::span);
        drop(tokens);
        let module = naga::front::wgsl::parse_str(&text)
            .map_err(|error| Error::of_parsing(source, &error))?;
        Ok(Parsed { module, enables_subgroups })
    }
}
