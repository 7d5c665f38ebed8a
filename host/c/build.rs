//! Gives the library the name that it is installed under.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let argument = match std::env::var("CARGO_CFG_TARGET_OS").as_deref() {
        Ok("windows") => return,
        Ok("macos") => "-Wl,-install_name,@rpath/libregistry_host.dylib",
        // Threads and plugins call into the library until the process ends, so `dlclose` keeps it.
        _ => "-Wl,-soname,libregistry_host.so,-z,nodelete",
    };
    println!("cargo::rustc-cdylib-link-arg={argument}");
}
