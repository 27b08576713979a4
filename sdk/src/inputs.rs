//! Locates and reads parties' tables.

use crate::databases::{Snapshots, find_database};
use crate::local_job::join_thread;
use crate::{Error, ProgressCallback, ProgressEvent};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fmt, thread};
use strongroom_party::source::{
    Settings, SourceError, Sources, Supply, check_no_password, resolve_table_key,
};
use strongroom_party::{Inputs, parse_parameter_values, register_questions};
use strongroom_protocol::legacy::KeyBytes;
use strongroom_protocol::plan::Plan;
use strongroom_protocol::types::Value;

/// What parties supply to a run.
#[derive(Clone, Debug, Default)]
pub struct InputOptions {
    /// These override the `path` and `url` settings in `sources_files`.
    pub tables: Vec<TableLocation>,
    /// TOML files with settings for tables and legacy keys.
    pub sources_files: Vec<PathBuf>,
    /// A `NAME=VALUE` string for each of the contract's parameters.
    pub parameters: Vec<String>,
}

/// Where one party's rows of one table are.
#[derive(Clone, Debug)]
pub struct TableLocation {
    pub table: String,
    /// Needed only if several parties in this process supply the table.
    pub party: Option<String>,
    /// A file path, or a database URL with no password.
    pub location: PathBuf,
}

impl TableLocation {
    pub fn new(table: impl Into<String>, location: impl Into<PathBuf>) -> TableLocation {
        TableLocation { table: table.into(), party: None, location: location.into() }
    }

    /// `TABLE` or `TABLE@PARTY`.
    fn format_key(&self) -> String {
        match &self.party {
            Some(party) => format!("{}@{party}", self.table),
            None => self.table.clone(),
        }
    }

    /// Finds the table in `plan`, and the one party among `local_parties` that this is for.
    fn resolve(&self, plan: &Plan, local_parties: &[u16]) -> Result<TableKey, Error> {
        // Checked first, because the other errors quote the location.
        if !self.location.exists() {
            check_no_password(&self.to_string()).map_err(Error::PasswordInLocation)?;
        }
        let key = self.format_key();
        let (table, named_party) =
            resolve_table_key(plan, &key).map_err(|message| self.create_error(&message))?;
        let mut owners = plan.tables[usize::from(table)].owners.clone();
        owners.retain(|owner| {
            local_parties.contains(owner) && named_party.is_none_or(|party| party == *owner)
        });
        match owners[..] {
            [party] => Ok(TableKey { party, table }),
            [] => Err(self.create_error("another party supplies that, from its own machine")),
            _ => Err(self.create_error(&format!(
                "several parties supply this table; write {key}@PARTY=FILE"
            ))),
        }
    }

    fn create_error(&self, message: &str) -> Error {
        Error::InvalidTableLocation { location: self.to_string(), message: message.into() }
    }
}

impl fmt::Display for TableLocation {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}={}", self.format_key(), self.location.display())
    }
}

/// Indexes into a plan's parties and tables.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TableKey {
    party: u16,
    table: u16,
}

/// Returns a reader for `table` in the file or database at `location`. Reads no rows.
pub fn open_table(
    location: impl AsRef<OsStr>,
    table: &str,
    settings: Settings,
) -> Result<Supply, Error> {
    open_table_in_snapshot(location.as_ref(), table, settings, &mut Snapshots::default())
}

fn open_table_in_snapshot(
    location: &OsStr,
    table: &str,
    settings: Settings,
    snapshots: &mut Snapshots,
) -> Result<Supply, Error> {
    let is_url_setting = settings.url.as_ref().is_some_and(|url| location == url.as_str());
    let base_directory = if is_url_setting { &settings.base_directory } else { Path::new("") };
    let to_error = |problem| SourceError::Settings { table: table.into(), problem };
    let database_table = settings.table.as_deref().unwrap_or(table);
    match find_database(location, database_table, base_directory, snapshots).map_err(to_error)? {
        Some(source) => Ok(Supply { source, settings }),
        None if is_url_setting => {
            Err(to_error("`url` names no database; give a file as `path`".into()).into())
        }
        None => Ok(Supply::file(location.into(), settings)),
    }
}

impl InputOptions {
    pub(crate) fn parse_parameters(&self, plan: &Plan) -> Result<Vec<Value>, Error> {
        parse_parameter_values(plan, &self.parameters).map_err(Error::InvalidOption)
    }

    /// Opens every table that `local_parties` supply to `plan`, and loads their legacy keys.
    pub(crate) fn open_tables<'a>(
        &self,
        plan: &'a Plan,
        local_parties: &[u16],
    ) -> Result<TableReaders<'a>, Error> {
        let mut sources = Sources::default();
        for path in &self.sources_files {
            sources.load(path, plan).map_err(Error::SourcesFile)?;
        }
        let mut locations = BTreeMap::new();
        for table in &self.tables {
            if locations.insert(table.resolve(plan, local_parties)?, &table.location).is_some() {
                return Err(table.create_error("this table has a file already"));
            }
        }

        let mut readers = BTreeMap::new();
        let mut party_snapshots = BTreeMap::new();
        for input in plan.inputs.iter().filter(|input| local_parties.contains(&input.party)) {
            let key = TableKey { party: input.party, table: input.table };
            let party_name = &plan.parties[usize::from(input.party)];
            let table = &plan.tables[usize::from(input.table)];
            let settings = sources.get_settings(&table.name, party_name);
            let location = (locations.get(&key).copied().cloned())
                .or_else(|| settings.path.clone())
                .or_else(|| settings.url.as_ref().map(PathBuf::from))
                .ok_or_else(|| Error::MissingTable {
                    party: party_name.clone(),
                    table: table.name.clone(),
                    is_pooled: table.owners.len() > 1,
                })?;
            let snapshots = party_snapshots.entry(input.party).or_default();
            let reader =
                open_table_in_snapshot(location.as_ref(), &table.name, settings, snapshots)?;
            readers.insert(key, reader);
        }

        let mut legacy_keys = Vec::new();
        for &party in local_parties {
            legacy_keys.push((party, sources.read_legacy_keys(plan, party)?));
        }
        Ok(TableReaders { plan, legacy_keys, readers })
    }

    /// Reads the tables of one party, with its real secret for randomized response.
    pub(crate) fn read_for_party(
        &self,
        plan: &Plan,
        party: u16,
        parameters: &[Value],
    ) -> Result<Inputs, Error> {
        // Only local runs create secrets, so there are no events to report.
        let mut inputs = self.open_tables(plan, &[party])?.read(parameters, &|_| ())?;
        Ok(inputs.remove(0))
    }
}

/// The tables and legacy keys of the parties in this process, opened but not yet read.
pub(crate) struct TableReaders<'a> {
    plan: &'a Plan,
    /// Each party's index and keys.
    legacy_keys: Vec<(u16, Vec<KeyBytes>)>,
    readers: BTreeMap<TableKey, Supply>,
}

impl TableReaders<'_> {
    /// Makes randomized response use separate secrets, so that a local run neither uses nor
    /// creates the user's real one.
    pub fn use_local_run_secrets(&mut self) {
        for (key, reader) in &mut self.readers {
            reader.settings.local_run_party =
                Some(self.plan.parties[usize::from(key.party)].clone());
        }
    }

    /// Reads and validates each party's tables, on one thread per party.
    pub fn read(
        self,
        parameters: &[Value],
        on_progress: ProgressCallback,
    ) -> Result<Vec<Inputs>, Error> {
        let TableReaders { plan, legacy_keys, readers } = self;
        let read_party = &|(party, legacy_keys)| {
            let get_reader = |table| &readers[&TableKey { party, table }];
            for path in register_questions(plan, party, get_reader)? {
                on_progress(ProgressEvent::DisguiseSecretCreated(&path));
            }
            let mut inputs = Inputs::prepare(plan, parameters, party, get_reader)?;
            inputs.legacy_keys = legacy_keys;
            Ok(inputs)
        };
        thread::scope(|scope| {
            let spawn_reader = |party_keys| scope.spawn(move || read_party(party_keys));
            let threads: Vec<_> = legacy_keys.into_iter().map(spawn_reader).collect();
            threads.into_iter().map(join_thread).collect()
        })
    }
}
