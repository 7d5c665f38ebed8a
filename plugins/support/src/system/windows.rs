//! Finding a driver's library on Windows, whose own search includes the working directory.

use std::path::PathBuf;

/// Windows's `System32`.
pub fn system_folder() -> Option<PathBuf> {
    Some(PathBuf::from(std::env::var_os("SystemRoot")?).join("System32"))
}

/// The folder of 64-bit programs.
pub fn program_files() -> Option<PathBuf> {
    std::env::var_os("ProgramW6432").map(PathBuf::from)
}

/// The folder of this program, whose author may ship libraries there.
pub fn own_folder() -> Option<PathBuf> {
    Some(std::env::current_exe().ok()?.parent()?.to_owned())
}

/// The file `name` in the first of `folders` that has it. A relative folder is passed over, since
/// it would lead into the working directory.
pub fn find_library(name: &str, folders: impl IntoIterator<Item = PathBuf>) -> Option<PathBuf> {
    let files = folders.into_iter().map(|folder| folder.join(name));
    files.filter(|file| file.is_absolute()).find(|file| file.is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_working_directory_is_never_searched() {
        // Tests run in the package's folder, where this file is.
        let (name, package) = ("Cargo.toml", PathBuf::from(env!("CARGO_MANIFEST_DIR")));
        assert_eq!(find_library(name, ["".into(), ".".into()]), None);
        let folders = [".".into(), package.join("src"), package.clone()];
        assert_eq!(find_library(name, folders), Some(package.join(name)));
    }
}
