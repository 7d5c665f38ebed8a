//! Scripted stand-ins for NVIDIA's libraries. `stand-ins/cuda/script.h` describes the script.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::{Machine, c_library};

/// A folder with stand-ins for `libcuda.so.1` and NVML, their script and their log.
pub struct NvidiaDriver {
    folder: PathBuf,
}

impl NvidiaDriver {
    /// Puts the stand-ins, of driver 580.65.06, in `folder`. They show one healthy card.
    pub fn install(folder: &Path) -> Self {
        static BUILT: OnceLock<[Vec<u8>; 2]> = OnceLock::new();
        fs::create_dir_all(folder).unwrap();
        let (cuda, nvml) = (folder.join("libcuda.so.580.65.06"), folder.join("libnvidia-ml.so.1"));
        let build = |source, file: &Path, soname| {
            c_library(source, file, &["-pthread", "-ldl", &format!("-Wl,-soname,{soname}")]);
            fs::read(file).unwrap()
        };
        let built = BUILT.get_or_init(|| {
            [
                build("stand-ins/cuda/libcuda.c", &cuda, "libcuda.so.1"),
                build("stand-ins/cuda/nvml.c", &nvml, "libnvidia-ml.so.1"),
            ]
        });
        fs::write(&cuda, &built[0]).unwrap();
        fs::write(&nvml, &built[1]).unwrap();
        #[cfg(unix)]
        std::os::unix::fs::symlink(&cuda, folder.join("libcuda.so.1")).unwrap();
        Self { folder: folder.to_owned() }
    }

    /// A file of its folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// Adds `KEY VALUE` pairs to the script. They override earlier ones.
    pub fn script(&self, pairs: &str) {
        let file = fs::File::options().create(true).append(true).open(self.path("script"));
        file.unwrap().write_all(format!("{pairs}\n").as_bytes()).unwrap();
    }

    /// Every call logged so far, each with its arguments.
    pub fn calls(&self) -> Vec<String> {
        let log = fs::read_to_string(self.path("calls")).unwrap_or_default();
        log.lines().map(str::to_owned).collect()
    }

    /// Empties the script and the log.
    pub fn reset(&self) {
        fs::write(self.path("script"), "").unwrap();
        fs::write(self.path("calls"), "").unwrap();
    }
}

impl Machine {
    /// Adds the CUDA plugin and scripted stand-in drivers in `folder`. The plugin looks for `/sys`,
    /// `/proc` and `/dev` under this machine's `root`.
    pub fn with_nvidia_driver(self, folder: &str, script: &str) -> (Self, NvidiaDriver) {
        let folder = self.path(folder);
        let driver = NvidiaDriver::install(&folder);
        driver.script(script);
        let machine = self.with_plugin("cuda").env("LD_LIBRARY_PATH", folder);
        (machine.with_own_root(), driver)
    }
}
