//! The host's persistent state: the card's log, the sealed outputs of recent runs, and models.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hex::FromHex;
use parking_lot::Mutex;
use strongroom_protocol::agreement::{COLLECTION_DAYS, DAY_SECONDS};
use strongroom_protocol::digest::Hash;
use strongroom_protocol::link::BODY_BYTES;
use strongroom_protocol::message::decode;
use strongroom_protocol::model_persistence::ModelId;
use strongroom_protocol::receipt::{LogEntry, LogEvent, SignedEntry};

use crate::Error;

/// Has one hex-encoded entry on each line.
const LOG_FILE: &str = "receipts.log";
/// Has a directory for each run, with a file for each retained spill.
const OUTPUTS_DIRECTORY: &str = "outputs";
/// Written to a run's directory once the run is sealed.
const RECEIPT_FILE: &str = "receipt";
/// Has a file for each sealed model, whose name is the id in hex.
const MODELS_DIRECTORY: &str = "models";

const RETENTION_PERIOD: Duration = Duration::from_secs((COLLECTION_DAYS * DAY_SECONDS) as u64);

/// An upper bound on the length of a line of the log, for a run with few parties.
const LOG_LINE_BYTES: u64 = 4096;

/// A state directory, which one host locks exclusively.
pub struct Archive {
    directory: PathBuf,
    log: Mutex<File>,
}

impl Archive {
    /// Opens and locks `directory`, creating it if necessary.
    pub fn open(directory: &Path) -> Result<Self, Error> {
        let open = || {
            fs::create_dir_all(directory.join(OUTPUTS_DIRECTORY))?;
            let log = OpenOptions::new()
                .read(true)
                .append(true)
                .create(true)
                .open(directory.join(LOG_FILE))?;
            log.try_lock().map_err(|_| io::Error::other("another host is using it"))?;
            File::open(directory)?.sync_all().map(|()| log)
        };
        Ok(Self {
            directory: directory.into(),
            log: Mutex::new(open().map_err(Error::map_storage(directory))?),
        })
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn log_path(&self) -> PathBuf {
        self.directory.join(LOG_FILE)
    }

    pub(crate) fn get_run_directory(&self, contract: &Hash, run: u32) -> PathBuf {
        self.directory.join(OUTPUTS_DIRECTORY).join(format!("{}-{run}", hex::encode(contract)))
    }

    /// Reserves space for the log entries of a run with `party_count` parties, and fails unless
    /// `file_bytes` more will be free when the run starts.
    pub(crate) fn prepare_for_run(&self, party_count: usize, file_bytes: u64) -> Result<(), Error> {
        let prepare = || {
            // The card may yet resend the receipt of its last run, so unsealed runs remain for now.
            let unsealed_bytes = self.delete_expired_runs(false)?;
            // The previous run's last entry, `Started`, `Sealed`, and `Delivered` for each party.
            let log_bytes = (3 + party_count as u64) * LOG_LINE_BYTES;
            strongroom_disk::reserve_for_append(&self.log.lock(), log_bytes)?;
            let required_bytes = file_bytes.saturating_sub(unsealed_bytes);
            strongroom_disk::require_free_space(&self.directory, required_bytes)
        };
        prepare().map_err(Error::map_storage(&self.directory))
    }

    /// Appends `entry`, whose signed encoding is `bytes`, and syncs the log. It skips a duplicate
    /// of the last entry, which the card resends at the start of each job.
    pub(crate) fn append_entry(&self, entry: &LogEntry, bytes: &[u8]) -> Result<(), Error> {
        let append = || {
            let mut log = self.log.lock();
            let line = hex::encode(bytes) + "\n";
            if recover_last_line(&log)? == line.as_bytes() {
                return Ok(());
            }
            match &entry.event {
                LogEvent::Started { .. } | LogEvent::StartedWithBudget { .. } => {
                    // No earlier run can be sealed after this one has started.
                    self.delete_expired_runs(true)?;
                }
                LogEvent::Sealed(receipt) => {
                    let directory = self.get_run_directory(&entry.contract, receipt.run);
                    if directory.exists() {
                        let mut file = File::create(directory.join(RECEIPT_FILE))?;
                        file.write_all(bytes).and_then(|()| file.sync_all())?;
                        File::open(directory)?.sync_all()?;
                    }
                }
                LogEvent::Delivered { .. } | LogEvent::Revoked { .. } => {}
            }
            log.write_all(line.as_bytes()).and_then(|()| log.sync_data())
        };
        append().map_err(Error::map_storage(&self.directory))
    }

    /// Returns the run's receipt, or no bytes if the run was never sealed or has expired.
    pub(crate) fn load_receipt(&self, contract: &Hash, run: u32) -> Result<Vec<u8>, Error> {
        match fs::read(self.get_run_directory(contract, run).join(RECEIPT_FILE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            read => read.map_err(Error::map_storage(&self.directory)),
        }
    }

    /// Deletes the runs that are older than `RETENTION_PERIOD`, and if `deletes_unsealed` those
    /// without a receipt. Returns the total size in bytes of the remaining runs without one.
    fn delete_expired_runs(&self, deletes_unsealed: bool) -> io::Result<u64> {
        let mut unsealed_bytes = 0;
        for run in fs::read_dir(self.directory.join(OUTPUTS_DIRECTORY))? {
            let run = run?.path();
            let is_expired = match fs::metadata(run.join(RECEIPT_FILE)) {
                Ok(receipt) => {
                    receipt.modified()?.elapsed().is_ok_and(|age| age > RETENTION_PERIOD)
                }
                Err(error) if error.kind() != ErrorKind::NotFound => false,
                Err(_) if deletes_unsealed => true,
                Err(_) => {
                    for file in fs::read_dir(&run)? {
                        unsealed_bytes += file?.metadata()?.len();
                    }
                    false
                }
            };
            if is_expired {
                fs::remove_dir_all(run)?;
            }
        }
        Ok(unsealed_bytes)
    }
}

/// Read-only access to the state directory `directory`. It takes no lock, so a host may be running.
impl Archive {
    pub fn get_model_directory(directory: &Path) -> PathBuf {
        directory.join(MODELS_DIRECTORY)
    }

    /// Returns the id and the path of each sealed model.
    pub fn list_models(directory: &Path) -> io::Result<Vec<(ModelId, PathBuf)>> {
        let files = match fs::read_dir(Self::get_model_directory(directory)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            files => files?,
        };
        let mut models = Vec::new();
        for file in files {
            let file = file?;
            if let Ok(id) = ModelId::from_hex(file.file_name().as_encoded_bytes()) {
                models.push((id, file.path()));
            }
        }
        Ok(models)
    }

    /// Returns the unverified receipt of each run whose outputs are retained.
    pub fn list_receipts(directory: &Path) -> io::Result<Vec<SignedEntry>> {
        let mut receipts = Vec::new();
        for run in fs::read_dir(directory.join(OUTPUTS_DIRECTORY))? {
            match fs::read(run?.path().join(RECEIPT_FILE)) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                bytes => receipts.extend(decode::<SignedEntry>(&bytes?)),
            }
        }
        Ok(receipts)
    }

    /// Calls `visit` with each unverified entry of the log. Skips lines that do not decode.
    pub fn scan_log(directory: &Path, mut visit: impl FnMut(&LogEntry)) -> io::Result<()> {
        for line in BufReader::new(File::open(directory.join(LOG_FILE))?).split(b'\n') {
            let bytes = hex::decode(line?.trim_ascii()).unwrap_or_default();
            if let Some(SignedEntry { entry, .. }) = decode(&bytes) {
                visit(&entry);
            }
        }
        Ok(())
    }
}

/// Returns the last complete line. It truncates a partial line that a crash or a full disk left,
/// since the card resends that entry.
fn recover_last_line(log: &File) -> io::Result<Vec<u8>> {
    let length = log.metadata()?.len();
    let start = length.saturating_sub(2 * (2 * BODY_BYTES as u64 + 1));
    let mut tail = vec![0; (length - start) as usize];
    log.read_exact_at(&mut tail, start)?;
    let mut lines = tail.split_inclusive(|&byte| byte == b'\n').rev().peekable();
    if let Some(partial_line) = lines.next_if(|line| !line.ends_with(b"\n")) {
        log.set_len(length - partial_line.len() as u64)?;
    }
    Ok(lines.next().unwrap_or_default().into())
}
