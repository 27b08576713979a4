//! Verifies that a run read a party's data.

use crate::Inputs;
use crate::receipt::ReceiptBundle;
use std::io;
use strongroom_protocol::checksum::Checksum;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputMatch {
    /// The party committed to other data.
    NotCommitted,
    /// The party committed to this data, and sent the card other data.
    NotRead,
    /// The party committed to this data. The firmware recorded no checksum of what it read.
    Committed,
    /// The party committed to this data, and every released result derives from it.
    CommittedAndRead,
}

/// Compares `inputs` with the commitment and the checksums in `bundle`.
///
/// The party commits to its digest before it learns the checksum key, so it cannot choose committed
/// data whose checksum collides with that of different data that it sent.
pub fn compare_inputs(bundle: &ReceiptBundle, inputs: &mut Inputs) -> io::Result<InputMatch> {
    if inputs.digest() != bundle.openings.input.value {
        return Ok(InputMatch::NotCommitted);
    }
    let Some(report) = bundle.get_report() else { return Ok(InputMatch::Committed) };
    for (index, checksum) in report.input_checksums.iter().enumerate() {
        if checksum.value != Checksum::UNREAD
            && checksum.value
                != inputs.compute_checksum(index, &report.checksum_key, &checksum.method)?
        {
            return Ok(InputMatch::NotRead);
        }
    }
    Ok(InputMatch::CommittedAndRead)
}
