//! Model files. Parsing notes where each weight lies, and reads none of them.

mod messages;
mod weights;
mod wire;

use std::fs::File;
use std::io::Cursor;
use std::path::{Path, PathBuf};

pub(crate) use messages::{Attribute, Declared, Function, Graph, Model, Node, Opsets, Weight};
use registry_runtime::{Error, Result};
use wire::Reader;

/// How deeply subgraphs and calls of functions may nest.
pub(crate) const MAX_DEPTH: usize = 32;

/// What is wrong with a file, without its path.
pub(crate) type Problem = String;

pub(crate) struct ModelFile<'a> {
    reader: Reader<'a>,
    /// Where it is, unless it was given as bytes.
    path: Option<PathBuf>,
}

impl<'a> ModelFile<'a> {
    pub fn open(path: &Path) -> Result<Self> {
        let reader = open(path).map_err(|problem| Error::file(path, problem))?;
        Ok(Self { reader, path: Some(path.to_owned()) })
    }

    pub fn of_bytes(bytes: &'a [u8]) -> Self {
        Self { reader: Reader::new(Cursor::new(bytes), bytes.len() as u64), path: None }
    }

    pub fn parse(&mut self) -> Result<Model> {
        messages::model(&mut self.reader)
            .map_err(|problem| self.error(format!("it is not a whole ONNX model: {problem}")))
    }

    pub fn error(&self, problem: Problem) -> Error {
        Error::file(self.path.as_deref().unwrap_or(Path::new("the model")), problem)
    }
}

fn open(path: &Path) -> Result<Reader<'static>, Problem> {
    let unreadable = |error| format!("can't be read: {error}");
    let metadata = path.metadata().map_err(unreadable)?;
    // Opening a pipe would wait for a writer.
    if !metadata.is_file() {
        return Err("it is not a regular file".into());
    }
    Ok(Reader::new(File::open(path).map_err(unreadable)?, metadata.len()))
}
