//! Reads a party's result directory, and verifies each output against the receipt.

use crate::margins::read_margins;
use crate::preview::TablePreview;
use std::path::{Path, PathBuf};
use std::{fs, io};
use strongroom_party::Format;
use strongroom_party::audit::{AuditError, FileComparison, compare_results};
use strongroom_party::receipt::{self, ReceiptBundle};
use strongroom_protocol::privacy::ReleaseRule;

pub struct ResultDirectory {
    /// The receipt, or the error from reading or verifying it.
    pub receipt: Result<ReceiptBundle, String>,
    /// Whether the directory is marked as the result of a run with no card, which has no receipt.
    pub has_no_card: bool,
    /// In the contract's order, and then any other tables by name.
    pub outputs: Vec<OutputFile>,
}

pub struct OutputFile {
    pub name: String,
    /// Why this may not be what the card released.
    pub verification_warning: Option<String>,
    /// `Rows` if no receipt covers the file.
    pub release: ReleaseRule,
    pub preview: Result<TablePreview, String>,
}

/// Returns `directory` if it has one party's results, or else its subdirectories that do.
pub fn find_party_directories(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let has_receipt = |directory: &Path| {
        [receipt::FILE_NAME, receipt::NO_RECEIPT_FILE_NAME]
            .iter()
            .any(|file| directory.join(file).exists())
    };
    let has_outputs =
        |directory: &Path| list_table_files(directory).is_ok_and(|files| !files.is_empty());
    let mut subdirectories = list_entries(directory)?;
    subdirectories.retain(|directory| has_receipt(directory) || has_outputs(directory));
    let is_party_directory = has_receipt(directory)
        || (has_outputs(directory)
            && !subdirectories.iter().any(|subdirectory| has_receipt(subdirectory)));
    Ok(if is_party_directory { vec![directory.into()] } else { subdirectories })
}

fn list_entries(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(directory)?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn list_table_files(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = list_entries(directory)?;
    let has_extension = |path: &Path, format: &Format| {
        path.extension().is_some_and(|extension| *extension == *format.to_string())
    };
    paths.retain(|path| {
        path.is_file() && Format::ALL.iter().any(|format| has_extension(path, format))
    });
    Ok(paths)
}

pub fn get_file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().display().to_string()
}

/// Formats `error` without the local directory, since the report may be shared.
fn describe_error(error: AuditError) -> String {
    match error {
        AuditError::Read { path, source } if source.kind() == io::ErrorKind::NotFound => {
            format!("{} is missing", get_file_name(&path))
        }
        AuditError::Read { path, source } => {
            format!("cannot read {}: {source}", get_file_name(&path))
        }
        AuditError::File { path, problem } | AuditError::Line { path, problem, .. } => {
            format!("{}: {problem}", get_file_name(&path))
        }
    }
}

impl ResultDirectory {
    pub fn read(directory: &Path, max_rows: usize) -> io::Result<ResultDirectory> {
        let mut unverified_files = list_table_files(directory)?;
        let mut outputs = Vec::new();
        let receipt =
            compare_results(directory).map_err(describe_error).and_then(|(bundle, comparisons)| {
                let margins = read_margins(directory, &bundle, max_rows)?;
                for FileComparison { output, path, status } in comparisons {
                    unverified_files.retain(|other| *other != path);
                    let fields = status.is_ok().then_some(&output.query.fields[..]);
                    let mut preview = TablePreview::read(&path, fields, max_rows);
                    // The rows of an altered file need not correspond to the receipt's margins.
                    if let (Ok(preview), Ok(())) = (&mut preview, &status) {
                        preview.margins = margins.get(&output.name).cloned().unwrap_or_default();
                    }
                    outputs.push(OutputFile {
                        name: output.name.clone(),
                        verification_warning: status.err().map(describe_error),
                        release: output.release,
                        preview,
                    });
                }
                Ok(bundle)
            });
        let has_no_card = directory.join(receipt::NO_RECEIPT_FILE_NAME).exists()
            && !directory.join(receipt::FILE_NAME).exists();
        outputs.extend(unverified_files.iter().map(|path| {
            let name = path.file_stem().unwrap_or_default().display().to_string();
            let warning =
                (!has_no_card).then(|| format!("{}: no receipt covers it", get_file_name(path)));
            OutputFile {
                name,
                verification_warning: warning,
                release: ReleaseRule::Rows,
                preview: TablePreview::read(path, None, max_rows),
            }
        }));
        Ok(ResultDirectory { receipt, has_no_card, outputs })
    }

    pub fn list_warnings(&self) -> Vec<String> {
        match &self.receipt {
            Ok(_) => self
                .outputs
                .iter()
                .filter_map(|output| output.verification_warning.clone())
                .collect(),
            Err(_) if self.has_no_card => Vec::new(),
            Err(error) => vec![error.clone()],
        }
    }
}
