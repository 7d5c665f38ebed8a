//! Vendors' names, by the ids of the PCI-SIG and of Khronos.

pub(crate) fn name(id: u32) -> Option<&'static str> {
    Some(match id {
        0x1002 | 0x1022 => "AMD",
        0x1010 => "Imagination",
        0x102b => "Matrox",
        0x106b => "Apple",
        0x10de => "NVIDIA",
        0x13b5 => "Arm",
        0x1414 => "Microsoft",
        0x14e4 => "Broadcom",
        0x15ad => "VMware",
        0x17cb | 0x5143 => "Qualcomm",
        0x19e5 => "Huawei",
        0x1a03 => "ASPEED",
        0x1ae0 => "Google",
        0x1af4 | 0x1b36 => "Red Hat",
        0x1d0f => "Amazon",
        0x1da3 => "Habana",
        0x1e52 => "Tenstorrent",
        0x8086 => "Intel",
        0x10005 => "Mesa",
        _ => return None,
    })
}
