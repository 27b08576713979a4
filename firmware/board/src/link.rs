//! The card's end of the link to its host: the PCI window on `bamboo`, serial on `ref405ep`.

mod pci_window;
mod serial;

use strongroom_protocol::link::{HostInterface, LinkError};
use strongroom_protocol::wire::{CardEndpoint, FrameHeader, FrameTransport};

use crate::cpu::{self, Core};

/// Opens this board's link. Call it only once.
pub fn open() -> impl HostInterface {
    let transport = match cpu::detect_core() {
        Core::Ppc405 => BoardTransport::Serial(serial::SerialTransport::open()),
        Core::Ppc440 => BoardTransport::Pci(pci_window::PciTransport::open()),
    };
    CardEndpoint::new(transport)
}

enum BoardTransport {
    Serial(serial::SerialTransport),
    Pci(pci_window::PciTransport),
}

impl FrameTransport for BoardTransport {
    fn send(&mut self, header: FrameHeader, body: &[u8]) -> Result<(), LinkError> {
        match self {
            Self::Serial(serial) => serial.send(header, body),
            Self::Pci(pci) => pci.send(header, body),
        }
        Ok(())
    }

    fn receive(&mut self, body: &mut [u8]) -> Result<FrameHeader, LinkError> {
        match self {
            Self::Serial(serial) => serial.receive(body),
            Self::Pci(pci) => pci.receive(body),
        }
        .ok_or(LinkError::Malformed)
    }
}
