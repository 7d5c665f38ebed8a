//! Stand-in Vulkan drivers, installed on a [`Machine`].

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::{Machine, c_library};

/// The manifest of the system's lavapipe.
pub fn lavapipe_manifest() -> PathBuf {
    let drivers = std::fs::read_dir("/usr/share/vulkan/icd.d").into_iter().flatten().flatten();
    let mut paths = drivers.map(|file| file.path());
    let lavapipe = paths.find(|path| {
        path.to_string_lossy().contains("lvp_icd") && !path.to_string_lossy().contains("i686")
    });
    lavapipe.expect("lavapipe is missing: scripts/test installs it")
}

impl Machine {
    /// Adds the wgpu plugin, which sees no Vulkan driver but those in [`Self::vulkan_drivers`].
    #[must_use]
    pub fn with_vulkan(self) -> Self {
        let drivers = self.vulkan_drivers();
        std::fs::create_dir_all(&drivers).unwrap();
        self.with_plugin("wgpu").env("VK_DRIVER_FILES", drivers)
    }

    /// The folder of this machine's Vulkan manifests.
    pub fn vulkan_drivers(&self) -> PathBuf {
        self.path("vulkan-drivers")
    }

    /// Installs `stand-ins/vulkan.c` as `NAME_icd.json`, compiled with these `KEY=VALUE` settings.
    /// The files through which it is watched and steered are in the machine's folder `NAME`.
    #[must_use]
    pub fn with_vulkan_stand_in(self, name: &str, settings: &[&str]) -> Self {
        let lavapipe: Value =
            serde_json::from_slice(&std::fs::read(lavapipe_manifest()).unwrap()).unwrap();
        let folder = self.path(name);
        std::fs::create_dir(&folder).unwrap();
        let mut flags = vec![
            format!("-DLAVAPIPE={}", lavapipe["ICD"]["library_path"]),
            format!("-DFOLDER={}", json!(folder)),
        ];
        flags.extend(settings.iter().map(|setting| format!("-D{setting}")));
        flags.extend(["-ldl".into(), "-pthread".into()]);
        let library = folder.join("libvulkan_stand_in.so");
        c_library(
            "stand-ins/vulkan.c",
            &library,
            &flags.iter().map(String::as_str).collect::<Vec<_>>(),
        );

        let mut manifest = lavapipe;
        manifest["ICD"]["library_path"] = json!(library);
        let path = self.vulkan_drivers().join(format!("{name}_icd.json"));
        std::fs::write(path, manifest.to_string()).unwrap();
        self
    }
}
