//! Lets the linker find `linker.ld`, and relinks every image when it changes.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let script = "../../linker.ld";
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::copy(script, out.join("linker.ld"))?;
    println!("cargo::rustc-link-search={}", out.display());
    println!("cargo::rerun-if-changed={script}");
    Ok(())
}
