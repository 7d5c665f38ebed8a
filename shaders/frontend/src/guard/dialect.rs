//! What browsers and earlier releases of wgpu take, and naga doesn't.

use std::borrow::Cow;

use naga::Span;

use super::tokens::Token;

/// Language extensions that naga or this front end has, and whose names naga refuses.
const EXTENSIONS: [&str; 3] =
    ["unrestricted_pointer_parameters", "subgroup_id", "subgroup_uniformity"];
const SUBGROUPS: [&str; 3] = ["subgroups", "subgroups_f16", "chromium_experimental_subgroups"];
const ELECT: &str = "\nfn subgroupElect() -> bool { return subgroupExclusiveAdd(1u) == 0u; }";

/// The source with the directive that `f64` once didn't need, if it lacks that. This alone moves the
/// offsets, so the result replaces the source. Lines keep their numbers.
pub fn enabling_f64(source: &str, tokens: &[Token<'_>]) -> Option<String> {
    let has = |word| tokens.iter().any(|token| token.text == word);
    let is_double = |token: &Token<'_>| !token.is_word() && token.text.ends_with("lf");
    ((has("f64") || tokens.iter().any(is_double)) && !has("wgpu_f64"))
        .then(|| format!("enable wgpu_f64; {source}"))
}

/// The source as naga takes it, and where it asks for subgroups, if it does. Every offset is kept,
/// so spans still refer to the caller's text.
pub fn adapt<'a>(source: &'a str, tokens: &[Token<'_>]) -> (Cow<'a, str>, Option<Span>) {
    let mut text = Cow::Borrowed(source);
    let mut replace = |token: &Token<'_>, new: &str| {
        let range = token.span().to_range().unwrap_or_default();
        text.to_mut().replace_range(range, &format!("{new:width$}", width = token.text.len()));
    };
    // Browsers require these, or once did, and naga has subgroups without them.
    let subgroups = naming(tokens, "enable", &SUBGROUPS);
    subgroups.iter().chain(&naming(tokens, "requires", &EXTENSIONS)).for_each(|it| replace(it, ""));
    let (mut elects, mut declares_elect) = (None, false);
    for [before, first, second] in tokens.array_windows() {
        match (before.text, first.text, second.text) {
            ("var", "<", "push_constant") => replace(second, "immediate"),
            ("fn" | "let" | "var" | "const", "subgroupElect", _) => declares_elect = true,
            (_, "subgroupElect", "(") => elects = elects.or(Some(first.span())),
            _ => {}
        }
    }
    let elects = elects.filter(|_| !declares_elect);
    if elects.is_some() {
        text.to_mut().push_str(ELECT);
    }
    (text, subgroups.first().map(Token::span).or(elects))
}

/// The tokens to blank out, so that the directives of one kind name all that they did but `names`.
fn naming<'a>(tokens: &[Token<'a>], keyword: &str, names: &[&str]) -> Vec<Token<'a>> {
    let is_directive =
        |it: &&[Token<'_>]| matches!(it[0].text, "enable" | "requires" | "diagnostic");
    let mut blanked = Vec::new();
    for directive in tokens.split_inclusive(|token| token.text == ";").take_while(is_directive) {
        let [first, list @ .., Token { text: ";", .. }] = directive else { continue };
        if first.text != keyword {
            continue;
        }
        // An item is a name and the comma after it. A list may end with a comma.
        let items = || list.split_inclusive(|token| token.text == ",");
        let is_named = |item: &&[Token<'_>]| matches!(item, [name] | [name, Token { text: ",", .. }] if names.contains(&name.text));
        if !list.is_empty() && items().all(|item| is_named(&item)) {
            blanked.extend(directive);
        } else {
            blanked.extend(items().filter(is_named).flatten());
        }
    }
    blanked
}
