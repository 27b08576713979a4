//! Keeps a card available to a host process on a Unix socket.
//!
//! Each host connection gets a newly booted card, which is powered off when the connection ends.
//! So no card memory survives from one job to the next.

use super::{BootedCard, CardImages, power_on};
use crate::Error;
use std::convert::Infallible;
use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use strongroom_host_driver::card_socket::{self, CardListener};
use strongroom_qemu::{Board, Enclosure, EnclosureError, HaltReason, StateDirectory};

const TAMPER_POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Debug)]
pub struct CardServerOptions {
    /// The card's directory.
    pub card_path: PathBuf,
    /// The default is `card_path` plus `.sock`.
    pub socket_path: Option<PathBuf>,
    pub board: Board,
    /// How long a connected host may send nothing before the card is powered off.
    pub idle_timeout: Duration,
}

#[derive(Clone, Copy, Debug)]
pub enum CardServerEvent<'a> {
    Listening(&'a Path),
    /// QEMU failed while the card was idle.
    Restarting(&'a EnclosureError),
    /// The host exceeded `idle_timeout`.
    HostTimedOut,
    /// The card failed during a job, or its directory has no space for one.
    CardFailed(&'a EnclosureError),
}

/// Serves the card until it is tampered with, or halts while idle.
pub fn serve_card(
    images: CardImages,
    options: &CardServerOptions,
    on_event: &mut dyn FnMut(CardServerEvent),
) -> Result<Infallible, Error> {
    let directory = &StateDirectory::open(&options.card_path)?;
    let socket_path = options.socket_path.clone().unwrap_or_else(|| {
        // Collecting the components drops any trailing slash.
        options.card_path.components().collect::<PathBuf>().with_added_extension("sock")
    });
    let to_listen_error =
        |source| Error::Listen { address: socket_path.display().to_string(), source };
    let mut idle_card = Some(power_on(images, directory, options.board)?);
    let listener =
        CardListener::bind(&socket_path, TAMPER_POLL_INTERVAL).map_err(to_listen_error)?;
    on_event(CardServerEvent::Listening(&socket_path));

    while !directory.is_tripped() {
        let card = match idle_card.take() {
            Some(card) => card,
            None => power_on(images, directory, options.board)?,
        };
        match card.enclosure.failure() {
            Some(error @ EnclosureError::Halted(_)) => return Err(error.into()),
            Some(error) => {
                on_event(CardServerEvent::Restarting(&error));
                continue;
            }
            None => {}
        }
        let Some(host) = listener.accept().map_err(to_listen_error)? else {
            idle_card = Some(card);
            continue;
        };
        if let Err(cause) = card_socket::check_card_storage(&host, &options.card_path) {
            let path = options.card_path.clone();
            let error = EnclosureError::File { path, cause: cause.into() };
            on_event(CardServerEvent::CardFailed(&error));
            idle_card = Some(card);
            continue;
        }
        let BootedCard { enclosure, endpoint, .. } = card;
        if card_socket::send_link_descriptors(&host, &endpoint.uart, endpoint.window.as_ref())
            .is_ok()
        {
            drop(endpoint);
            serve_heartbeats(&host, &enclosure, directory, options.idle_timeout, on_event);
        }
    }
    drop(idle_card);
    directory.erase_secret()?;
    Err(EnclosureError::Halted(HaltReason::Tampered).into())
}

/// Answers the host's heartbeat requests until it disconnects or times out, or the card is
/// tampered with.
fn serve_heartbeats(
    host: &UnixStream,
    enclosure: &Enclosure,
    directory: &StateDirectory,
    idle_timeout: Duration,
    on_event: &mut dyn FnMut(CardServerEvent),
) {
    let get_heartbeat = || match enclosure.failure() {
        Some(error) => Err(error.to_string()),
        None => enclosure.get_cpu_time().map_err(|error| format!("cannot watch QEMU: {error}")),
    };
    let mut last_request_time = Instant::now();
    while !directory.is_tripped() {
        match card_socket::answer_heartbeat(host, get_heartbeat).map_err(|error| error.kind()) {
            Ok(()) => last_request_time = Instant::now(),
            Err(ErrorKind::WouldBlock) if last_request_time.elapsed() < idle_timeout => {}
            Err(ErrorKind::WouldBlock) => return on_event(CardServerEvent::HostTimedOut),
            Err(_) => break,
        }
    }
    if let Some(error) = enclosure.failure() {
        on_event(CardServerEvent::CardFailed(&error));
    }
}
