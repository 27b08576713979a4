//! The contracts that a host serves.

use crate::Error;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;
use strongroom_party::Signatures;
use strongroom_protocol::agreement::Cover;
use strongroom_protocol::digest::Hash;

/// After a scan that took `t`, the next one waits for this many times `t`. Unauthenticated
/// connections trigger scans, so this bounds their cost to 10% of the time.
const SCAN_BACKOFF_FACTOR: u32 = 9;

/// The contracts that have every party's signature file in a directory or one level below it.
/// [`ContractRegistry::find_header`] rescans, so changes take effect without a restart.
pub struct ContractRegistry<'a> {
    directory: PathBuf,
    headers: BTreeMap<Hash, Cover>,
    /// The last scan's status lines. Only lines that are not among them are logged.
    status_lines: BTreeSet<String>,
    next_scan: Instant,
    log: &'a (dyn Fn(&str) + Sync),
}

impl<'a> ContractRegistry<'a> {
    /// Fails if `directory` is unreadable. Does not scan it.
    pub fn new(directory: &Path, log: &'a (dyn Fn(&str) + Sync)) -> Result<Self, Error> {
        fs::read_dir(directory).map_err(Error::map_read(directory))?;
        Ok(ContractRegistry {
            directory: directory.into(),
            headers: BTreeMap::new(),
            status_lines: BTreeSet::new(),
            next_scan: Instant::now(),
            log,
        })
    }

    pub fn find_header(&mut self, contract_id: &Hash) -> Option<Cover> {
        if Instant::now() >= self.next_scan {
            self.scan_directory();
        }
        self.headers.get(contract_id).cloned()
    }

    pub fn scan_directory(&mut self) {
        let start_time = Instant::now();
        let mut signatures = Signatures::default();
        signatures.add_folder(&self.directory, 1);
        let mut status_lines: BTreeSet<_> =
            signatures.problems.iter().map(|error| format!("ignoring {error}")).collect();
        self.headers.clear();
        for (id, signed) in signatures.contracts {
            let name =
                format!("contract {:?} ({})", signed.cover.terms.name, hex::encode(&id[..8]));
            if signed.list_missing_signers().is_empty() {
                status_lines.insert(format!("serving {name}"));
                self.headers.insert(id, signed.cover);
            } else {
                status_lines.insert(format!(
                    "{name} lacks the signatures of {:?}",
                    signed.list_missing_signers()
                ));
            }
        }
        for line in status_lines.difference(&self.status_lines) {
            (self.log)(line);
        }
        self.status_lines = status_lines;
        self.next_scan = Instant::now() + SCAN_BACKOFF_FACTOR * start_time.elapsed();
    }
}
