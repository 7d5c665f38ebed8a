//! Which architecture and ISA version a module declares.

use crate::Error;

/// Each architecture, with the ISA version that introduced it.
const ARCHITECTURES: [(u32, (u32, u32)); 10] = [
    (70, (6, 0)),
    (72, (6, 1)),
    (75, (6, 3)),
    (80, (7, 0)),
    (86, (7, 1)),
    (87, (7, 4)),
    (89, (7, 8)),
    (90, (7, 8)),
    (100, (8, 6)),
    (120, (8, 7)),
];

#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub sm: u32,
    /// The workgroups in a cluster, for a kernel that has a barrier across one.
    pub cluster: u32,
    version: (u32, u32),
}

impl Target {
    /// The most bytes of kernel parameters in any ISA version.
    pub const MAX_PARAMETER_BYTES: u32 = 32_764;

    /// The newest known architecture that the device can run.
    pub fn for_device(sm: u32, cluster: u32) -> Result<Self, Error> {
        let known = ARCHITECTURES.iter().rfind(|(known, _)| *known <= sm);
        known.map(|&(sm, version)| Self { sm, cluster, version }).ok_or_else(|| {
            Error::new(format!("sm_{sm} is too old: WGSL on CUDA needs sm_70 (Volta) or newer"))
        })
    }

    pub fn header(self, parameter_bytes: u32) -> String {
        let needed = if parameter_bytes > 4096 { (8, 1) } else { (6, 0) };
        let (major, minor) = self.version.max(needed);
        format!(".version {major}.{minor}\n.target sm_{}\n.address_size 64\n\n", self.sm)
    }
}
