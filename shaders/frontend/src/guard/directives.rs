//! `enable subgroups;`, which browsers require and naga refuses. naga has subgroups without it.

use super::tokens::Token;

/// The tokens to blank out, so that the directives at the top of a source enable all that they did
/// apart from `subgroups`.
pub fn enabling_subgroups<'a>(tokens: &[Token<'a>]) -> Vec<Token<'a>> {
    let is_directive =
        |it: &&[Token<'_>]| matches!(it[0].text, "enable" | "requires" | "diagnostic");
    let mut blanked = Vec::new();
    for directive in tokens.split_inclusive(|token| token.text == ";").take_while(is_directive) {
        let [Token { text: "enable", .. }, list @ .., Token { text: ";", .. }] = directive else {
            continue;
        };
        // An item is a name and the comma after it. A list may end with a comma.
        let items = || list.split_inclusive(|token| token.text == ",");
        let is_subgroups = |item: &&[Token<'_>]| matches!(item, [name] | [name, Token { text: ",", .. }] if name.text == "subgroups");
        if !list.is_empty() && items().all(|item| is_subgroups(&item)) {
            blanked.extend(directive);
        } else {
            blanked.extend(items().filter(is_subgroups).flatten());
        }
    }
    blanked
}
