//! The boards, and the program that emulates them.

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::str::FromStr;
use std::sync::Arc;
use std::{env, fmt, io};

use crate::EnclosureError;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Board {
    /// A PowerPC 440, which runs 405 code. Its link is a PCI window.
    #[default]
    Bamboo,
    /// A real 405. Its link is serial. QEMU 10 dropped it.
    Ref405ep,
}

impl Board {
    pub const ALL: [Self; 2] = [Self::Bamboo, Self::Ref405ep];

    /// Returns the board's name, which is also QEMU's machine name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bamboo => "bamboo",
            Self::Ref405ep => "ref405ep",
        }
    }
}

impl fmt::Display for Board {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl FromStr for Board {
    type Err = EnclosureError;

    fn from_str(name: &str) -> Result<Self, EnclosureError> {
        let board = Self::ALL.into_iter().find(|board| board.name() == name);
        board.ok_or_else(|| EnclosureError::UnknownBoard(name.into()))
    }
}

/// A `qemu-system-ppc` program.
#[derive(Clone, Debug)]
pub struct Qemu {
    pub program: PathBuf,
}

/// The program that `STRONGROOM_QEMU` names, or else the one on the path.
impl Default for Qemu {
    fn default() -> Self {
        let configured = env::var_os("STRONGROOM_QEMU").filter(|name| !name.is_empty());
        Self { program: configured.unwrap_or_else(|| "qemu-system-ppc".into()).into() }
    }
}

impl Qemu {
    /// Whether this QEMU emulates `board`.
    pub fn has_board(&self, board: Board) -> Result<bool, EnclosureError> {
        let mut command = Command::new(&self.program);
        let output =
            command.args(["-machine", "help"]).output().map_err(|e| self.make_spawn_error(e))?;
        if !output.status.success() {
            let stderr = String::from_utf8_lossy(&output.stderr).trim().into();
            return Err(EnclosureError::QemuStopped { status: output.status, stderr });
        }
        let list = String::from_utf8_lossy(&output.stdout);
        Ok(list.lines().any(|line| line.split_whitespace().next() == Some(board.name())))
    }

    /// Returns the boards that this QEMU supports. A missing board is a warning, or an error if
    /// `CI=true`.
    pub fn get_test_boards(&self) -> Result<Vec<Board>, EnclosureError> {
        if self.has_board(Board::Ref405ep)? {
            return Ok(Board::ALL.into());
        }
        if env::var_os("CI").is_some_and(|ci| ci == "true") {
            return Err(EnclosureError::BoardMissing(Board::Ref405ep));
        }
        // Not `eprintln!`, which the test harness would hide.
        let skipped = "skipped: the 405 and its serial link, since this QEMU has no ref405ep board";
        writeln!(io::stderr(), "{skipped}")?;
        Ok(vec![Board::Bamboo])
    }

    pub(crate) fn make_spawn_error(&self, cause: io::Error) -> EnclosureError {
        EnclosureError::QemuMissing { program: self.program.clone(), cause: Arc::new(cause) }
    }
}
