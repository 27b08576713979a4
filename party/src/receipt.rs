//! The receipt file, with which a party can prove offline what the card released to it.
//!
//! The file contains a magic line, the encoded [`ReceiptBundle`], and the pages of the party's
//! outputs. Each page is stored as a big-endian `u16` length followed by the page without its
//! trailing zeros.

use crate::Receiver;
use serde::{Deserialize, Serialize};
use std::io::{self, Read, Write};
use strongroom_crypto::receipts;
use strongroom_protocol::agreement::Agreement;
use strongroom_protocol::block::BlockLayout;
use strongroom_protocol::column::Batch;
use strongroom_protocol::digest::{Digest, Sha256};
use strongroom_protocol::link::PAGE_BYTES;
use strongroom_protocol::message::{self, DataFailure, Page};
use strongroom_protocol::plan::Output;
use strongroom_protocol::privacy::BudgetUsage;
use strongroom_protocol::receipt::{
    LogEvent, Openings, PartyReport, Receipt, RunSummary, Salted, SignedEntry,
};

/// The receipt's file name in a result directory.
pub const FILE_NAME: &str = "receipt.bin";

/// The file that replaces the receipt after a run with no card. It contains [`NO_RECEIPT_MESSAGE`].
pub const NO_RECEIPT_FILE_NAME: &str = "no-receipt.txt";

pub const NO_RECEIPT_MESSAGE: &str = "There is no receipt, because the parties computed these results among \
    themselves and no card signed them. Nothing can show that they are as the run wrote them.";

/// Version 1 omits [`ReceiptBundle::report`], and is written for firmware that sends no report.
const MAGIC_V1: [u8; 21] = *b"Strongroom receipt 1\n";
const MAGIC_V2: [u8; 21] = *b"Strongroom receipt 2\n";

/// A signed receipt with the agreement and the commitment openings that are needed to verify it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReceiptBundle {
    pub agreement: Agreement,
    pub party: u16,
    pub signed: SignedEntry,
    pub openings: Openings,
    pub report: Option<Salted<PartyReport>>,
}

#[derive(Debug)]
pub enum UnpackError<E> {
    Pages(E),
    /// The pages are not those that the card committed to.
    Altered,
    Receiver(io::Error),
}

impl ReceiptBundle {
    /// Returns the receipt if the agreement's card and firmware signed it and the openings match
    /// its commitments.
    pub fn verify(&self) -> Option<&Receipt> {
        let Agreement { terms, plan } = &self.agreement;
        let entry = &self.signed.entry;
        let LogEvent::Sealed(receipt) = &entry.event else { return None };
        let is_authentic = receipts::verify_entry_signature(&self.signed, &terms.card)
            == Some(terms.card.firmware)
            && entry.contract == self.agreement.to_cover().id()
            && self.openings.matches_receipt(self.report.as_ref(), receipt, self.party)
            && self.openings.outputs.value.len() == plan.outputs_to(self.party).count();
        is_authentic.then_some(receipt)
    }

    pub fn get_report(&self) -> Option<&PartyReport> {
        self.report.as_ref().map(|report| &report.value)
    }

    /// `None` unless the run had noisy outputs.
    pub fn get_budget_usage(&self) -> Option<BudgetUsage> {
        self.get_report()?.budget_usage
    }

    /// Returns each of the party's outputs, with the data error that prevented its release, if any.
    pub fn list_outputs(&self) -> impl Iterator<Item = (&Output, Option<DataFailure>)> {
        let get_failure = |index: usize| self.get_report()?.output_statuses.get(index)?.failure;
        let outputs = self.agreement.plan.outputs_to(self.party).enumerate();
        outputs.map(move |(index, output)| (output, get_failure(index)))
    }

    /// The index of each sealed model that the party knows to be unusable, with the reason.
    pub fn list_failed_models(&self) -> impl Iterator<Item = (u16, DataFailure)> {
        let statuses = self.get_report().into_iter().flat_map(|report| &report.model_statuses);
        let models = self.openings.summary.value.models.iter().zip(statuses);
        models.filter_map(|((model, _), status)| Some((*model, status.failure?)))
    }

    /// The run's summary, without the models that failed.
    pub fn get_summary(&self) -> RunSummary {
        let mut summary = self.openings.summary.value.clone();
        for (failed, _) in self.list_failed_models() {
            summary.models.retain(|(model, _)| *model != failed);
        }
        summary
    }

    /// Decodes the pages from `read_page` and passes the rows to `receiver`. The rows are
    /// authenticated only if this returns `Ok`.
    pub fn unpack<E>(
        &self,
        mut read_page: impl FnMut(&mut Page) -> Result<(), E>,
        receiver: &mut dyn Receiver,
    ) -> Result<(), UnpackError<E>> {
        let mut page = [0; PAGE_BYTES];
        receiver.receipt(self).map_err(UnpackError::Receiver)?;
        for ((output, failure), sealed) in self.list_outputs().zip(&self.openings.outputs.value) {
            let layout = BlockLayout::new(&output.get_released_attributes(), sealed.text_capacity)
                .without_range_checks();
            let is_released = self.openings.summary.value.failure.or(failure).is_none();
            let mut block = Vec::new();
            let mut hash = Sha256::new();
            match failure {
                None => receiver.begin(output),
                Some(_) => receiver.skip_output(output),
            }
            .map_err(UnpackError::Receiver)?;
            for _ in 0..sealed.pages {
                read_page(&mut page).map_err(UnpackError::Pages)?;
                receiver.page(&page).map_err(UnpackError::Receiver)?;
                hash.update(page);
                if !is_released {
                    if page != [0; PAGE_BYTES] {
                        return Err(UnpackError::Altered);
                    }
                    continue;
                }
                block.extend(page);
                if block.len() == layout.get_block_bytes() {
                    let mut batch = layout.decode(&block).map_err(|_| UnpackError::Altered)?;
                    let columns = batch.columns.split_off(output.query.columns.len());
                    let margins = Batch { rows: batch.rows, columns };
                    receiver.rows(&batch).map_err(UnpackError::Receiver)?;
                    receiver.margins(&margins).map_err(UnpackError::Receiver)?;
                    block.clear();
                }
            }
            if is_released && hash.finalize() != sealed.digest {
                return Err(UnpackError::Altered);
            }
        }
        Ok(())
    }

    pub(crate) fn write(&self, file: &mut impl Write) -> io::Result<()> {
        file.write_all(&self.get_magic())?;
        self.write_pages(|page| write_page(file, page))
    }

    fn get_magic(&self) -> [u8; MAGIC_V2.len()] {
        if self.report.is_some() { MAGIC_V2 } else { MAGIC_V1 }
    }

    fn write_pages(&self, write_page: impl FnMut(&Page) -> io::Result<()>) -> io::Result<()> {
        let ReceiptBundle { agreement, party, signed, openings, report } = self;
        match report {
            Some(_) => message::write(self, write_page),
            None => message::write(&(agreement, party, signed, openings), write_page),
        }
    }

    /// Reads a receipt file up to its first output page. Returns `None` if the file is malformed.
    pub fn read(file: &mut impl Read) -> Option<ReceiptBundle> {
        let mut magic = [0; MAGIC_V2.len()];
        file.read_exact(&mut magic).ok()?;
        let mut page = [0; PAGE_BYTES];
        let mut stored = Vec::new();
        let append_page = |bytes: &mut Vec<u8>| {
            read_page(file, &mut page)?;
            stored.extend(page);
            bytes.extend(page);
            io::Result::Ok(())
        };
        let bundle = match magic {
            MAGIC_V1 => {
                let (agreement, party, signed, openings) = message::read(append_page).ok()??;
                ReceiptBundle { agreement, party, signed, openings, report: None }
            }
            MAGIC_V2 => message::read(append_page).ok()??,
            _ => return None,
        };
        // Decoding ignores padding, so re-encode and compare to detect a modification there.
        let mut reencoded = Vec::new();
        bundle.write_pages(|page| reencoded.write_all(page)).ok()?;
        (magic == bundle.get_magic() && reencoded == stored).then_some(bundle)
    }
}

pub(crate) fn write_page(file: &mut impl Write, page: &Page) -> io::Result<()> {
    let length = page.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    file.write_all(&(length as u16).to_be_bytes())?;
    file.write_all(&page[..length])
}

pub fn read_page(file: &mut impl Read, page: &mut Page) -> io::Result<()> {
    let mut length = [0; 2];
    file.read_exact(&mut length)?;
    let halves = page.split_at_mut_checked(u16::from_be_bytes(length).into());
    let (stored, zeros) = halves.ok_or(io::ErrorKind::InvalidData)?;
    zeros.fill(0);
    file.read_exact(stored)
}
