//! Builds the card's images from inside another build, or from a test, by running Cargo again.

#![forbid(unsafe_code)]

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const TARGET: &str = "powerpc-unknown-linux-gnu";

/// Files that shape every image, but that Cargo does not list among an image's sources.
const CONFIG_FILES: [&str; 4] = ["Cargo.toml", "Cargo.lock", ".cargo/card.toml", "linker.ld"];

/// What the outer build's environment says about compiling. None of it is meant for the card, and
/// an image that depended on it would not have the same measurement everywhere.
const OUTER_BUILD_VARIABLE_PREFIXES: [&str; 11] = [
    "CARGO_BUILD_",
    "CARGO_CFG_",
    "CARGO_ENCODED_RUSTFLAGS",
    "CARGO_FEATURE_",
    "CARGO_INCREMENTAL",
    "CARGO_PROFILE_",
    "CARGO_TARGET_",
    "CLIPPY_",
    "RUSTC_WORKSPACE_WRAPPER",
    "RUSTC_WRAPPER",
    "RUSTFLAGS",
];

#[derive(Debug, thiserror::Error)]
pub enum ImageBuildError {
    #[error(
        "the card's images are built with the source of Rust's standard library, which is not in \
         {}; run `rustup component add rust-src` and try again. In a checkout, scripts/setup does that",
        .0.display()
    )]
    NoRustSource(PathBuf),
    #[error("the card's `{image}` image did not build:\n{stderr}")]
    Build { image: String, stderr: String },
    #[error("cannot build the card's images: {0}")]
    System(#[from] io::Error),
}

/// An ELF file for the card.
pub struct CardImage {
    pub path: PathBuf,
}

impl CardImage {
    /// Builds the binary `name` of the package `strongroom-NAME`, always optimised.
    ///
    /// `target_dir` must not be one that the outer build has locked.
    pub fn build(name: &str, target_dir: &Path) -> Result<Self, ImageBuildError> {
        require_rust_source()?;
        let mut cargo = Command::new(get_tool_path("CARGO", "cargo"));
        for (variable, _) in env::vars_os() {
            if OUTER_BUILD_VARIABLE_PREFIXES
                .iter()
                .any(|prefix| variable.to_string_lossy().starts_with(prefix))
            {
                cargo.env_remove(variable);
            }
        }
        let output = cargo
            .current_dir(get_workspace_root())
            .env("RUSTC_BOOTSTRAP", "1")
            // A `build.build-dir` in the user's settings would be the one that the outer build holds.
            .env("CARGO_BUILD_BUILD_DIR", target_dir)
            // Even under a `cargo install` that ignores the lock file, or the measurement would vary.
            .args(["build", "--locked", "--config", ".cargo/card.toml", "--release", "--quiet"])
            .args(["--features", "image", "--package", &format!("strongroom-{name}")])
            .arg("--target-dir")
            .arg(target_dir)
            .output()?;
        if !output.status.success() {
            let stderr = String::from_utf8_lossy(&output.stderr).into();
            return Err(ImageBuildError::Build { image: name.into(), stderr });
        }
        Ok(Self { path: target_dir.join(TARGET).join("release").join(name) })
    }

    /// The files whose change calls for a rebuild: sources, their manifests, and the settings.
    pub fn list_inputs(&self) -> Result<Vec<PathBuf>, ImageBuildError> {
        // Cargo's list is a Makefile rule, with a backslash before each space in a path.
        let rule = fs::read_to_string(self.path.with_extension("d"))?.replace("\\ ", "\0");
        let sources = rule.split_whitespace().skip(1).map(|path| path.replace('\0', " "));
        let mut inputs = CONFIG_FILES.map(|file| get_workspace_root().join(file)).to_vec();
        for source in sources.map(|path| get_workspace_root().join(path)) {
            let mut manifests = source.ancestors().map(|directory| directory.join("Cargo.toml"));
            inputs.extend(manifests.find(|manifest| manifest.is_file()));
            inputs.push(source);
        }
        inputs.sort();
        inputs.dedup();
        Ok(inputs)
    }
}

fn get_workspace_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate is two levels down")
}

fn get_tool_path(variable: &str, default: &str) -> OsString {
    env::var_os(variable).unwrap_or_else(|| default.into())
}

fn require_rust_source() -> Result<(), ImageBuildError> {
    let sysroot =
        Command::new(get_tool_path("RUSTC", "rustc")).args(["--print", "sysroot"]).output()?;
    let sysroot = PathBuf::from(String::from_utf8_lossy(&sysroot.stdout).trim_end());
    if sysroot.join("lib/rustlib/src/rust/library/Cargo.lock").is_file() {
        Ok(())
    } else {
        Err(ImageBuildError::NoRustSource(sysroot))
    }
}
