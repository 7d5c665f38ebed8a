//! A temporary plugin directory and a clean environment to run the binary in.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::{binary, dependency, plugin};

/// A machine as a test wants it: only the plugins, drivers and variables that it was given.
pub struct Machine {
    home: TempDir,
    env: BTreeMap<OsString, OsString>,
    has_own_root: bool,
}

/// How a command ended.
#[derive(Debug)]
pub struct Run {
    /// Its exit code, or `None` if a signal ended it.
    pub code: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Default for Machine {
    fn default() -> Self {
        Self::new()
    }
}

impl Machine {
    /// A machine with an empty plugin directory.
    pub fn new() -> Self {
        let machine =
            Self { home: TempDir::new().unwrap(), env: BTreeMap::new(), has_own_root: false };
        std::fs::create_dir(machine.plugin_dir()).unwrap();
        let home = machine.path("");
        machine.env("PATH", "/usr/bin:/bin").env("HOME", &home).env("XDG_RUNTIME_DIR", &home)
    }

    /// Drops in the real plugin of this kind.
    #[must_use]
    pub fn with_plugin(self, kind: &str) -> Self {
        self.with_file(&plugin(kind))
    }

    /// Copies a file into the plugin directory.
    #[must_use]
    pub fn with_file(self, file: &Path) -> Self {
        std::fs::copy(file, self.plugin_dir().join(file.file_name().unwrap())).unwrap();
        self
    }

    /// Adds the wgpu plugin, with lavapipe as the only Vulkan driver.
    #[must_use]
    pub fn with_lavapipe(self) -> Self {
        self.with_plugin("wgpu").env("VK_DRIVER_FILES", crate::lavapipe_manifest())
    }

    /// Adds the PJRT plugin, with XLA's CPU library as `pjrt.cpu`.
    #[must_use]
    pub fn with_cpu_pjrt(self) -> Self {
        let library = dependency("pjrt/xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so");
        self.with_plugin("pjrt")
            .env("PJRT_NAMES_AND_LIBRARY_PATHS", format!("cpu:{}", library.display()))
    }

    /// Makes [`command`](Self::command) read `/sys`, `/proc` and `/dev` in this machine's folder
    /// `root`.
    #[must_use]
    pub fn with_own_root(self) -> Self {
        Self { has_own_root: true, ..self }
    }

    /// Sets a variable for every command.
    #[must_use]
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.insert(name.into(), value.as_ref().into());
        self
    }

    /// A path in this machine's own folder, which is also the working directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// The only plugin directory.
    pub fn plugin_dir(&self) -> PathBuf {
        self.path("plugins")
    }

    /// Any program, in this machine's environment.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(self.home.path());
        command
    }

    /// `registry-host ARGS`, with this machine's plugins and no others.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(binary());
        command.args(args).arg("--no-default-plugins").arg("--plugin-dir").arg(self.plugin_dir());
        if self.has_own_root {
            command.arg("--system-root").arg(self.path("root"));
        }
        command
    }

    /// Runs `registry-host ARGS`.
    pub fn run(&self, args: &[&str]) -> Run {
        Run::of(&mut self.command(args))
    }

    /// The report of `list --json`.
    pub fn list(&self) -> Value {
        self.run(&["list", "--json"]).exits(0).json()
    }
}

impl Run {
    /// Runs a command to its end.
    pub fn of(command: &mut Command) -> Self {
        let done = command.output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: done.status.code(), stdout: text(&done.stdout), stderr: text(&done.stderr) }
    }

    /// Asserts the exit code.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that standard error holds `text`.
    #[track_caller]
    pub fn complains(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in:\n{}", self.stderr);
        self
    }

    /// Standard output as JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:#?}"))
    }
}

/// The entry of a report that has this id.
#[track_caller]
pub fn entry<'a>(report: &'a Value, id: &str) -> &'a Value {
    let found = report["entries"].as_array().unwrap().iter().find(|entry| entry["id"] == id);
    found.unwrap_or_else(|| panic!("no entry {id} in {report:#}"))
}
