//! Lets the module link without libpython on macOS too.

fn main() {
    pyo3_build_config::add_extension_module_link_args();
}
