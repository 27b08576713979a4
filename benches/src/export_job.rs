//! Exports a job to a directory, to be run or profiled manually.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};
use strongroom_tests::TestJob;

/// Writes the contract, the input files, and `run.sh`, which forwards extra arguments.
pub fn export_job(
    directory: &Path,
    program: &str,
    job: &TestJob,
    options: &[&str],
) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    let mut job = job.clone();
    // Inputs that are not files are database URLs, and stay as they are.
    for (input_name, file) in job.files.iter_mut().filter(|(_, file)| file.is_file()) {
        let original_name = file.file_name().filter(|_| file.extension().is_some());
        let name = original_name.map_or(format!("{input_name}.csv").into(), PathBuf::from);
        *file = link_or_copy(file, directory.join(name))?;
    }
    if let Some(file) = &mut job.sources_path {
        *file = link_or_copy(file, directory.join("sources.toml"))?;
    }
    let arguments = job.prepare_run_arguments(directory);
    let words = [program].into_iter().chain(arguments.iter().map(|argument| &argument[..]));
    let quote = |word: &str| format!("'{}' ", word.replace('\'', r"'\''"));
    let line: String = words.chain(options.iter().copied()).map(quote).collect();
    let script = directory.join("run.sh");
    fs::write(&script, format!("#!/bin/sh\nexec {line}\"$@\"\n"))?;
    fs::set_permissions(script, fs::Permissions::from_mode(0o755))
}

/// Prefers a hard link, because the TPC-H jobs share large files.
fn link_or_copy(file: &Path, destination: PathBuf) -> io::Result<PathBuf> {
    // Copying over an existing hard link would modify the file that it links to.
    if destination.exists() {
        fs::remove_file(&destination)?;
    }
    fs::hard_link(file, &destination).or_else(|_| fs::copy(file, &destination).map(drop))?;
    Ok(destination)
}
