//! Finds the libraries of the active Python environment from its layout, without importing them.

use std::collections::HashSet;
use std::env::consts::EXE_SUFFIX;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The folders that the active environment imports packages from.
pub fn package_folders() -> Vec<PathBuf> {
    let mut folders = absolute_paths("PYTHONPATH");
    folders.extend(own_package_folder());
    let activated = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().flat_map(absolute_paths).next();
    if let Some(prefix) = activated.or_else(prefix_on_path) {
        let isolated = prefix.join("pyvenv.cfg").exists();
        let user = std::env::home_dir().filter(|_| !isolated).map(|home| home.join(".local"));
        // Debian's pip installs under `/usr/local` for the interpreter in `/usr`.
        for root in user.into_iter().chain([prefix.join("local"), prefix.clone()]) {
            let versions = children(&root.join("lib")).into_iter();
            for version in versions.filter(|path| name(path).starts_with("python3")) {
                folders.extend([version.join("site-packages"), version.join("dist-packages")]);
            }
        }
        folders.push(prefix.join("Lib").join("site-packages"));
    }
    let mut seen = HashSet::new();
    folders.retain(|folder| folder.is_dir() && seen.insert(folder.clone()));
    folders
}

/// Each PJRT library in a folder of packages, with its package's name.
pub fn libraries(folder: &Path) -> Vec<(String, PathBuf)> {
    let namespaces = ["jax_plugins", "xla_plugins"].into_iter();
    let mut packages: Vec<_> = namespaces.flat_map(|space| children(&folder.join(space))).collect();
    packages.push(folder.join("libtpu"));
    let library_of = |package: PathBuf| {
        let mut files = children(&package);
        files.retain(|file| is_library(file));
        let named_as_one = |file: &&PathBuf| {
            ["pjrt", "plugin", "libtpu"].iter().any(|word| name(file).contains(word))
        };
        let file = files.iter().find(named_as_one).or(files.first())?;
        Some((name(&package), file.clone()))
    };
    packages.into_iter().filter_map(library_of).collect()
}

/// A shared library that isn't a Python extension module.
fn is_library(file: &Path) -> bool {
    let name = name(file);
    [".so", ".dylib", ".dll"].iter().any(|suffix| name.ends_with(suffix))
        && !name.contains(".cpython-")
        && !name.contains(".abi3.")
}

/// The folder that this program was installed into as part of a wheel. Its environment need not be
/// activated, as a notebook's kernel often isn't.
fn own_package_folder() -> Option<PathBuf> {
    let program = std::env::current_exe().ok()?;
    let holds_packages = |path: &&Path| ["site-packages", "dist-packages"].contains(&&*name(path));
    program.ancestors().find(holds_packages).map(Path::to_owned)
}

/// The prefix of the `python3` on the path.
fn prefix_on_path() -> Option<PathBuf> {
    let candidates = absolute_paths("PATH").into_iter();
    let mut candidates = candidates.map(|folder| folder.join(format!("python3{EXE_SUFFIX}")));
    let python = candidates.find(|file| file.is_file())?;
    let beside = python.parent()?.parent()?;
    if beside.join("pyvenv.cfg").exists() {
        return Some(beside.to_owned());
    }
    let mut start = [0; 2];
    std::fs::File::open(&python).ok()?.read_exact(&mut start).ok()?;
    if &start == b"#!" {
        // Only a version manager's shim knows which interpreter it stands for.
        let mut ask = Command::new(&python);
        ask.args(["-I", "-c", "import sys; print(sys.prefix)"]).stdin(Stdio::null());
        let prefix = PathBuf::from(String::from_utf8(ask.output().ok()?.stdout).ok()?.trim());
        return prefix.is_absolute().then_some(prefix);
    }
    let real = python.canonicalize().ok()?;
    real.ancestors().nth(if cfg!(windows) { 1 } else { 2 }).map(Path::to_owned)
}

/// The paths in a variable. Relative ones are left out: the working directory is never searched.
fn absolute_paths(variable: &str) -> Vec<PathBuf> {
    let paths = std::env::var_os(variable).unwrap_or_default();
    std::env::split_paths(&paths).filter(|path| path.is_absolute()).collect()
}

fn children(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
