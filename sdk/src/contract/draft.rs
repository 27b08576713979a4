//! Drafts a contract from data.

use crate::{Error, TableLocation, atomic_file, open_table};
use std::path::PathBuf;
use strongroom_party::ContractTemplate;
use strongroom_party::source::Sources;

#[derive(Clone, Debug)]
pub struct DraftOptions {
    /// Each table once.
    pub tables: Vec<TableLocation>,
    /// The owner of the tables that name no party.
    pub default_party: String,
    /// Read if it exists. Otherwise it is created, with the draft's `column_mappings`.
    pub sources_file: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct DraftOutcome {
    /// The contract, in TOML.
    pub contract: String,
    /// Remarks for the author, which may describe the data and do not belong in the contract.
    pub notes: Vec<String>,
    /// Settings for a sources file, in TOML, for columns that were renamed. May be empty.
    pub column_mappings: String,
    pub is_sources_file_new: bool,
}

/// Drafts a contract, inferring each column's type from the data.
pub fn draft_contract(options: &DraftOptions) -> Result<DraftOutcome, Error> {
    let mut sources = Sources::default();
    let mut new_sources_file = None;
    match &options.sources_file {
        Some(path) if path.exists() => sources.load_for_draft(path)?,
        path => new_sources_file = path.as_ref(),
    }
    for (index, TableLocation { table, .. }) in options.tables.iter().enumerate() {
        if options.tables[..index].iter().any(|previous| previous.table == *table) {
            return Err(Error::InvalidOption(format!(
                "table `{table}` is given twice; draft a pooled table from one party's rows, \
                 and add the others to its `from`"
            )));
        }
    }
    let mut draft = ContractTemplate::default();
    for TableLocation { table, party, location } in &options.tables {
        let party = party.as_ref().unwrap_or(&options.default_party);
        draft.add_table(
            table,
            party,
            &open_table(location, table, sources.get_settings(table, party))?,
        )?;
    }
    let contract = draft
        .render()
        .map_err(|message| Error::InvalidOption(format!("in the draft, {message}")))?;
    if let Some(path) = new_sources_file {
        atomic_file::create(path, draft.mappings.as_bytes(), atomic_file::PUBLIC_MODE)?;
    }
    Ok(DraftOutcome {
        contract,
        notes: draft.warnings,
        column_mappings: draft.mappings,
        is_sources_file_new: new_sources_file.is_some(),
    })
}
