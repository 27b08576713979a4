//! A party that sends scripted messages inside a valid TLS session.

use crate::tls::{CARD, ClosureTransport};
use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;
use strongroom_crypto::keys::PartyKey;
use strongroom_crypto::tls::{self, TlsSession};
use strongroom_protocol::link::PAGE_BYTES;
use strongroom_protocol::message::{
    self, CardMessage, InputStatus, Page, SessionCommand, SessionHello,
};

type Handshake = JoinHandle<Option<TlsSession>>;

pub struct ScriptedParty {
    /// The handshake blocks on the card, so it runs on a thread. Everything else runs inside the
    /// card's calls to the host.
    handshake: Option<(Sender<Vec<u8>>, Handshake)>,
    flights: Receiver<Vec<u8>>,
    has_server_replied: bool,
    session: Option<TlsSession>,
    hello: SessionHello,
    /// The first page of each input. Later pages are zeros.
    first_page: Page,
    outbound: VecDeque<Vec<u8>>,
    /// Every page from the card's release message onward, except a rejection.
    pub released: Vec<Page>,
}

impl ScriptedParty {
    pub fn connect(key: PartyKey, hello: SessionHello, first_page: Page) -> ScriptedParty {
        let (to_party, from_card) = channel();
        let (to_card, flights) = channel();
        let thread = std::thread::spawn(move || {
            let send = |tls: &[u8]| _ = to_card.send(tls.into());
            let transport = &mut ClosureTransport(|| from_card.recv().ok(), send);
            tls::connect(transport, &key, &CARD.attestation(), &[5; 32]).ok()
        });
        ScriptedParty {
            handshake: Some((to_party, thread)),
            flights,
            has_server_replied: false,
            session: None,
            hello,
            first_page,
            outbound: VecDeque::new(),
            released: Vec::new(),
        }
    }

    /// The party's next TLS record, or an empty one if it has nothing to send.
    pub fn next_record(&mut self) -> Vec<u8> {
        if !self.has_server_replied {
            return self.flights.recv().expect("a client starts with a hello");
        }
        if let Some((_, thread)) = self.handshake.take() {
            self.session = thread.join().unwrap();
            self.outbound.extend(&self.flights);
            message::write(&self.hello.clone(), |page| self.write(Some(page))).unwrap();
        }
        self.outbound.pop_front().unwrap_or_default()
    }

    /// Writes `page`, or closes the session if it is `None`.
    fn write(&mut self, page: Option<&Page>) -> Result<(), tls::TlsSessionError<()>> {
        let session = self.session.as_mut().expect("the handshake succeeds");
        let transport =
            &mut ClosureTransport(|| None, |tls: &[u8]| self.outbound.push_back(tls.into()));
        match page {
            Some(page) => session.write_page(transport, page),
            None => session.close(transport),
        }
    }

    pub fn receive_record(&mut self, record: &[u8]) {
        if let Some((to_party, _)) = &self.handshake {
            self.has_server_replied = true;
            return to_party.send(record.into()).unwrap();
        }
        let session = self.session.as_mut().expect("the handshake succeeds");
        let transport = &mut ClosureTransport(|| Some(record.into()), |_: &[u8]| ());
        let Ok(&page) = session.read_page(transport) else { return drop(self.write(None)) };
        match postcard::from_bytes(&page[4..]) {
            Ok(CardMessage::Reject(_)) => {}
            Ok(CardMessage::SendInput { .. }) if self.released.is_empty() => {
                let mut pages = [[0; PAGE_BYTES]; 8];
                pages[0] = self.first_page;
                pages.iter().for_each(|page| drop(self.write(Some(page))));
            }
            Ok(CardMessage::SendInputStatuses) if self.released.is_empty() => {
                let SessionCommand::Run(offer) = &self.hello.command else {
                    panic!("no run was offered")
                };
                let status = InputStatus { error: offer.failure.map(|failure| failure.error) };
                let statuses = vec![status; offer.sizes.len()];
                message::write(&statuses, |page| self.write(Some(page))).ok();
            }
            Ok(CardMessage::Started { .. }) if self.released.is_empty() => {}
            _ => self.released.push(page),
        }
    }
}
