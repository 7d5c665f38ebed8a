//! A checkpoint in several safetensors files, which `model.safetensors.index.json` lists.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use crate::{Contents, Problem};

/// The limit of a safetensors header, which says more about each tensor than an index does.
const MAX_INDEX: u64 = 100_000_000;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(crate) struct Shards {
    folder: PathBuf,
    /// The file of each tensor.
    files: BTreeMap<String, String>,
    pub metadata: BTreeMap<String, String>,
    /// The file that was read last. A checkpoint may have more than a process can keep open.
    open: Option<(String, Box<Contents>)>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a `weight_map`")]
struct Index {
    weight_map: BTreeMap<String, String>,
    #[serde(default)]
    metadata: Value,
}

/// Whether a file that begins so is a JSON object. A safetensors file may begin with `{` too, but
/// as part of a length whose upper bytes are zero.
pub(crate) fn is_index(start: &[u8]) -> bool {
    let text = start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(start);
    text.trim_ascii_start().starts_with(b"{") && !text.contains(&0)
}

impl Shards {
    pub fn read(path: &Path, file: File) -> Result<Self, Problem> {
        if file.metadata()?.len() > MAX_INDEX {
            return Err(format!("an index has at most {MAX_INDEX} bytes").into());
        }
        let mut text = Vec::new();
        file.take(MAX_INDEX).read_to_end(&mut text)?;
        let Index { weight_map, metadata } =
            serde_json::from_slice(text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&text))
                .map_err(|error| format!("not an index of safetensors files: {error}"))?;
        // Links are not resolved: in a download cache, each file links to another folder.
        let folder = folder_of(path)?;
        let text = |(key, value): (&String, &Value)| {
            (key.clone(), value.as_str().map_or_else(|| value.to_string(), str::to_owned))
        };
        let metadata = metadata.as_object().into_iter().flatten().map(text).collect();
        Ok(Self { folder, files: weight_map, metadata, open: None })
    }

    pub fn names(&self) -> Vec<String> {
        self.files.keys().cloned().collect()
    }

    /// The file that holds the tensor `name`, and what the index calls it.
    pub fn shard_of(&mut self, name: &str) -> Result<(&str, &mut Contents), Problem> {
        let file = self.files.get(name).ok_or("there is no such tensor")?;
        let shard = match self.open.take() {
            Some((open, shard)) if open == *file => shard,
            _ => Box::new(self.open_shard(file).map_err(|problem| format!("{file}: {problem}"))?),
        };
        Ok((file, &mut self.open.insert((file.clone(), shard)).1))
    }

    fn open_shard(&self, file: &str) -> Result<Contents, Problem> {
        let is_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !Path::new(file).components().all(is_inside) {
            return Err("an index may name only files in its own folder, or below it".into());
        }
        match Contents::open(&self.folder.join(file))? {
            shard @ Contents::Safetensors(..) => Ok(shard),
            _ => Err("not a safetensors file".into()),
        }
    }
}

fn folder_of(path: &Path) -> std::io::Result<PathBuf> {
    let mut folder = std::path::absolute(path)?;
    folder.pop();
    Ok(folder)
}
