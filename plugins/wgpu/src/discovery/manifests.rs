//! Finds the manifests of Vulkan's drivers where the Linux loader does, without loading any.

use std::collections::BTreeSet;
use std::env;
use std::io::Read;
use std::path::{Path, PathBuf};

use registry_core::json::{self, Value};
use registry_support::system::System;

/// Either replaces the loader's search. Older loaders know only the second.
pub const OVERRIDES: [&str; 2] = ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"];
const MAX_MANIFEST_BYTES: u64 = 64 << 10;

#[derive(Clone, Debug, Default)]
pub struct Manifests {
    /// The variable that replaced the usual search, and its value.
    pub overridden_by: Option<(String, String)>,
    pub searched: Vec<PathBuf>,
    pub found: Vec<Manifest>,
}

#[derive(Clone, Debug)]
pub struct Manifest {
    pub path: PathBuf,
    /// Why the loader can't use it, where that shows without loading it.
    pub flaw: Option<String>,
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// The drivers that the loader will try.
pub fn in_use() -> Manifests {
    match OVERRIDES.iter().find_map(|&name| Some((name.to_owned(), variable(name)?))) {
        Some((name, value)) => {
            let places = env::split_paths(&value).collect();
            Manifests { overridden_by: Some((name, value)), ..search(places) }
        }
        None => installed(),
    }
}

/// The drivers that it would try if nothing replaced its search.
pub fn installed() -> Manifests {
    let home = |folder| variable("HOME").map(|home| format!("{home}/{folder}"));
    let roots = [
        variable("XDG_CONFIG_HOME").or_else(|| home(".config")),
        variable("XDG_CONFIG_DIRS").or_else(|| Some("/etc/xdg".into())),
        Some("/etc".into()),
        variable("XDG_DATA_HOME").or_else(|| home(".local/share")),
        variable("XDG_DATA_DIRS").or_else(|| Some("/usr/local/share:/usr/share".into())),
    ];
    let added = variable("VK_ADD_DRIVER_FILES");
    let folders =
        roots.iter().flatten().flat_map(env::split_paths).map(|root| root.join("vulkan/icd.d"));
    search(added.iter().flat_map(env::split_paths).chain(folders).collect())
}

/// The drivers that NixOS or Google Kubernetes Engine provides, where only a loader that was built
/// for that platform looks, and the folder that holds them.
pub fn provided(system: &System) -> Option<(&'static str, Manifests)> {
    let folders = ["/run/opengl-driver/share/vulkan/icd.d", "/usr/local/nvidia/vulkan/icd.d"];
    let folder = folders.into_iter().find(|folder| system.has(folder))?;
    Some((folder, search(vec![system.path(folder)])))
}

fn search(places: Vec<PathBuf>) -> Manifests {
    let mut seen = BTreeSet::new();
    let found = places
        .iter()
        .flat_map(|place| files_at(place))
        .filter(|path| path.is_file() && path.extension().is_some_and(|end| end == "json"))
        .filter(|path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())))
        .map(|path| Manifest { flaw: flaw(&path), path })
        .collect();
    Manifests { overridden_by: None, searched: places, found }
}

fn files_at(place: &Path) -> BTreeSet<PathBuf> {
    match std::fs::read_dir(place) {
        Ok(files) => files.flatten().map(|file| file.path()).collect(),
        Err(_) => BTreeSet::from([place.to_owned()]),
    }
}

fn flaw(manifest: &Path) -> Option<String> {
    let mut text = Vec::new();
    let read = std::fs::File::open(manifest)
        .and_then(|file| file.take(MAX_MANIFEST_BYTES).read_to_end(&mut text));
    if let Err(error) = read {
        return Some(format!("can't be read: {error}"));
    }
    let parsed: Value = json::from_slice(&text).unwrap_or_default();
    let Some(library) = parsed["ICD"]["library_path"].as_str() else {
        return Some("is not a driver manifest".into());
    };
    // A bare name is left to the system's library search, and `$LIB` to its expansion.
    let is_plain_path = library.contains('/') && !library.contains('$');
    let path = manifest.parent()?.join(library);
    (is_plain_path && !path.exists()).then(|| format!("names {library}, which is missing"))
}
