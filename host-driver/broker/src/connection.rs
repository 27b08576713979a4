//! The NATS connection, which reconnects after a broker restart.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use async_nats::connection::State;
use async_nats::{Client, ClientError, ConnectErrorKind, ConnectOptions, Event, jetstream};
use parking_lot::Mutex;
use strongroom_host_driver::Error;
use tokio::runtime::{Builder, Runtime};
use tokio::time::{sleep, timeout};

use crate::{BrokerConnectError, BrokerSettings, streams};

/// The delay between retries, and between polls of the connection state.
pub const RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// The default `max_payload` of nats-server. One stream chunk must fit in it.
const MIN_PAYLOAD_BYTES: usize = 1 << 20;

/// Several times the longest message that a host sends.
const MAX_MESSAGE_BYTES: u64 = 4 << 20;

/// The maximum length of broker-supplied text in a log line.
const MAX_QUOTED_CHARACTERS: usize = 400;

pub struct Broker {
    pub(crate) runtime: Runtime,
    pub(crate) client: Client,
    pub(crate) jetstream: jetstream::Context,
    pub(crate) directory: PathBuf,
    pub(crate) stall_limit: Duration,
    pub(crate) log: Arc<DeduplicatingLog>,
    _lock: File,
}

/// A log that suppresses consecutive duplicate lines.
pub struct DeduplicatingLog {
    sink: fn(&str),
    last_line: Mutex<String>,
}

impl DeduplicatingLog {
    pub fn write_line(&self, line: String) {
        let mut last_line = self.last_line.lock();
        if *last_line != line {
            (self.sink)(&line);
            *last_line = line;
        }
    }

    fn write_connect_error(&self, address: &str, reason: impl ToString) {
        self.write_line(format!(
            "waiting for the broker at {address}: {}",
            sanitize_for_log(reason)
        ));
    }
}

impl Broker {
    /// Connects to the broker, and retries while it is unreachable. Fails if it rejects the login,
    /// has no JetStream, or has a `max_payload` below `MIN_PAYLOAD_BYTES`.
    pub fn connect(settings: BrokerSettings) -> Result<Broker, BrokerConnectError> {
        let address = settings.parse_address()?;
        let lock = streams::lock_and_clean_directory(&settings.directory).map_err(|cause| {
            BrokerConnectError::Directory { directory: settings.directory.clone(), cause }
        })?;
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.map_err(BrokerConnectError::Thread)?;
        let log = Arc::new(DeduplicatingLog { sink: settings.log, last_line: Mutex::default() });
        let (client, jetstream) = runtime.block_on(async {
            use ConnectErrorKind::{Dns, Io, TimedOut};
            let client = match build_connect_options(&settings, &log).connect(&address).await {
                Err(error) if matches!(error.kind(), Dns | Io | TimedOut) => {
                    log.write_connect_error(&settings.address, error);
                    build_connect_options(&settings, &log)
                        .retry_on_initial_connect()
                        .connect(&address)
                        .await
                }
                connected => connected,
            };
            let client = client.map_err(|error| match error.kind() {
                ConnectErrorKind::AuthorizationViolation => BrokerConnectError::Login,
                _ => BrokerConnectError::Rejected(sanitize_for_log(error)),
            })?;
            tokio::spawn(enforce_message_size_limit(client.clone(), log.clone()));
            let mut jetstream = jetstream::new(client.clone());
            jetstream.set_timeout(settings.stall_limit);
            Ok((client, jetstream))
        })?;
        let BrokerSettings { directory, stall_limit, .. } = settings;
        let broker =
            Broker { runtime, client, jetstream, directory, stall_limit, log, _lock: lock };
        broker.check_server_capabilities().map(|()| broker)
    }

    /// Checks the server's latest INFO message. Succeeds if none has been received.
    pub(crate) fn check_server_capabilities(&self) -> Result<(), BrokerConnectError> {
        match self.client.try_server_info() {
            Some(info) if !info.jetstream => Err(BrokerConnectError::NoJetStream),
            Some(info) if info.max_payload < MIN_PAYLOAD_BYTES => {
                Err(BrokerConnectError::MaxPayloadTooSmall)
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn log_line(&self, line: String) {
        self.log.write_line(line);
    }

    /// The timeout for one request or one worker. A third of `stall_limit` leaves time to retry.
    pub(crate) fn get_request_timeout(&self) -> Duration {
        self.stall_limit / 3
    }

    /// Sends `request` once. Fails on a timeout, or if the connection breaks.
    pub(crate) fn try_request<T>(
        &self,
        request: impl Future<Output = Result<T, async_nats::Error>>,
    ) -> Result<T, String> {
        let statistics = self.client.statistics();
        let disconnected = async {
            let connect_count = statistics.connects.load(Relaxed);
            while self.client.connection_state() == State::Connected
                && statistics.connects.load(Relaxed) == connect_count
            {
                sleep(RETRY_INTERVAL).await;
            }
        };
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                () = disconnected => Err("it cannot be reached".into()),
                response = timeout(self.get_request_timeout(), request) => match response {
                    Ok(response) => response.map_err(sanitize_for_log),
                    Err(_) => Err("it does not answer".into()),
                },
            }
        })
    }

    /// Retries `request` until it succeeds, `stall_limit` elapses, or `is_cancelled` returns true.
    /// `operation` names the request in the error message.
    pub(crate) fn retry_until_timeout<T>(
        &self,
        operation: &str,
        is_cancelled: impl Fn() -> bool,
        request: impl AsyncFn() -> Result<T, async_nats::Error>,
    ) -> Result<T, Error> {
        let start_time = Instant::now();
        while !is_cancelled() {
            // A request for a job that has just been deleted may never be answered.
            let cancelled = async {
                while !is_cancelled() {
                    sleep(RETRY_INTERVAL).await;
                }
                Err("the job has ended".into())
            };
            let response = async {
                tokio::select! {
                    response = request() => response,
                    cancellation = cancelled => cancellation,
                }
            };
            match self.try_request(response) {
                Ok(response) => return Ok(response),
                Err(reason) if start_time.elapsed() > self.stall_limit => {
                    return Err(Error::Cluster(format!(
                        "the broker failed to {operation}: {reason}"
                    )));
                }
                Err(_) => std::thread::sleep(RETRY_INTERVAL),
            }
        }
        Err(Error::Cluster("the job has ended".into()))
    }
}

fn build_connect_options(settings: &BrokerSettings, log: &Arc<DeduplicatingLog>) -> ConnectOptions {
    let log = log.clone();
    let address = settings.address.clone();
    let mut options = ConnectOptions::new()
        .name("strongroom")
        // Otherwise the broker could send this host, and its password, to any address.
        .ignore_discovered_servers()
        .subscription_capacity(64)
        .ping_interval(settings.stall_limit / 6)
        .request_timeout(Some(settings.stall_limit))
        .reconnect_delay_callback(|attempt_count| {
            RETRY_INTERVAL * attempt_count.saturating_sub(1).min(5) as u32
        })
        .event_callback(move |event| {
            match event {
                Event::Connected => log.write_line(format!("connected to the broker at {address}")),
                Event::Disconnected => log.write_line("lost the broker; reconnecting".into()),
                Event::ServerError(reason) => {
                    log.write_line(format!("the broker says: {}", sanitize_for_log(reason)))
                }
                // This event omits the cause of the I/O error, which is logged already.
                Event::ClientError(ClientError::Other(reason))
                    if reason == ConnectErrorKind::Io.to_string() => {}
                Event::ClientError(reason) => log.write_connect_error(&address, reason),
                _ => {}
            }
            async {}
        });
    if let Some((user, password)) = settings.login.clone() {
        options = options.user_and_password(user, password);
    }
    if let Some(root_certificates) = settings.root_certificates.clone() {
        options = options.add_root_certificates(root_certificates).require_tls(true);
    }
    options
}

/// The NATS client buffers a message of any length, so this forces a reconnect once an incomplete
/// message exceeds `MAX_MESSAGE_BYTES`.
async fn enforce_message_size_limit(client: Client, log: Arc<DeduplicatingLog>) {
    let statistics = client.statistics();
    let mut message_count = 0;
    let mut message_start_bytes = 0;
    loop {
        sleep(Duration::from_millis(50)).await;
        let received_count = statistics.in_messages.load(Relaxed);
        let received_bytes = statistics.in_bytes.load(Relaxed);
        if received_count != message_count {
            message_count = received_count;
            message_start_bytes = received_bytes;
        } else if received_bytes - message_start_bytes > MAX_MESSAGE_BYTES {
            log.write_line(format!("the broker sent a message of over {MAX_MESSAGE_BYTES} bytes"));
            client.force_reconnect().await.ok();
            message_start_bytes = received_bytes;
        }
    }
}

/// Truncates untrusted `text` and replaces its control characters, so that it is one log line.
pub fn sanitize_for_log(text: impl ToString) -> String {
    let replace_control = |character: char| if character.is_control() { ' ' } else { character };
    text.to_string().chars().take(MAX_QUOTED_CHARACTERS).map(replace_control).collect()
}
