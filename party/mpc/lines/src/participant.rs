//! Runs one party's computation on a worker thread, while the calling thread sends heartbeats to
//! the relay.

use crate::Error;
use crate::handshake::confirm_run;
use crate::mesh::Mesh;
use crate::multiplexer::{PeerTransport, RelayWriter, create_transports};
use socket2::Socket;
use std::net::Shutdown;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;
use strongroom_joint::{self as joint, Joint};
use strongroom_paillier::{self as paillier, Circle};
use strongroom_party::dial::{DialError, HostStatusReader};
use strongroom_party::{Inputs, Receiver, Signer};
use strongroom_protocol::types::Value;
use strongroom_wire::admission::Notice;
use strongroom_wire::relay_frame::RelayFrame;

/// Well below the minimum idle timeout of 2 s.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);

/// After a disconnect, how long the worker gets to report a more specific error from data it has
/// already received.
const ERROR_GRACE_PERIOD: Duration = Duration::from_secs(1);

/// The usual stack size of a main thread.
const STACK_BYTES: usize = 8 << 20;

/// One party's inputs to a run with no card.
pub struct Part<R> {
    pub signer: Arc<Signer>,
    /// The agreement's plan, compiled with the `parameters`.
    pub joint: Joint,
    pub parameters: Vec<Value>,
    pub inputs: Inputs,
    pub receiver: R,
}

enum Event<R> {
    /// All parties have confirmed the run. The worker waits for an acknowledgement on this channel.
    RunConfirmed(Sender<()>),
    WorkerFinished(thread::Result<Result<R, Error>>),
    ConnectionEnded(DialError),
}

impl<R: Receiver + Send + 'static> Part<R> {
    /// Runs the job over `connection` to a relay, and returns the receiver with the complete
    /// result.
    ///
    /// `show` gets the relay's status messages. `spend` is called once all parties have confirmed
    /// the run, and nothing that depends on data is sent unless it succeeds. If the connection
    /// breaks during a computation, this returns without waiting for it, and the worker thread
    /// exits at its next send or receive.
    pub fn perform<E: From<Error>>(
        self,
        connection: impl Into<Socket>,
        listener: HostStatusReader,
        show: &mut (dyn FnMut(&Notice) + Send),
        spend: impl FnOnce() -> Result<(), E>,
    ) -> Result<R, E> {
        self.perform_with_request_flag(connection, listener, show, spend, Arc::default())
    }

    /// As [`Part::perform`]. If this fails before `spend` succeeds, `is_run_requested` then shows
    /// whether another party may have counted the run.
    pub fn perform_with_request_flag<E: From<Error>>(
        self,
        connection: impl Into<Socket>,
        listener: HostStatusReader,
        show: &mut (dyn FnMut(&Notice) + Send),
        spend: impl FnOnce() -> Result<(), E>,
        is_run_requested: Arc<AtomicBool>,
    ) -> Result<R, E> {
        let writer = &RelayWriter::new(connection.into());
        let party = self.signer.party;
        let (demultiplexer, transports) =
            create_transports(writer, self.signer.agreement.plan.parties.len() as u16);
        let (event_sender, events) = mpsc::channel();
        let worker_sender = event_sender.clone();
        let work = move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                self.run_protocol(transports, &worker_sender, &is_run_requested)
            }));
            worker_sender.send(Event::WorkerFinished(outcome)).ok();
        };
        thread::Builder::new().stack_size(STACK_BYTES).spawn(work).map_err(Error::from)?;

        let has_relay_started = &AtomicBool::new(false);
        let disconnect = || drop(writer.socket.shutdown(Shutdown::Both));
        let outcome = thread::scope(|scope| {
            scope.spawn(move || {
                let connection_error = listener.read_until_closed(
                    &writer.socket,
                    |bytes| demultiplexer.dispatch_frame(&bytes),
                    |notice| {
                        has_relay_started.fetch_or(matches!(notice, Notice::Working(..)), Relaxed);
                        show(notice);
                    },
                );
                event_sender.send(Event::ConnectionEnded(connection_error)).ok();
                // Unblocks any thread that is writing.
                disconnect();
            });
            let outcome = wait_for_outcome(
                &events,
                writer,
                party,
                has_relay_started,
                listener.idle_timeout,
                spend,
            );
            disconnect();
            outcome
        });
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    fn run_protocol(
        mut self,
        transports: Vec<PeerTransport>,
        event_sender: &Sender<Event<R>>,
        is_run_requested: &AtomicBool,
    ) -> Result<R, Error> {
        let mut mesh = Mesh::open(&self.signer, transports)?;
        confirm_run(&mut mesh, &self.signer, &self.parameters, is_run_requested)?;
        let (acknowledge, acknowledgement) = mpsc::channel();
        event_sender.send(Event::RunConfirmed(acknowledge)).ok();
        acknowledgement.recv().map_err(|_| DialError::HostLeft)?;

        let result =
            self.joint.run(&mut Circle::new(&mut mesh), &mut self.inputs, &mut self.receiver);
        match (mesh.failure.take(), result) {
            (Some(failure), _) => Err(failure),
            (None, Ok(())) => mesh.close().map(|()| self.receiver),
            // Every party has this data error. It closes normally, so the relay cannot distinguish
            // it from success.
            (None, Err(error @ joint::JointError::Failed { .. })) => {
                mesh.close().ok();
                Err(error.into())
            }
            (None, Err(joint::JointError::Protocol(paillier::Error::Protocol(party)))) => {
                Err(Error::Protocol(self.signer.agreement.plan.parties[usize::from(party)].clone()))
            }
            (None, Err(error)) => Err(error.into()),
        }
    }
}

/// Waits for the worker to finish or the connection to end, and returns the result or the root
/// cause.
fn wait_for_outcome<R, E: From<Error>>(
    events: &mpsc::Receiver<Event<R>>,
    writer: &RelayWriter,
    party: u16,
    has_relay_started: &AtomicBool,
    stall_limit: Duration,
    spend: impl FnOnce() -> Result<(), E>,
) -> thread::Result<Result<R, E>> {
    let mut spend = Some(spend);
    let (worker_result, connection_error) = loop {
        match events.recv_timeout(HEARTBEAT_INTERVAL) {
            Ok(Event::RunConfirmed(acknowledge)) => {
                match spend.take().map_or(Ok(()), |spend| spend()) {
                    Ok(()) => drop(acknowledge.send(())),
                    Err(error) => return Ok(Err(error)),
                }
            }
            Ok(Event::WorkerFinished(worker_result)) => break (worker_result?, None),
            Ok(Event::ConnectionEnded(connection_error)) => {
                match events.recv_timeout(ERROR_GRACE_PERIOD) {
                    Ok(Event::WorkerFinished(worker_result)) => {
                        break (worker_result?, Some(connection_error));
                    }
                    _ => return Ok(Err(Error::from(connection_error).into())),
                }
            }
            // The relay reads nothing before the job starts, so heartbeats wait until then.
            Err(_) if has_relay_started.load(Relaxed) => {
                drop(writer.write_frame(RelayFrame::Heartbeat))
            }
            Err(_) => {}
        }
    };
    let wait_for_disconnect = || match events.recv_timeout(stall_limit) {
        Ok(Event::ConnectionEnded(connection_error)) => connection_error,
        _ => DialError::HostStalled(stall_limit),
    };
    let outcome = match worker_result {
        Err(Error::Relay(_)) => Err(connection_error.unwrap_or_else(wait_for_disconnect).into()),
        // Disconnecting without `Done` makes the relay report this party to the others.
        Err(error) if !is_detectable_by_peers(&error) => Err(error),
        outcome => {
            // Closing before the relay does would reset the connection, and discard unread data.
            if connection_error.is_none() && writer.write_frame(RelayFrame::Done(party)).is_ok() {
                wait_for_disconnect();
            }
            outcome
        }
    };
    Ok(outcome.map_err(E::from))
}

/// Whether the other parties reach the same error from the messages that they have received.
fn is_detectable_by_peers(error: &Error) -> bool {
    use Error::*;
    matches!(
        error,
        Left(_)
            | OtherContract(_)
            | OtherRun(_)
            | Parameters(_)
            | Expired(_)
            | Job(joint::JointError::Failed { .. })
    )
}
