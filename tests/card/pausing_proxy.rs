//! A TCP proxy between a party and the host that pauses traffic, to stop a job at a known point.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use strongroom_tests::workspace::wait_until;

/// Proxies one connection.
pub struct PausingProxy {
    pub address: String,
    state: Arc<ProxyState>,
}

#[derive(Default)]
struct ProxyState {
    is_paused: AtomicBool,
    is_resumed: AtomicBool,
    is_disconnected: AtomicBool,
}

impl PausingProxy {
    /// Pauses after 30,000 bytes from the party: its handshake and some of its rows.
    pub fn pause_during_input(host: &str) -> PausingProxy {
        PausingProxy::new(host, [30_000, usize::MAX])
    }

    /// Pauses after 30,000 bytes to the party. If it supplies no table, that is during its results.
    pub fn pause_during_release(host: &str) -> PausingProxy {
        PausingProxy::new(host, [usize::MAX, 30_000])
    }

    fn new(host: &str, [upstream_limit, downstream_limit]: [usize; 2]) -> PausingProxy {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = PausingProxy {
            address: listener.local_addr().unwrap().to_string(),
            state: Arc::default(),
        };
        let host = host.to_string();
        let state = proxy.state.clone();
        thread::spawn(move || {
            let party = &listener.accept().unwrap().0;
            let host = &TcpStream::connect(host).unwrap();
            thread::scope(|scope| {
                scope.spawn(|| state.forward(party, host, upstream_limit));
                state.forward(host, party, downstream_limit);
            });
        });
        proxy
    }

    pub fn wait_until_paused(&self) {
        wait_until(|| self.state.is_paused.load(SeqCst).then_some(()))
            .expect("the proxy reaches its byte limit");
    }

    pub fn resume(&self) {
        self.state.is_resumed.store(true, SeqCst);
    }

    pub fn disconnect(&self) {
        self.state.is_disconnected.store(true, SeqCst);
        self.resume();
    }
}

impl ProxyState {
    fn forward(&self, mut from: &TcpStream, mut to: &TcpStream, limit: usize) {
        let mut bytes = [0; 4096];
        let mut forwarded_bytes = 0;
        while let Ok(length @ 1..) = from.read(&mut bytes) {
            forwarded_bytes += length;
            if forwarded_bytes > limit {
                self.is_paused.store(true, SeqCst);
                wait_until(|| self.is_resumed.load(SeqCst).then_some(()));
            }
            if self.is_disconnected.load(SeqCst) {
                from.shutdown(Shutdown::Both).ok();
                break;
            }
            // A write error is ignored, because the opposite direction may still carry data.
            to.write_all(&bytes[..length]).ok();
        }
        to.shutdown(Shutdown::Write).ok();
    }
}

impl Drop for PausingProxy {
    fn drop(&mut self) {
        self.disconnect();
    }
}
