//! The files of `-o`.

use std::path::PathBuf;

use super::input::Input;
use crate::Tensor;
use crate::cli::failure::{Failure, Outcome};
use crate::cli::signals;
use crate::files::{Pending, TensorFile};

/// What the name of each result begins with, before its position.
const PREFIX: &str = "output";

pub(super) struct Outputs {
    files: Vec<Pending>,
    /// The results' own names, as a model's have.
    names: Option<Vec<String>>,
}

impl Outputs {
    /// Checks that each path can be written and that nothing would be lost, before any work is done.
    pub fn create(
        paths: &[PathBuf],
        inputs: &[Input],
        names: Option<Vec<String>>,
    ) -> Result<Self, Failure> {
        if !paths.is_empty() {
            signals::abandon_files_on_signal()?;
        }
        let mut files: Vec<Pending> = Vec::new();
        for path in paths {
            if files.iter().any(|earlier| earlier.replaces(path)) {
                return Err(Failure::usage(format!("-o names {} twice", path.display())));
            }
            let file = Pending::create(path)?;
            let is_input = inputs.iter().filter_map(Input::path).any(|input| file.replaces(input));
            let lost = match TensorFile::holds_named_tensors(path).then(|| TensorFile::open(path)) {
                None => None,
                Some(Ok(held)) => {
                    lost_tensors(&held.names(), names.as_deref().unwrap_or_default(), is_input)
                }
                Some(Err(_)) => Some("tensors that can't be listed".to_owned()),
            };
            if let Some(lost) = lost {
                return Err(Failure::usage(format!(
                    "{} holds {lost}, which -o would lose: write to another file, or remove it first",
                    path.display()
                )));
            }
            files.push(file);
        }
        Ok(Self { files, names })
    }

    /// Writes each result to its own file, or all to the only one. No file changes until all the
    /// results are on the disk.
    pub fn write(mut self, op: &str, results: &[Tensor]) -> Outcome {
        let numbered = || (0..results.len()).map(|at| format!("{PREFIX}{at}")).collect();
        let names: Vec<String> = self.names.unwrap_or_else(numbered);
        let named: Vec<(&str, &Tensor)> = names.iter().map(String::as_str).zip(results).collect();
        match &mut self.files[..] {
            [] => {}
            [only] => only.write(&named)?,
            files if files.len() == named.len() => {
                files
                    .iter_mut()
                    .zip(named.chunks(1))
                    .try_for_each(|(file, one)| file.write(one))?;
            }
            files => {
                let (outputs, files) = (named.len(), files.len());
                return Err(Failure::usage(format!(
                    "{op} has {outputs} output(s), but -o was given {files} times"
                )));
            }
        }
        Ok(self.files.into_iter().try_for_each(Pending::commit)?)
    }
}

/// The tensors of a file that keep `-o` from replacing it, in words.
///
/// An earlier run's results may be replaced, unless this run reads one of several from there.
fn lost_tensors(names: &[String], results: &[String], is_input: bool) -> Option<String> {
    let is_result = |name: &String| {
        results.contains(name)
            || name.strip_prefix(PREFIX).is_some_and(|at| at.parse::<u32>().is_ok())
    };
    match names {
        _ if names.iter().all(is_result) && !(is_input && names.len() > 1) => None,
        [only] => Some(format!("the tensor `{only}`")),
        [first, second] => Some(format!("the tensors `{first}` and `{second}`")),
        _ => Some(format!("`{}` and {} other tensors", names[0], names.len() - 1)),
    }
}
