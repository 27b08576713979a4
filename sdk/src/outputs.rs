//! Where results are written, and the summary of what parties received.

use crate::Error;
use std::path::{Path, PathBuf};
use std::{fs, io};
use strongroom_disk::require_free_space;
use strongroom_party::session::Released;
use strongroom_party::{Format, OutputIntervals, Results, Signer, explain_stored_models, receipt};
use strongroom_protocol::message::encode;
use strongroom_protocol::model_persistence::ModelId;
use strongroom_protocol::plan::Plan;
use strongroom_protocol::privacy::BudgetUsage;
use strongroom_protocol::receipt::RunSummary;

/// The space that a file or directory takes on most file systems, however short it is.
const MIN_FILE_BYTES: u64 = 4096;

/// Results are written to `directory/PARTY/OUTPUT.FORMAT`.
#[derive(Clone, Debug, Default)]
pub struct OutputOptions {
    pub directory: PathBuf,
    pub format: Format,
}

impl OutputOptions {
    /// CSV files under `directory`.
    pub fn new(directory: impl Into<PathBuf>) -> OutputOptions {
        OutputOptions { directory: directory.into(), format: Format::default() }
    }

    pub(crate) fn create_writer(&self, party: &str, has_card: bool) -> Results {
        let writer = Results::new(&self.directory, party).with_format(self.format);
        if has_card { writer } else { writer.without_receipt() }
    }

    /// Called before connecting, so that an unwritable or full directory does not cost a run. The
    /// outputs' sizes depend on the data, so each counts as the smallest file.
    pub(crate) fn require_writable(&self, signer: &Signer) -> Result<(), Error> {
        let Signer { agreement, party, .. } = signer;
        let file_count = 1 + agreement.plan.outputs_to(*party).count() as u64;
        let mut byte_count = file_count * MIN_FILE_BYTES;
        if agreement.terms.without_card.is_none() {
            // The receipt contains the agreement.
            byte_count += encode(agreement).len() as u64;
        }
        let party_directory = self.directory.join(signer.name());
        fs::create_dir_all(&self.directory).map_err(Error::map_write(&party_directory))?;
        // The files are staged in `self.directory`, which may be on another file system.
        for directory in [&self.directory, &party_directory] {
            if directory.exists() {
                require_free_space(directory, byte_count).map_err(Error::map_write(directory))?;
            }
        }
        Ok(())
    }
}

/// Fails if `party_directory` holds the results of an earlier run.
pub(crate) fn require_no_results(party_directory: &Path) -> Result<(), Error> {
    if [receipt::FILE_NAME, receipt::NO_RECEIPT_FILE_NAME]
        .iter()
        .any(|name| party_directory.join(name).exists())
    {
        return Err(Error::ResultsExist(party_directory.into()));
    }
    Ok(())
}

/// What the parties in this process received from a run that completed.
#[derive(Clone, Debug, Default)]
pub struct JobResults {
    pub files: Vec<ResultFile>,
    /// What recipients need to know to interpret the files, party by party.
    pub notes: Vec<ResultNote>,
    pub stored_models: Vec<StoredModelId>,
    /// `None` unless the run had noisy outputs.
    pub budget_usage: Option<BudgetUsage>,
    /// The distinct messages of data errors and failed checks. Affected outputs have no file.
    pub errors: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct ResultFile {
    pub path: PathBuf,
    pub row_count: u64,
}

#[derive(Clone, Debug)]
pub enum ResultNote {
    /// In `output`, groups and values with fewer than `min_group` distinct subjects are suppressed.
    MinGroup { output: String, min_group: u64 },
    /// The confidence intervals of a noisy output that `party` received.
    Noise { party: String, intervals: OutputIntervals },
    /// How to use a stored model in a later run.
    StoredModel { instructions: String },
}

/// A model that the card sealed for later runs.
#[derive(Clone, Debug)]
pub struct StoredModelId {
    pub name: String,
    pub id: ModelId,
}

pub(crate) fn list_stored_models(plan: &Plan, summary: &RunSummary) -> Vec<StoredModelId> {
    let name_model = |(model_index, id): &(u16, ModelId)| {
        let name = plan.models.get(usize::from(*model_index))?.name.clone();
        Some(StoredModelId { name, id: *id })
    };
    summary.models.iter().filter_map(name_model).collect()
}

/// One party's results, staged in unnamed files until [`commit_results`].
pub(crate) struct StagedResults {
    pub party: u16,
    pub writer: Results,
    /// The card's report on the run. `None` with no card.
    pub report: Option<Released>,
}

/// Everything but the `files`, which [`commit_results`] returns.
pub(crate) fn summarize_results(plan: &Plan, staged: &[StagedResults]) -> JobResults {
    let mut results = JobResults::default();
    let reports: Vec<&Released> = staged.iter().filter_map(|party| party.report.as_ref()).collect();
    let Some(first_report) = reports.first() else { return results };

    results.budget_usage = first_report.budget_usage;
    for error in reports.iter().flat_map(|report| report.list_errors(plan)) {
        let message = error.to_string();
        if !results.errors.contains(&message) {
            results.errors.push(message);
        }
    }
    // A failed check withholds every output and model.
    if first_report.summary.failure.is_some() {
        return results;
    }

    for (StagedResults { party, writer, .. }, report) in staged.iter().zip(&reports) {
        for output in plan.outputs_to(*party) {
            let has_failed = report.failed_outputs.iter().any(|(name, _)| *name == output.name);
            if !has_failed && let Some(min_group) = output.release.min_group() {
                let output = output.name.clone();
                results.notes.push(ResultNote::MinGroup { output, min_group: min_group.into() });
            }
        }
        for intervals in writer.get_intervals() {
            let party = plan.parties[usize::from(*party)].clone();
            results.notes.push(ResultNote::Noise { party, intervals: intervals.clone() });
        }
    }

    // A model is usable only if no party received a data error in its training.
    let mut summary = first_report.summary.clone();
    summary
        .models
        .retain(|model| reports.iter().all(|report| report.summary.models.contains(model)));
    results.stored_models = list_stored_models(plan, &summary);
    for instructions in explain_stored_models(plan, &summary) {
        results.notes.push(ResultNote::StoredModel { instructions });
    }
    results
}

/// Gives all the staged files their names, or none of them.
pub(crate) fn commit_results(staged: Vec<StagedResults>) -> io::Result<Vec<ResultFile>> {
    let files = Results::commit(staged.into_iter().map(|party| party.writer).collect())?;
    Ok(files.into_iter().map(|(path, row_count)| ResultFile { path, row_count }).collect())
}
