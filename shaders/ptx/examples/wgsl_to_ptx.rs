//! Prints the PTX of a WGSL file: `wgsl_to_ptx FILE [SM] [trusted]`.

use registry_wgsl_ptx::{Options, translate};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut args = std::env::args().skip(1);
    let wgsl =
        std::fs::read_to_string(args.next().ok_or("usage: wgsl_to_ptx FILE [SM] [trusted]")?)?;
    let sm = args.next().map_or(Ok(90), |sm| sm.parse())?;
    let trusted = args.next().is_some_and(|mode| mode == "trusted");
    print!("{}", translate(&wgsl, &Options { entry: None, sm, trusted })?.ptx);
    Ok(())
}
