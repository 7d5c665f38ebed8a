//! A progress bar for loading.

use indicatif::{ProgressBar, ProgressStyle};
use registry_core::sync::Mutex;
use registry_discovery::text::printable;

/// Fewer bytes than this load before a bar could be read.
const FEWEST_BYTES: u64 = 64 << 20;

/// A report of progress, as `ModelOptions::on_progress` and `TensorFile::on_progress` take one, that
/// draws a bar for `name` on standard error.
///
/// It draws nothing unless standard error is a terminal and there are at least 64 MiB to load. The bar
/// is erased when the load ends, or when this is dropped.
pub fn progress_bar(name: &str) -> impl Fn(u64, u64) + Send + Sync + use<> {
    let (name, shown) = (printable(name), Mutex::new(None));
    let new = move |total| {
        let style =
            ProgressStyle::with_template("loading {prefix} [{wide_bar}] {bytes}/{total_bytes}");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
        ProgressBar::new(total).with_prefix(name.clone()).with_style(style)
    };
    move |done, total| match &mut *shown.lock() {
        // A bar erases itself as it is dropped.
        shown if done >= total || total < FEWEST_BYTES => *shown = None,
        shown => shown.get_or_insert_with(|| new(total)).set_position(done),
    }
}
