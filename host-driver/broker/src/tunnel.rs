//! Tunnels the TLS session between two cards over a pair of NATS subjects.
//!
//! The coordinator's host connects only when its card is idle, and the broker routes the request to
//! one waiting worker. Nothing is persisted: if a tunnel breaks, the worker waits for another.

use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{Client, Request, Subscriber};
use futures_util::StreamExt;
use strongroom_host_driver::Party;
use strongroom_protocol::message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::job_namespace::{JobNamespace, generate_random_id};

type TunnelResult = Result<Arc<Party>, async_nats::Error>;

/// The subjects on which the coordinator and the worker listen.
fn get_endpoint_subjects(namespace: JobNamespace, tunnel_id: u32) -> [String; 2] {
    ["coordinator", "worker"]
        .map(|endpoint| namespace.get_subject(&format!("line.{tunnel_id}.{endpoint}")))
}

/// Fails immediately if no worker is waiting. The tunnel closes after `max_duration`.
pub async fn connect_to_worker(
    client: &Client,
    namespace: JobNamespace,
    max_duration: Duration,
) -> TunnelResult {
    let tunnel_id = generate_random_id()?;
    let [local_subject, remote_subject] = get_endpoint_subjects(namespace, tunnel_id);
    let incoming = client.subscribe(local_subject).await?;
    let request =
        Request::new().payload(message::encode(&tunnel_id).into()).timeout(Some(max_duration / 2));
    client.send_request(namespace.get_subject("hire"), request).await?;
    spawn_tunnel(client.clone(), incoming, remote_subject, max_duration)
}

/// Waits for the coordinator's request, and opens the worker's end of the tunnel.
pub async fn accept_from_coordinator(
    client: Client,
    namespace: JobNamespace,
    max_duration: Duration,
) -> TunnelResult {
    let mut requests =
        client.queue_subscribe(namespace.get_subject("hire"), "workers".into()).await?;
    // A worker that hangs then consumes at most one request.
    requests.unsubscribe_after(1).await?;
    let request = requests.next().await.ok_or("the connection is closed")?;
    let (tunnel_id, reply) =
        message::decode(&request.payload).zip(request.reply).ok_or("a malformed tunnel request")?;
    let [remote_subject, local_subject] = get_endpoint_subjects(namespace, tunnel_id);
    let incoming = client.subscribe(local_subject).await?;
    client.publish(reply, Vec::new().into()).await?;
    spawn_tunnel(client, incoming, remote_subject, max_duration)
}

/// Spawns the forwarding task, and returns the card's socket. An empty message closes the tunnel.
fn spawn_tunnel(
    client: Client,
    incoming: Subscriber,
    remote_subject: String,
    max_duration: Duration,
) -> TunnelResult {
    let (card_socket, socket) = UnixStream::pair()?;
    socket.set_nonblocking(true)?;
    let socket = tokio::net::UnixStream::from_std(socket)?;
    tokio::spawn(async move {
        timeout(max_duration, forward_bytes(&client, socket, incoming, &remote_subject)).await.ok();
        client.publish(remote_subject, Vec::new().into()).await.ok();
    });
    Ok(Party::new(card_socket))
}

async fn forward_bytes(
    client: &Client,
    mut socket: tokio::net::UnixStream,
    mut incoming: Subscriber,
    remote_subject: &str,
) -> Option<()> {
    let mut buffer = vec![0; 32 << 10];
    loop {
        tokio::select! {
            read = socket.read(&mut buffer) => {
                let length = read.ok().filter(|&length| length > 0)?;
                client.publish(remote_subject.to_owned(), buffer[..length].to_vec().into()).await.ok()?;
            }
            received = incoming.next() => {
                let received = received.filter(|received| !received.payload.is_empty())?;
                socket.write_all(&received.payload).await.ok()?;
            }
        }
    }
}
