//! The card's private UART to its enclosure. The host driver has no access to it.

use alloc::vec;
use alloc::vec::Vec;

use strongroom_protocol::wire::enclosure::{
    EnclosureMessage, EnclosureServices, MAX_MESSAGE_BYTES,
};

use crate::uart::Uart;

/// Sends a message that has no reply.
pub fn send_message(message: EnclosureMessage) {
    let mut buffer = [0; MAX_MESSAGE_BYTES];
    Uart::ENCLOSURE.write(message.encode(&mut buffer).expect("a message's text is short"));
}

/// Sends a message, and waits for its reply of `N` bytes.
pub fn request<const N: usize>(message: EnclosureMessage) -> [u8; N] {
    send_message(message);
    let mut reply = [0; N];
    Uart::ENCLOSURE.read(&mut reply);
    reply
}

/// Implements [`EnclosureServices`] over the UART.
pub struct EnclosureUart;

impl EnclosureServices for EnclosureUart {
    fn get_entropy(&mut self) -> [u8; 32] {
        request(EnclosureMessage::GetEntropy)
    }

    fn get_time(&mut self) -> i64 {
        i64::from_be_bytes(request(EnclosureMessage::GetTime))
    }

    fn read_ledger(&mut self) -> Vec<u8> {
        let mut ledger =
            vec![0; u32::from_be_bytes(request(EnclosureMessage::ReadLedger)) as usize];
        Uart::ENCLOSURE.read(&mut ledger);
        ledger
    }

    fn write_ledger(&mut self, ledger: &[u8]) {
        send_message(EnclosureMessage::WriteLedger { bytes: ledger.len() as u32 });
        Uart::ENCLOSURE.write(ledger);
        Uart::ENCLOSURE.read_byte();
    }
}
