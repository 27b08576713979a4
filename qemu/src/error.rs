use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;

use strongroom_boot::image::ImageError;
use strongroom_protocol::wire::enclosure::HaltReason;

use crate::Board;

/// Why the card failed to start, or has stopped.
#[derive(Clone, Debug, thiserror::Error)]
pub enum EnclosureError {
    #[error(
        "cannot run {}: {cause}; {}. `strongroom doctor` checks all that a card needs",
        .program.display(),
        EnclosureError::INSTALL_QEMU
    )]
    QemuMissing { program: PathBuf, cause: Arc<io::Error> },
    #[error("this QEMU has no {0} board; bamboo is in every version, and ref405ep before QEMU 10")]
    BoardMissing(Board),
    #[error("there is no board named `{0}`; choose bamboo or ref405ep")]
    UnknownBoard(String),
    #[error("the card cannot take this firmware: {0}")]
    Firmware(#[from] ImageError),
    #[error(
        "cannot use {}: {cause}{}",
        .path.display(),
        if .cause.kind() == io::ErrorKind::NotFound {
            "; a card's directory is made by `card init`"
        } else {
            ""
        }
    )]
    File { path: PathBuf, cause: Arc<io::Error> },
    #[error("{} is damaged, or was written by another version of Strongroom", .0.display())]
    Format(PathBuf),
    #[error("the card in {} is in use; try again when the other command has ended", .0.display())]
    InUse(PathBuf),
    #[error(
        "the tamper line is tripped, but the command that has the card in {} does not respond; end \
         it, and run `card tamper` again",
        .0.display()
    )]
    TamperPending(PathBuf),
    #[error("QEMU stopped ({status}){}{stderr}", if .stderr.is_empty() { "" } else { ": " })]
    QemuStopped { status: ExitStatus, stderr: String },
    #[error("the card wiped itself and halted: {0}")]
    Halted(HaltReason<String>),
    #[error(
        "the card did not start, or sent a malformed message; check that its images are intact"
    )]
    Unresponsive,
    #[error("the card's program has ended")]
    Exited,
    #[error("the enclosure failed: {0}")]
    System(Arc<io::Error>),
}

impl EnclosureError {
    /// The fix for [`Error::QemuMissing`].
    pub const INSTALL_QEMU: &str = "install QEMU (on Debian, `apt-get install qemu-system-ppc`), \
                                    or set STRONGROOM_QEMU to its path";
}

impl From<io::Error> for EnclosureError {
    fn from(cause: io::Error) -> Self {
        Self::System(Arc::new(cause))
    }
}
