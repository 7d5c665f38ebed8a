//! GPT-2's byte-pair encoding.

use std::collections::HashMap;
use std::error::Error;
use std::path::Path;

pub struct Tokenizer {
    ids: HashMap<Vec<u8>, i32>,
    pieces: HashMap<i32, Vec<u8>>,
    /// Pairs of a lower rank merge first.
    ranks: HashMap<(Vec<u8>, Vec<u8>), usize>,
}

impl Tokenizer {
    pub fn load(folder: &Path) -> Result<Self, Box<dyn Error>> {
        let read = |name| {
            std::fs::read_to_string(folder.join(name)).map_err(|error| format!("{name}: {error}"))
        };
        // The files spell a printable byte as itself, and the others as U+0100 onwards.
        let (plain, escaped): (Vec<u8>, Vec<u8>) =
            (0..=255).partition(|byte| matches!(byte, 33..=126 | 161..=172 | 174..));
        let spelling: HashMap<char, u8> = plain
            .into_iter()
            .map(|byte| (byte.into(), byte))
            .chain(('\u{100}'..).zip(escaped))
            .collect();
        let bytes = |text: &str| {
            text.chars().filter_map(|c| spelling.get(&c).copied()).collect::<Vec<u8>>()
        };

        let vocabulary: HashMap<String, i32> = serde_json::from_str(&read("vocab.json")?)?;
        let merges = read("merges.txt")?;
        let pairs = merges
            .lines()
            .filter(|line| !line.starts_with("#version"))
            .filter_map(|line| line.split_once(' '));
        Ok(Self {
            ids: vocabulary.iter().map(|(piece, &id)| (bytes(piece), id)).collect(),
            pieces: vocabulary.iter().map(|(piece, &id)| (id, bytes(piece))).collect(),
            ranks: pairs.map(|(left, right)| (bytes(left), bytes(right))).zip(0..).collect(),
        })
    }

    pub fn encode(&self, mut text: &str) -> Vec<i32> {
        let mut ids = Vec::new();
        while !text.is_empty() {
            let (word, rest) = text.split_at(word_length(text));
            ids.extend(self.merged(word).iter().filter_map(|piece| self.ids.get(piece)));
            text = rest;
        }
        ids
    }

    pub fn decode(&self, id: i32) -> Vec<u8> {
        self.pieces.get(&id).cloned().unwrap_or_default()
    }

    fn merged(&self, word: &str) -> Vec<Vec<u8>> {
        let mut pieces: Vec<Vec<u8>> = word.bytes().map(|byte| vec![byte]).collect();
        loop {
            let rank = |at: usize| {
                Some((self.ranks.get(&(pieces[at - 1].clone(), pieces[at].clone()))?, at))
            };
            let Some((_, at)) = (1..pieces.len()).filter_map(rank).min() else { return pieces };
            let right = pieces.remove(at);
            pieces[at - 1].extend(right);
        }
    }
}

/// The length of the first word: a contraction, a run of letters, digits or signs with the space
/// before it, or white space up to the space that the next word takes.
fn word_length(text: &str) -> usize {
    if let Some(suffix) = ["'s", "'t", "'re", "'ve", "'m", "'ll", "'d"]
        .iter()
        .find(|suffix| text.starts_with(**suffix))
    {
        return suffix.len();
    }
    let class = |c: char| (c.is_alphabetic(), c.is_numeric(), c.is_whitespace());
    let run = |text: &str| {
        text.find(|c| Some(class(c)) != text.chars().next().map(class)).unwrap_or(text.len())
    };
    let word = text.strip_prefix(' ').unwrap_or(text);
    if word.starts_with(|c: char| !c.is_whitespace()) {
        return text.len() - word.len() + run(word);
    }
    match text[..run(text)].char_indices().last() {
        Some((last, _)) if last > 0 && run(text) < text.len() => last,
        _ => run(text),
    }
}
