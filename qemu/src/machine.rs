//! QEMU's command line and process.
//!
//! Images, window and UARTs are all inherited descriptors. Nothing has a name in the file system,
//! so there is nothing to quote, to clean up, or for another user to connect to.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::io::FdFlags;
use rustix::process::Signal;
use strongroom_protocol::wire::enclosure::{FLASH_ADDRESS, RAM_BYTES, SLOT_BYTES};
use strongroom_protocol::wire::pci_ring::WINDOW_BYTES;

use crate::{Board, EnclosureConfig, HostEndpoint};

/// A QEMU command that is ready to spawn, and this process's ends of its sockets.
pub struct MachineSetup {
    /// Keeps QEMU's ends of the sockets open until it is dropped.
    pub command: Command,
    pub enclosure_uart: UnixStream,
    pub host_endpoint: HostEndpoint,
    /// A copy of QEMU's end of the link. The host sees the link close only when this is shut.
    pub card_socket: UnixStream,
    pub log: StderrLog,
}

impl MachineSetup {
    pub fn assemble(config: &EnclosureConfig) -> io::Result<Self> {
        let (enclosure_uart, first_uart) = UnixStream::pair()?;
        let (host_uart, card_socket) = UnixStream::pair()?;
        let window = (config.board == Board::Bamboo).then(create_window).transpose()?;
        let log = StderrLog(create_memory_file("log", &[])?);

        let mut inherited = Vec::new();
        let mut pass = |descriptor: OwnedFd| inherited.push_mut(descriptor).as_raw_fd();
        let boot = pass(create_memory_file("boot", config.boot)?.into());

        let mut command = Command::new(&config.qemu.program);
        command.args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"]);
        let mut option = |name: &str, value: String| _ = command.arg(name).arg(value);
        // The card's memory is anonymous, and stays out of core dumps and page sharing.
        option("-machine", format!("{},dump-guest-core=off,mem-merge=off", config.board));
        option("-m", format!("{}M", RAM_BYTES >> 20));
        option("-kernel", format!("/proc/self/fd/{boot}"));
        // Neither board has flash, so what it holds is put into memory before the first instruction.
        for (slot, bytes) in config.storage.slots.iter().enumerate() {
            if !bytes.is_empty() {
                let file = pass(create_memory_file("flash", bytes)?.into());
                let address = FLASH_ADDRESS + slot * SLOT_BYTES;
                option(
                    "-device",
                    format!("loader,file=/proc/self/fd/{file},addr={address},force-raw=on"),
                );
            }
        }
        for (name, uart) in [("enclosure", first_uart), ("host", card_socket.try_clone()?)] {
            option("-chardev", format!("socket,id={name},fd={}", pass(uart.into())));
            option("-serial", format!("chardev:{name}"));
        }
        if let Some(window) = &window {
            let path = format!("/proc/self/fd/{}", pass(window.try_clone()?.into()));
            option(
                "-object",
                format!(
                    "memory-backend-file,id=window,share=on,size={WINDOW_BYTES},mem-path={path}"
                ),
            );
            option("-device", "ivshmem-plain,memdev=window".into());
        }
        if config.count_instructions {
            option("-icount", "shift=0".into());
        }
        command.args(&config.qemu_arguments);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log.0.try_clone()?);
        tie_to_parent(&mut command, inherited);

        let host_endpoint = HostEndpoint { uart: host_uart, window };
        Ok(Self { command, enclosure_uart, host_endpoint, card_socket, log })
    }
}

/// Lets QEMU inherit the descriptors `inherited`, and has the kernel kill it when the spawning
/// thread exits.
#[expect(unsafe_code, reason = "both must happen between fork and exec")]
fn tie_to_parent(command: &mut Command, inherited: Vec<OwnedFd>) {
    let parent = rustix::process::getpid();
    let prepare = move || {
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if rustix::process::getppid() != Some(parent) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        for descriptor in &inherited {
            rustix::io::fcntl_setfd(descriptor, FdFlags::empty())?;
        }
        Ok(())
    };
    // SAFETY: `prepare` only makes system calls. It neither allocates nor takes a lock.
    unsafe { command.pre_exec(prepare) };
}

/// Creates the window's memory. Its size is sealed, so the host cannot truncate it while the card
/// has it mapped.
fn create_window() -> io::Result<File> {
    let window = create_memory_file("window", &[])?;
    window.set_len(WINDOW_BYTES as u64)?;
    rustix::fs::fcntl_add_seals(&window, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(window)
}

fn create_memory_file(name: &str, bytes: &[u8]) -> io::Result<File> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let mut file = File::from(rustix::fs::memfd_create(name, flags)?);
    file.write_all(bytes)?;
    Ok(file)
}

/// What QEMU writes to its standard error.
pub struct StderrLog(File);

impl StderrLog {
    pub fn read(mut self) -> io::Result<String> {
        let mut bytes = Vec::new();
        self.0.rewind()?;
        self.0.take(4096).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).trim().into())
    }
}
