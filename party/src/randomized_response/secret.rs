//! The owner's secret file for randomized response. It is created once and then only appended to.
//! Error messages never quote its contents.

use crate::source::{Settings, SourceError};
use indexmap::IndexMap;
use serde::Deserialize;
use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use strongroom_protocol::plan::Table;
use zeroize::Zeroizing;

const VERSION: i64 = 1;
const DEFAULT_FILE_NAME: &str = "disguise-secret.toml";
const MAX_BYTES: u64 = 16 << 20;

const CORRUPT_SECRET_MESSAGE: &str = "it is not a disguise secret, or is damaged; restore it from a backup, since \
    answers under a new secret could be averaged with the old";

#[derive(Deserialize)]
struct VersionHeader {
    version: i64,
}

#[derive(Deserialize)]
struct RawSecretFile {
    secret: String,
    questions: IndexMap<String, String>,
}

pub(super) struct SecretFile {
    pub key: Zeroizing<[u8; 32]>,
    /// Maps the name of each answered question to its subject description.
    pub questions: IndexMap<String, String>,
    path: PathBuf,
    ends_with_newline: bool,
    /// An exclusive lock, which prevents other processes from appending questions concurrently.
    _lock: File,
}

/// Returns the secret file's path. The default is in the user's state directory, so that the secret
/// outlives any contract, key or working directory.
pub(super) fn resolve_path(table: &Table, settings: &Settings) -> Result<PathBuf, SourceError> {
    if let Some(path) = &settings.disguise_secret {
        return Ok(settings.base_directory.join(path));
    }
    let state = find_state_directory().ok_or_else(|| SourceError::Settings {
        table: table.name.clone(),
        problem: "there is no home directory for the disguise secret; name a file as \
                  `disguise_secret` in the sources file"
            .into(),
    })?;
    Ok(state.join(match &settings.local_run_party {
        Some(party) => format!("rehearsals/{party}.toml"),
        None => DEFAULT_FILE_NAME.into(),
    }))
}

fn find_state_directory() -> Option<PathBuf> {
    let absolute = |path: &PathBuf| path.is_absolute();
    let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(absolute);
    let state = state.or_else(|| Some(std::env::home_dir().filter(absolute)?.join(".local/state")));
    Some(state?.join("strongroom"))
}

/// Creates a secret for randomized response at `path`, or else at the account's default path, and
/// returns that path. Fails if the file exists.
pub fn create_disguise_secret(path: Option<&Path>) -> Result<PathBuf, SourceError> {
    let default_path = || Some(find_state_directory()?.join(DEFAULT_FILE_NAME));
    let path = path.map(PathBuf::from).or_else(default_path).ok_or_else(|| SourceError::File {
        path: DEFAULT_FILE_NAME.into(),
        problem: "there is no home directory for the disguise secret; give a path".into(),
    })?;
    if create_if_absent(&path)? {
        return Ok(path);
    }
    let problem = "it exists already, and a disguise secret is never replaced".into();
    Err(SourceError::File { path, problem })
}

/// Returns whether it created the file.
pub(super) fn create_if_absent(path: &Path) -> Result<bool, SourceError> {
    Ok(is_absent(path) && create_atomically(path).map_err(map_write_error(path))?)
}

fn is_absent(path: &Path) -> bool {
    path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

impl SecretFile {
    /// Opens and locks an existing secret file. It never creates one: each new container would
    /// otherwise get a new secret and send independent responses.
    pub fn open(path: &Path) -> Result<SecretFile, SourceError> {
        let file_error = |problem| SourceError::File { path: path.into(), problem };
        if is_absent(path) {
            return Err(file_error(format!(
                "there is no disguise secret here. If this data has been sent before, restore its \
                 secret, since answers under a new one could be averaged with the old. Otherwise \
                 create one with `strongroom keygen --disguise-secret {}`",
                path.display()
            )));
        }

        let mut bytes = Zeroizing::new(Vec::new());
        let read = File::open(path).and_then(|file| {
            file.lock()?;
            (&file).take(MAX_BYTES + 1).read_to_end(&mut bytes).map(|_| file)
        });
        let file = read.map_err(|source| SourceError::Read { path: path.into(), source })?;
        let corrupt_error = || file_error(CORRUPT_SECRET_MESSAGE.into());
        let text = str::from_utf8(&bytes).ok().filter(|text| text.len() as u64 <= MAX_BYTES);
        let text = text.ok_or_else(corrupt_error)?;
        let VersionHeader { version } = toml::from_str(text).map_err(|_| corrupt_error())?;
        if version != VERSION {
            return Err(file_error(format!(
                "its format is version {version}, and this program reads version {VERSION}; use the \
                 Strongroom that made it"
            )));
        }
        let RawSecretFile { secret, questions } =
            toml::from_str(text).map_err(|_| corrupt_error())?;
        let mut key = Zeroizing::new([0; 32]);
        hex::decode_to_slice(Zeroizing::new(secret), &mut *key).map_err(|_| corrupt_error())?;
        let ends_with_newline = text.ends_with('\n');
        Ok(SecretFile { key, questions, path: path.into(), ends_with_newline, _lock: file })
    }

    pub fn append_questions(
        &self,
        questions: &IndexMap<String, String>,
    ) -> Result<(), SourceError> {
        if questions.is_empty() {
            return Ok(());
        }
        let lines = toml::to_string(questions).expect("TOML holds any texts");
        let lines = if self.ends_with_newline { lines } else { format!("\n{lines}") };
        let appended = File::options().append(true).open(&self.path).and_then(|mut file| {
            file.write_all(lines.as_bytes())?;
            file.sync_all()
        });
        appended.map_err(map_write_error(&self.path))
    }
}

fn map_write_error(path: &Path) -> impl FnOnce(io::Error) -> SourceError {
    move |error| SourceError::File {
        path: path.into(),
        problem: format!(
            "cannot write the disguise secret's file: {error}; `disguise_secret` in the sources \
             file says where it is kept"
        ),
    }
}

/// Creates the file atomically. Returns `false` if another process created it first.
fn create_atomically(path: &Path) -> io::Result<bool> {
    let path = std::path::absolute(path)?;
    let directory = path.parent().ok_or(ErrorKind::IsADirectory)?;
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let mut key = Zeroizing::new([0; 32]);
    getrandom::fill(&mut *key).map_err(io::Error::other)?;
    // `NamedTempFile` is created with mode 0600, so the key is never readable by other users.
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    write!(
        file,
        "# Strongroom disguises answers with this. Keep it private, and back it up.\n\
         version = {VERSION}\nsecret = \"{}\"\n\n[questions]\n",
        *Zeroizing::new(hex::encode(&key[..]))
    )?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(&path) {
        Ok(_) => File::open(directory)?.sync_all().map(|()| true),
        Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => Ok(false),
        Err(failure) => Err(failure.error),
    }
}
