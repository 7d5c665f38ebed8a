//! Sizes in bytes, as people read them.

/// A size such as `139.8 GiB`.
pub fn size(bytes: u64) -> String {
    let units = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    match bytes.checked_ilog(1024) {
        None | Some(0) => format!("{bytes} B"),
        Some(power) => {
            let amount = bytes as f64 / 1024f64.powi(power as i32);
            format!("{amount:.1} {}", units[power as usize - 1])
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_use_binary_units() {
        let sizes = [0, 1023, 1536, 150_109_880_320, u64::MAX].map(super::size);
        assert_eq!(sizes, ["0 B", "1023 B", "1.5 KiB", "139.8 GiB", "16.0 EiB"]);
    }
}
