//! A running card.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use crate::machine::{MachineSetup, StderrLog};
use crate::supervisor::Supervisor;
use crate::{Board, CardStorage, EnclosureError, Qemu};

pub struct EnclosureConfig<'a> {
    pub board: Board,
    pub boot: &'a [u8],
    pub storage: &'a CardStorage,
    /// Enables QEMU's instruction counting, which slows it.
    pub count_instructions: bool,
    /// If set, boot runs no firmware, and instead certifies the key of the firmware with this
    /// measurement.
    pub successor: Option<[u8; 32]>,
    pub qemu: Qemu,
    /// More arguments for QEMU, such as those that attach a debugger.
    pub qemu_arguments: Vec<OsString>,
}

impl<'a> EnclosureConfig<'a> {
    /// A card on the default board and the default QEMU.
    pub fn new(boot: &'a [u8], storage: &'a CardStorage) -> Self {
        Self {
            board: Board::default(),
            boot,
            storage,
            count_instructions: false,
            successor: None,
            qemu: Qemu::default(),
            qemu_arguments: Vec::new(),
        }
    }
}

/// The host's end of the link, which is the host driver's only access to the card.
pub struct HostEndpoint {
    /// The serial link, or the doorbell if there is a window.
    pub uart: UnixStream,
    /// The PCI window's memory.
    pub window: Option<File>,
}

/// The resource usage of one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobStats {
    /// The image, the stack and the peak heap usage.
    pub peak_bytes: u64,
    /// Instructions run, sleep excluded, if they were counted.
    pub instructions: Option<u64>,
}

/// A message from the card to its enclosure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EnclosureEvent {
    /// The public device key that a new card has generated.
    DeviceKey([u8; 32]),
    /// Boot has closed the latch, and is starting the firmware that this certificate names.
    Booted {
        certificate: Vec<u8>,
    },
    /// The certificate that [`EnclosureConfig::successor`] asked for.
    Successor {
        certificate: Vec<u8>,
    },
    Job(JobStats),
    /// A test image has text for the terminal.
    Print(String),
    /// A test image offers its next test, and waits for [`Enclosure::choose_test`].
    Test {
        name: String,
        ignored: bool,
        should_panic: bool,
    },
}

/// A running card. Dropping this cuts the power, and so does the end of the process.
pub struct Enclosure {
    process_id: u32,
    uart: UnixStream,
    events: Receiver<EnclosureEvent>,
    failure: Arc<OnceLock<EnclosureError>>,
    thread: Option<JoinHandle<()>>,
}

impl Enclosure {
    /// Powers a card on, and returns once boot is running.
    pub fn start(config: &EnclosureConfig) -> Result<(Self, HostEndpoint), EnclosureError> {
        let MachineSetup { command, enclosure_uart, host_endpoint, card_socket, log } =
            MachineSetup::assemble(config)?;
        let (event_sender, events) = mpsc::channel();
        let (started, start) = mpsc::channel();
        let failure = Arc::new(OnceLock::new());
        let supervisor = Supervisor {
            uart: BufReader::new(enclosure_uart.try_clone()?),
            key_memory: Some(config.storage.key_memory.clone()),
            ledger: config.storage.ledger.clone(),
            directory: config.storage.directory.clone(),
            count_instructions: config.count_instructions,
            successor: config.successor,
            events: event_sender,
        };
        let process =
            QemuProcess { qemu: config.qemu.clone(), card_socket, failure: failure.clone() };
        let thread = thread::Builder::new()
            .name("enclosure".into())
            .spawn(move || process.run(command, supervisor, log, started))?;

        let mut enclosure =
            Self { process_id: 0, uart: enclosure_uart, events, failure, thread: Some(thread) };
        match start.recv() {
            Ok(process_id) => {
                enclosure.process_id = process_id;
                Ok((enclosure, host_endpoint))
            }
            Err(_) => Err(match enclosure.get_stop_error() {
                EnclosureError::QemuStopped { .. } if !config.qemu.has_board(config.board)? => {
                    EnclosureError::BoardMissing(config.board)
                }
                error => error,
            }),
        }
    }

    /// Returns the reason, if the card has stopped. It is set before the host sees the link close.
    pub fn failure(&self) -> Option<EnclosureError> {
        self.failure.get().cloned()
    }

    /// Waits for boot to start the firmware, and returns the firmware's certificate in DER.
    pub fn wait_for_boot(&self) -> Result<Vec<u8>, EnclosureError> {
        match self.next_event()? {
            EnclosureEvent::Booted { certificate } => Ok(certificate),
            _ => Err(EnclosureError::Unresponsive),
        }
    }

    /// Waits for the next job to end, successfully or not, and returns its resource usage.
    pub fn wait_for_job_stats(&self) -> Result<JobStats, EnclosureError> {
        loop {
            if let EnclosureEvent::Job(stats) = self.next_event()? {
                return Ok(stats);
            }
        }
    }

    /// Waits for the card's next event, or for it to stop.
    pub fn next_event(&self) -> Result<EnclosureEvent, EnclosureError> {
        self.events.recv().map_err(|_| self.get_stop_error())
    }

    /// Answers an [`EnclosureEvent::Test`].
    pub fn choose_test(&self, run: bool) -> io::Result<()> {
        (&self.uart).write_all(&[run.into()])
    }

    /// Returns QEMU's CPU time in clock ticks, which increases while the card executes
    /// instructions.
    pub fn get_cpu_time(&self) -> io::Result<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/stat", self.process_id))?;
        // After the program's name, the 12th and 13th fields are its user and system time.
        let fields = status.rsplit(')').next().unwrap_or_default().split_whitespace();
        fields.skip(11).take(2).map(|ticks| ticks.parse::<u64>().map_err(io::Error::other)).sum()
    }

    /// QEMU's process.
    pub fn process_id(&self) -> u32 {
        self.process_id
    }

    fn get_stop_error(&self) -> EnclosureError {
        self.failure().unwrap_or(EnclosureError::Unresponsive)
    }
}

impl Drop for Enclosure {
    fn drop(&mut self) {
        self.uart.shutdown(Shutdown::Both).ok();
        if let Some(thread) = self.thread.take() {
            thread.join().ok();
        }
    }
}

/// Spawns, supervises and reaps QEMU on one thread, because QEMU is killed when its parent thread
/// exits.
struct QemuProcess {
    qemu: Qemu,
    card_socket: UnixStream,
    failure: Arc<OnceLock<EnclosureError>>,
}

impl QemuProcess {
    fn run(
        self,
        mut command: Command,
        mut supervisor: Supervisor,
        log: StderrLog,
        started: Sender<u32>,
    ) {
        let spawned = command.spawn();
        drop(command);
        let mut child = match spawned {
            Ok(child) => child,
            Err(cause) => return self.fail(self.qemu.make_spawn_error(cause)),
        };
        let served = supervisor.wait_for_start().and_then(|has_started| {
            if has_started {
                started.send(child.id()).ok();
            }
            supervisor.serve()
        });
        self.fail(served.err().unwrap_or_else(|| kill_and_get_error(&mut child, log)));

        // Dropping the senders wakes any blocked receivers. A halted card stays powered until the
        // UART closes, as real hardware would.
        drop((started, supervisor.events, supervisor.key_memory));
        io::copy(&mut supervisor.uart, &mut io::sink()).ok();
        child.kill().and_then(|()| child.wait()).ok();
    }

    fn fail(&self, error: EnclosureError) {
        self.failure.get_or_init(|| error);
        self.card_socket.shutdown(Shutdown::Both).ok();
    }
}

/// Kills and reaps QEMU, and returns an error with its exit status and standard error.
fn kill_and_get_error(child: &mut Child, log: StderrLog) -> EnclosureError {
    let stopped = child
        .kill()
        .and_then(|()| child.wait())
        .and_then(|status| Ok(EnclosureError::QemuStopped { status, stderr: log.read()? }));
    stopped.unwrap_or_else(EnclosureError::from)
}
