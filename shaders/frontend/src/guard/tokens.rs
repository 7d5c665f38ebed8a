//! A lexer that knows just enough of WGSL to count words, operators and brackets.

use naga::Span;

const LINE_BREAKS: [char; 7] = ['\n', '\x0b', '\x0c', '\r', '\u{85}', '\u{2028}', '\u{2029}'];
const OTHER_BLANKS: [char; 4] = [' ', '\t', '\u{200e}', '\u{200f}'];
/// `>>` and `>=` are left out, since their first character may end a template list.
const PAIRS: [&str; 6] = ["&&", "||", "<<", "<=", "==", "!="];

/// A word, a number or a sign.
#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub text: &'a str,
    pub start: u32,
}

impl Token<'_> {
    pub fn span(&self) -> Span {
        Span::new(self.start, self.start + self.text.len() as u32)
    }

    pub fn is_word(&self) -> bool {
        self.text.starts_with(|first: char| is_in_word(first) && !first.is_ascii_digit())
    }
}

fn is_blank(character: char) -> bool {
    OTHER_BLANKS.contains(&character) || LINE_BREAKS.contains(&character)
}

fn is_in_word(character: char) -> bool {
    match character {
        'a'..='z' | 'A'..='Z' | '0'..='9' | '_' => true,
        _ => !character.is_ascii() && !is_blank(character),
    }
}

/// The tokens of `source`, without its comments.
pub fn split(source: &str) -> Vec<Token<'_>> {
    let (mut tokens, mut rest) = (Vec::new(), source);
    while let Some(first) = rest.chars().next() {
        let (length, is_token) = match rest.as_bytes() {
            [b'/', b'/', ..] => (rest.find(LINE_BREAKS).unwrap_or(rest.len()), false),
            [b'/', b'*', ..] => (block_comment(rest.as_bytes()), false),
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => (number(rest.as_bytes()), true),
            _ if is_blank(first) => (first.len_utf8(), false),
            _ if is_in_word(first) => (rest.find(|c| !is_in_word(c)).unwrap_or(rest.len()), true),
            _ => (1 + usize::from(PAIRS.iter().any(|pair| rest.starts_with(pair))), true),
        };
        if is_token {
            tokens.push(Token { text: &rest[..length], start: (source.len() - rest.len()) as u32 });
        }
        rest = &rest[length..];
    }
    tokens
}

/// The length of the comment that `bytes` start with. Block comments nest.
fn block_comment(bytes: &[u8]) -> usize {
    let (mut at, mut open) = (2, 1);
    while open > 0 && at < bytes.len() {
        match bytes[at..] {
            [b'/', b'*', ..] => (at, open) = (at + 2, open + 1),
            [b'*', b'/', ..] => (at, open) = (at + 2, open - 1),
            _ => at += 1,
        }
    }
    at
}

/// The length of the number that `bytes` start with. It has at most one point and one sign, so that
/// a chain of operators can't pass for a number.
fn number(bytes: &[u8]) -> usize {
    let exponent = if matches!(bytes, [b'0', b'x' | b'X', ..]) { b'p' } else { b'e' };
    let (mut has_point, mut has_sign) = (false, false);
    let continues = |at: &usize| match bytes[*at] {
        b'.' => !std::mem::replace(&mut has_point, true),
        b'+' | b'-' if bytes[at - 1].to_ascii_lowercase() == exponent => {
            !std::mem::replace(&mut has_sign, true)
        }
        other => other.is_ascii_alphanumeric(),
    };
    (0..bytes.len()).take_while(continues).count()
}

#[cfg(test)]
mod tests {
    #[test]
    fn comments_are_dropped_and_numbers_kept_whole() {
        let source = "é1 /* a /* b */ c */<<-1.5e-3f// d\u{2028}0x1e+2u.x.y>>=";
        let texts: Vec<_> = super::split(source).iter().map(|token| token.text).collect();
        assert_eq!(
            texts,
            ["é1", "<<", "-", "1.5e-3f", "0x1e", "+", "2u.x", ".", "y", ">", ">", "="]
        );
    }
}
