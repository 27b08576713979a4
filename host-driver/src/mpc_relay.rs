//! Forwards relay frames between parties that compute with no card. TLS is end to end between the
//! parties, so the relay sees only ciphertext.

use std::net::Shutdown;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use strongroom_wire::admission::{self, AbortReason, Notice};
use strongroom_wire::relay_frame::{MAX_RELAY_FRAME_BYTES, RelayFrame};

use crate::{Activity, LinkStats, Party, PartyError};

struct MpcRelay<'a> {
    parties: &'a [Arc<Party>],
    activity: &'a Activity,
    deadline: Option<Instant>,
    is_done: Vec<AtomicBool>,
    byte_count: AtomicU64,
    /// The first failure. Later ones are its consequences.
    abort_reason: OnceLock<AbortReason>,
}

/// Relays one job with no card, for `parties` in the contract's order. On failure, the parties have
/// been sent the reason. The statistics count each TLS record once in each direction.
pub fn exchange(
    parties: &[Arc<Party>],
    activity: &Activity,
    job_limit: Option<Duration>,
) -> Result<LinkStats, AbortReason> {
    let relay = MpcRelay {
        parties,
        activity,
        deadline: job_limit.and_then(|limit| Instant::now().checked_add(limit)),
        is_done: parties.iter().map(|_| AtomicBool::new(false)).collect(),
        byte_count: AtomicU64::new(0),
        abort_reason: OnceLock::new(),
    };
    thread::scope(|scope| {
        for party in 0..parties.len() as u16 {
            let relay = &relay;
            scope.spawn(move || {
                relay.forward_from_party(party).map_err(|reason| relay.abort_job(reason))
            });
        }
    });
    let bytes = relay.byte_count.into_inner();
    relay.abort_reason.into_inner().map_or(Ok(LinkStats { bytes_in: bytes, bytes_out: bytes }), Err)
}

impl MpcRelay<'_> {
    /// Forwards the frames of party `from`, until it sends `Done`.
    fn forward_from_party(&self, from: u16) -> Result<(), AbortReason> {
        let party = &self.parties[usize::from(from)];
        let mut bytes = [0; MAX_RELAY_FRAME_BYTES];
        // The party blocks until it receives this status or its first relay frame.
        self.send_to_party(
            from,
            &admission::encode_record(&Notice::Working(self.activity.get_progress(), Vec::new())),
        )?;
        let is_peer = |to: u16| to != from && usize::from(to) < self.parties.len();
        while self.abort_reason.get().is_none() {
            let length = party
                .read_record(&mut bytes)
                .map_err(|party_error| party_error.to_abort_reason(from))?;
            if self.deadline.is_some_and(|deadline| Instant::now() > deadline) {
                return Err(AbortReason::JobTimeout);
            }
            match RelayFrame::parse(&bytes[..length]) {
                Some(RelayFrame::Record(to, record)) if is_peer(to) => {
                    self.send_to_party(to, &RelayFrame::Record(from, record).encode())?;
                    self.byte_count.fetch_add(record.len() as u64, SeqCst);
                    self.activity.add_pages(1, |progress| &mut progress.sent_bytes);
                }
                Some(RelayFrame::WindowUpdate(to)) if is_peer(to) => {
                    self.send_to_party(to, &RelayFrame::WindowUpdate(from).encode())?;
                }
                Some(RelayFrame::Done(sender)) if sender == from => {
                    self.is_done[usize::from(from)].store(true, SeqCst);
                    party.shutdown(Shutdown::Write);
                    let done = RelayFrame::Done(from).encode();
                    return (0..self.parties.len() as u16)
                        .try_for_each(|to| self.send_to_party(to, &done));
                }
                Some(RelayFrame::Heartbeat) => {}
                _ => return Err(PartyError::ExtraBytes.to_abort_reason(from)),
            }
        }
        Ok(())
    }

    /// A party reads continuously, even while it computes, so a write timeout means that it has
    /// stalled. Errors are ignored for a party that has sent `Done`.
    fn send_to_party(&self, to: u16, bytes: &[u8]) -> Result<(), AbortReason> {
        match self.parties[usize::from(to)].write(bytes) {
            Err(party_error) if !self.is_done[usize::from(to)].load(SeqCst) => {
                Err(party_error.to_abort_reason(to))
            }
            _ => Ok(()),
        }
    }

    fn abort_job(&self, reason: AbortReason) {
        if self.abort_reason.set(reason).is_err() {
            return;
        }
        let notice = &admission::encode_record(&Notice::Stopped(reason));
        // One thread for each party, so that a stalled party does not delay the others'
        // notification.
        thread::scope(|scope| {
            for party in self.parties {
                scope.spawn(move || {
                    party.write(notice).ok();
                    party.shutdown(Shutdown::Read);
                });
            }
        });
    }
}
