//! Builds the card's two images, and names their files in `STRONGROOM_BOOT` and
//! `STRONGROOM_FIRMWARE`.

use std::env;
use std::path::{Path, PathBuf};

use strongroom_cross::{CardImage, ImageBuildError};

fn main() {
    add_odbc_driver_rpath();
    if let Err(error) = build_images() {
        error.to_string().lines().for_each(|line| println!("cargo::error={line}"));
    }
}

/// Debian registers its ODBC drivers by file name alone, in a directory that the loader does not search.
fn add_odbc_driver_rpath() {
    if env::var("CARGO_CFG_TARGET_OS").as_deref() == Ok("linux") {
        let architecture =
            env::var("CARGO_CFG_TARGET_ARCH").expect("Cargo sets CARGO_CFG_TARGET_ARCH");
        println!("cargo::rustc-link-arg=-Wl,-rpath,/usr/lib/{architecture}-linux-gnu/odbc");
    }
}

fn build_images() -> Result<(), ImageBuildError> {
    let out_directory = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    for name in ["boot", "firmware"] {
        let image = CardImage::build(name, &get_card_target_directory(&out_directory))?;
        for input in image.list_inputs()? {
            println!("cargo::rerun-if-changed={}", input.display());
        }
        // A copy, because another build may replace the original at any time.
        let copy = out_directory.join(name);
        std::fs::copy(&image.path, &copy)?;
        println!("cargo::rustc-env=STRONGROOM_{}={}", name.to_uppercase(), copy.display());
    }
    Ok(())
}

/// `card` beside `debug` and `release`, so that all profiles and clippy share one build.
fn get_card_target_directory(out_directory: &Path) -> PathBuf {
    let build = out_directory.ancestors().find(|directory| directory.ends_with("build"));
    build.and_then(|build| build.ancestors().nth(2)).unwrap_or(out_directory).join("card")
}
