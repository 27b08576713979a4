//! One job's spill files: temporary ones, retained outputs, models and cluster streams.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use strongroom_protocol::digest::Hash;
use strongroom_protocol::link::{JobError, SpillId};
use strongroom_protocol::message::decode;
use strongroom_protocol::receipt::{LogEvent, SignedEntry};

use crate::spill::SpillFile;
use crate::{Archive, Error};

pub struct JobStorage<'a> {
    spills: HashMap<u32, Arc<SpillFile>>,
    spill_directory: PathBuf,
    model_directory: Option<PathBuf>,
    archive: Option<&'a Archive>,
    /// The archive's directory for the run that was last started or loaded.
    run_directory: Option<PathBuf>,
    /// Whether `run_directory` belongs to an earlier run, whose outputs are being collected.
    is_reopened: bool,
    /// The new outputs and models, with their paths.
    unsynced: Vec<(Arc<SpillFile>, PathBuf)>,
}

impl<'a> JobStorage<'a> {
    pub fn new(
        spill_directory: PathBuf,
        model_directory: Option<PathBuf>,
        archive: Option<&'a Archive>,
    ) -> Self {
        Self {
            spills: HashMap::new(),
            spill_directory,
            model_directory,
            archive,
            run_directory: None,
            is_reopened: false,
            unsynced: Vec::new(),
        }
    }

    pub fn get_or_create_spill(&mut self, id: SpillId) -> Result<&Arc<SpillFile>, Error> {
        Ok(match (self.spills.entry(id.0), &self.run_directory) {
            (Entry::Occupied(entry), _) => entry.into_mut(),
            (Entry::Vacant(entry), Some(directory)) if self.is_reopened => {
                entry.insert(SpillFile::reopen(id, directory, &id.0.to_string())?)
            }
            (Entry::Vacant(entry), _) => {
                entry.insert(SpillFile::create_temporary(id, &self.spill_directory)?)
            }
        })
    }

    pub fn discard_spill(&mut self, id: SpillId) {
        self.spills.remove(&id.0);
    }

    pub fn retain_spill(&mut self, id: SpillId) -> Result<(), Error> {
        if let Some(directory) = &self.run_directory {
            let name = id.0.to_string();
            let spill = SpillFile::create_persistent(id, directory, &name)?;
            self.unsynced.push((spill.clone(), directory.join(name)));
            self.spills.insert(id.0, spill);
        }
        Ok(())
    }

    pub fn bind_model(&mut self, id: SpillId, model: &[u8], is_new: bool) -> Result<(), Error> {
        let directory = self.model_directory.as_ref().ok_or(Error::NoModelDirectory)?;
        let name = hex::encode(model);
        let spill = match is_new {
            true => {
                let spill = SpillFile::create_persistent(id, directory, &name)?;
                self.unsynced.push((spill.clone(), directory.join(&name)));
                spill
            }
            false if directory.join(&name).exists() => SpillFile::reopen(id, directory, &name)?,
            false => return Err(Error::Rejected(JobError::ModelNotFound)),
        };
        self.spills.insert(id.0, spill);
        Ok(())
    }

    pub fn bind_stream(
        &mut self,
        id: SpillId,
        directory: &Path,
        name: &str,
        is_new: bool,
    ) -> Result<(), Error> {
        let spill = if is_new {
            SpillFile::create_persistent(id, directory, name)
        } else {
            SpillFile::reopen(id, directory, name)
        };
        self.spills.insert(id.0, spill?);
        Ok(())
    }

    pub fn append_log_entry(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let Some(archive) = self.archive else { return Ok(()) };
        let SignedEntry { entry, .. } = decode(bytes).ok_or(Error::Malformed)?;
        if let LogEvent::Started { run } | LogEvent::StartedWithBudget { run, .. } = entry.event {
            self.run_directory = Some(archive.get_run_directory(&entry.contract, run));
        }
        archive.append_entry(&entry, bytes)
    }

    /// Syncs the retained spills and new models. Log entries are synced when they are appended.
    pub fn sync(&mut self) -> Result<(), Error> {
        self.unsynced.iter().try_for_each(|(spill, _)| spill.sync())?;
        self.unsynced.clear();
        Ok(())
    }

    /// Frees the space of a failed job's outputs and models. The card seals a run only after
    /// [`Self::sync`] has succeeded, so no receipt refers to these files.
    pub fn delete_unsynced_files(&mut self) {
        for (_, path) in self.unsynced.drain(..) {
            // The job's own error is the one to report.
            fs::remove_file(path).ok();
        }
    }

    /// Returns the receipt of `run`, or no bytes. Later spill ids refer to that run's retained
    /// files.
    pub fn load_receipt(&mut self, contract: &Hash, run: u32) -> Result<Vec<u8>, Error> {
        let Some(archive) = self.archive else { return Ok(Vec::new()) };
        self.run_directory = Some(archive.get_run_directory(contract, run));
        self.is_reopened = true;
        archive.load_receipt(contract, run)
    }
}
