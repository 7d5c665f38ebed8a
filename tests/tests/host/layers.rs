//! No crate under `host/` has a cycle among its top-level modules.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use registry_tests::repository;

/// The modules that each module uses.
type Uses = BTreeMap<String, BTreeSet<String>>;

/// The words and marks of a source file, without its comments and its unit tests.
fn tokens(source: &str) -> Vec<&str> {
    let code = source.find("#[cfg(test)]\nmod tests {").map_or(source, |end| &source[..end]);
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut tokens = Vec::new();
    for line in code.lines().filter(|line| !line.trim_start().starts_with("//")) {
        let mut rest = line.trim_start();
        while let Some(first) = rest.chars().next() {
            let length = match first {
                _ if rest.starts_with("::") => 2,
                _ if is_word(first) => rest.find(|c| !is_word(c)).unwrap_or(rest.len()),
                _ => first.len_utf8(),
            };
            tokens.push(&rest[..length]);
            rest = rest[length..].trim_start();
        }
    }
    tokens
}

/// The first name of each path in a tree such as `a::b` or `{a, b::{c, d}}`.
fn first_names<'a>(tree: &[&'a str]) -> Vec<&'a str> {
    if tree.first() != Some(&"{") {
        return tree.first().copied().into_iter().collect();
    }
    let (mut names, mut depth) = (Vec::new(), 0);
    for pair in tree.windows(2) {
        depth += i32::from(pair[0] == "{") - i32::from(pair[0] == "}");
        match depth {
            0 => break,
            1 if matches!(pair[0], "{" | ",") => names.push(pair[1]),
            _ => {}
        }
    }
    names
}

/// The names that a file takes from its crate's root, which is `depth` modules above it.
fn names_from_root(source: &str, depth: usize) -> Vec<&str> {
    let (tokens, upward) = (tokens(source), ["super", "::"].repeat(depth));
    let tree_at = |at: usize| {
        let rest = &tokens[at..];
        rest.strip_prefix(&["crate", "::"]).or_else(|| rest.strip_prefix(&upward[..]))
    };
    (0..tokens.len()).filter_map(tree_at).flat_map(first_names).collect()
}

/// Each source file at or below `path`, and how many modules deep it is.
fn files(path: &Path, depth: usize) -> Vec<(PathBuf, usize)> {
    if path.is_dir() {
        let inside = fs::read_dir(path).unwrap().map(|file| file.unwrap().path());
        return inside.flat_map(|file| files(&file, depth + 1)).collect();
    }
    match path.file_name().unwrap().to_str().unwrap() {
        "tests.rs" => Vec::new(),
        "mod.rs" => vec![(path.to_owned(), depth - 1)],
        name if name.ends_with(".rs") => vec![(path.to_owned(), depth)],
        _ => Vec::new(),
    }
}

fn uses(src: &Path) -> Uses {
    let mut modules: BTreeMap<String, Vec<(PathBuf, usize)>> = BTreeMap::new();
    for path in fs::read_dir(src).unwrap().map(|file| file.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        modules.entry(name).or_default().extend(files(&path, 1));
    }
    modules.retain(|name, _| name != "lib" && name != "main");

    // A name that the root re-exports stands for the module that it comes from.
    let root = fs::read_to_string(src.join("lib.rs")).unwrap();
    let mut homes = BTreeMap::new();
    for statement in tokens(&root).split(|&token| token == ";") {
        let path = statement.iter().skip_while(|&&token| token != "use").skip(1).copied();
        let mut path = path.filter(|token| !matches!(*token, "crate" | "self" | "::"));
        if let Some(module) = path.next().filter(|name| modules.contains_key(*name)) {
            homes.extend(path.map(|name| (name, module)));
        }
    }
    homes.retain(|name, _| name.starts_with(char::is_alphabetic));
    homes.extend(modules.keys().map(|name| (name.as_str(), name.as_str())));

    let mut uses = Uses::new();
    for (module, files) in &modules {
        for (file, depth) in files {
            let source = fs::read_to_string(file).unwrap();
            let used = names_from_root(&source, *depth).into_iter();
            let used = used.filter_map(|name| homes.get(name)).map(|home| home.to_string());
            uses.entry(module.clone()).or_default().extend(used.filter(|home| home != module));
        }
    }
    uses
}

/// What is left once each module that uses no other, or that no other uses, has been taken away.
fn cycles(mut uses: Uses) -> Uses {
    loop {
        let before = uses.clone();
        let is_used = |module: &String| before.values().any(|used| used.contains(module));
        uses.values_mut().for_each(|used| used.retain(|module| before.contains_key(module)));
        uses.retain(|module, used| !used.is_empty() && is_used(module));
        if uses == before {
            return uses;
        }
    }
}

#[test]
fn a_cycle_is_found_through_groups_re_exports_and_super() {
    let src = tempfile::tempdir().unwrap();
    fs::create_dir(src.path().join("b")).unwrap();
    let put = |name: &str, text: &str| fs::write(src.path().join(name), text).unwrap();
    put("lib.rs", "mod a;\nmod b;\nmod c;\nmod d;\npub use c::{One, Two};");
    put("a.rs", "use crate::{\n    b::{x, d},\n    Other,\n};");
    put("b/inner.rs", "fn f() -> super::super::Two {}\nuse super::a;");
    put("c.rs", "/// See [`crate::a`].\n#[cfg(test)]\nmod tests {\n    use crate::a;\n}");
    put("d.rs", "use crate::a;");
    assert_eq!(cycles(uses(src.path())), Uses::new());
    put("c.rs", "use super::a::Thing;");
    assert_eq!(cycles(uses(src.path())).into_keys().collect::<Vec<_>>(), ["a", "b", "c"]);
}

#[test]
fn the_modules_of_each_crate_form_layers() {
    let host = repository().join("host");
    let inside = fs::read_dir(&host).unwrap().map(|folder| folder.unwrap().path());
    let crates: Vec<_> = inside.chain([host]).filter(|it| it.join("src/lib.rs").exists()).collect();
    assert!(crates.len() >= 5, "{crates:?}");
    let mut found: BTreeMap<_, _> =
        crates.iter().map(|it| (it, cycles(uses(&it.join("src"))))).collect();
    found.retain(|_, cycles| !cycles.is_empty());
    assert!(found.is_empty(), "these modules use each other:\n{found:#?}");
}
