//! Finds a model's files, and downloads them if need be.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;

const FILES: [&str; 4] = ["config.json", "vocab.json", "merges.txt", "model.safetensors"];

/// `model` if it is a folder. Otherwise it is fetched from the Hugging Face hub with `curl`, once,
/// into the user's cache.
pub fn folder_of(model: &str) -> Result<PathBuf, Box<dyn Error>> {
    if Path::new(model).is_dir() {
        return Ok(model.into());
    }
    let home = || std::env::home_dir().map(|home| home.join(".cache"));
    let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(home);
    let folder = cache
        .unwrap_or_else(std::env::temp_dir)
        .join("registry-host")
        .join(model.replace(['/', '\\'], "--"));
    std::fs::create_dir_all(&folder)?;
    let hub = std::env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
    for file in FILES.into_iter().filter(|file| !folder.join(file).exists()) {
        let (url, partial) =
            (format!("{hub}/{model}/resolve/main/{file}"), folder.join(format!("{file}.part")));
        eprintln!("downloading {url} to {}", folder.display());
        let mut curl = Command::new("curl");
        curl.args(["--fail", "--location", "--silent", "--show-error", "--output"])
            .arg(&partial)
            .arg(&url);
        if !curl.status().map_err(|error| format!("can't run curl: {error}"))?.success() {
            return Err(format!(
                "`{model}` is neither a folder nor a model that could be downloaded"
            )
            .into());
        }
        std::fs::rename(partial, folder.join(file))?;
    }
    Ok(folder)
}
