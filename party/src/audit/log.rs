//! Verifies a card's hash-chained log, and extracts one contract's history.

use super::AuditError;
use crate::receipt::ReceiptBundle;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use strongroom_crypto::receipts;
use strongroom_planner::diagnostics::decode_to_utf8;
use strongroom_protocol::agreement::Cover;
use strongroom_protocol::attestation::Attestation;
use strongroom_protocol::digest::Hash;
use strongroom_protocol::link::BODY_BYTES;
use strongroom_protocol::message::decode;
use strongroom_protocol::privacy::BudgetUsage;
use strongroom_protocol::receipt::{LogEvent, SignedEntry};

const MAX_LINE_BYTES: u64 = 4 * BODY_BYTES as u64;

/// A contract's history in a log whose hash chain is unbroken from entry 1. Truncation at the end
/// is detectable only with a later receipt; see [`History::holds`].
#[derive(Debug, Default)]
pub struct History {
    /// The number of this card's entries in the log, for all contracts.
    pub entries: u64,
    /// The hash of the last entry.
    pub head: Hash,
    /// The number of entries from other cards, which are not verified.
    pub foreign: u64,
    pub runs: BTreeMap<u32, LoggedRun>,
    /// The index of the first party that revoked the contract, and the Unix time of the revocation.
    pub revoked: Option<(u16, i64)>,
}

#[derive(Debug)]
pub struct LoggedRun {
    pub started: i64,
    /// The privacy budget usage after the run started, if it had noisy outputs.
    pub budget_usage: Option<BudgetUsage>,
    /// The hash of the receipt's log entry. `None` if the run ended without a receipt.
    pub receipt: Option<Hash>,
    /// The parties for which outputs were sealed.
    pub recipients: BTreeSet<u16>,
    /// The recipients that acknowledged delivery.
    pub delivered: BTreeSet<u16>,
}

/// The state of verifying a log against an earlier version of the contract.
struct EarlierAudit<'a> {
    header: &'a Cover,
    contract_id: Hash,
    result: Result<History, AuditError>,
    has_entries: bool,
}

/// An entry, and the firmware that signed it under each factory key that has been tried.
struct ParsedLine {
    signed: SignedEntry,
    signers: BTreeMap<[u8; 32], Option<Hash>>,
}

impl ParsedLine {
    fn parse(line: &[u8]) -> Result<ParsedLine, String> {
        let signed = hex::decode(line).ok().and_then(|bytes| decode(&bytes));
        let signed = signed.ok_or("this is not an entry of a card's log, or it is cut short")?;
        Ok(ParsedLine { signed, signers: BTreeMap::new() })
    }

    /// Returns the measurement of the firmware that signed. `card` has the entry's device key.
    fn verify_signature(&mut self, card: &Attestation) -> Option<Hash> {
        let signer = self.signers.entry(card.factory_key);
        *signer.or_insert_with(|| receipts::verify_entry_signature(&self.signed, card))
    }
}

impl History {
    pub fn verify(path: &Path, header: &Cover) -> Result<History, AuditError> {
        Ok(History::verify_versions(path, header, &[])?.0)
    }

    /// As [`History::verify`], and in the same pass verifies the history of each of
    /// `earlier_headers`. That is `None` if the log has no entry about it: a version that never ran
    /// may name the card incorrectly.
    pub fn verify_versions<'a>(
        path: &Path,
        header: &Cover,
        earlier_headers: &[&'a Cover],
    ) -> Result<(History, Vec<Option<History>>), AuditError> {
        let read_error = |source| AuditError::Read { path: path.into(), source };
        let mut file = BufReader::new(decode_to_utf8(File::open(path).map_err(read_error)?));
        let mut history = History::default();
        let start_audit = |&header: &&'a Cover| EarlierAudit {
            header,
            contract_id: header.id(),
            result: Ok(History::default()),
            has_entries: false,
        };
        let mut earlier_audits: Vec<_> = earlier_headers.iter().map(start_audit).collect();
        let mut text = Vec::new();
        let contract_id = header.id();
        for line in 1.. {
            text.clear();
            let line_length = (&mut file)
                .take(MAX_LINE_BYTES)
                .read_until(b'\n', &mut text)
                .map_err(read_error)?;
            if line_length == 0 {
                break;
            }
            if text.trim_ascii().is_empty() {
                continue;
            }
            let line_error = |problem| AuditError::Line { path: path.into(), line, problem };
            let parsed = &mut ParsedLine::parse(text.trim_ascii()).map_err(line_error)?;
            history.add_line(parsed, header, &contract_id).map_err(line_error)?;
            for audit in &mut earlier_audits {
                audit.has_entries |= parsed.signed.entry.contract == audit.contract_id;
                if let Ok(history) = &mut audit.result
                    && let Err(problem) = history.add_line(parsed, audit.header, &audit.contract_id)
                {
                    audit.result = Err(line_error(problem));
                }
            }
        }
        let finish = |audit: EarlierAudit| audit.has_entries.then_some(audit.result).transpose();
        Ok((history, earlier_audits.into_iter().map(finish).collect::<Result<_, _>>()?))
    }

    /// Whether the log contains the receipt in `bundle`.
    pub fn holds(&self, bundle: &ReceiptBundle) -> bool {
        let hash = Some(bundle.signed.entry.compute_hash());
        self.runs.values().any(|run| run.receipt == hash)
    }

    fn add_line(
        &mut self,
        line: &mut ParsedLine,
        header: &Cover,
        contract_id: &Hash,
    ) -> Result<(), String> {
        let card = &header.terms.card;
        if line.signed.entry.device_key != card.device_key {
            self.foreign += 1;
            return Ok(());
        }
        let firmware = line.verify_signature(card).ok_or("the card did not sign this entry")?;
        let entry = &line.signed.entry;
        // The card sends its last entry again in each job.
        if entry.compute_hash() == self.head {
            return Ok(());
        }
        let expected_number = self.entries + 1;
        if entry.number != expected_number {
            return Err(format!(
                "this is entry {}, but entry {expected_number} is due",
                entry.number
            ));
        }
        if entry.previous != self.head {
            return Err(
                "this entry's previous hash does not match the preceding entry; the card has been \
                 cloned, or its key memory put back"
                    .into(),
            );
        }
        self.entries = expected_number;
        self.head = entry.compute_hash();
        if entry.contract != *contract_id {
            return Ok(());
        }
        if firmware != card.firmware {
            return Err(
                "firmware that the contract does not name signed this entry about it".into()
            );
        }
        let unknown_run_error = "this entry is about a run that never started";
        match &entry.event {
            &LogEvent::Started { run } | &LogEvent::StartedWithBudget { run, .. } => {
                let budget_usage = match entry.event {
                    LogEvent::StartedWithBudget { usage, .. } => Some(usage),
                    _ => None,
                };
                let logged_run = LoggedRun {
                    started: entry.time,
                    budget_usage,
                    receipt: None,
                    recipients: BTreeSet::new(),
                    delivered: BTreeSet::new(),
                };
                if self.runs.insert(run, logged_run).is_some() {
                    return Err("this run started before".into());
                }
            }
            LogEvent::Sealed(receipt) => {
                let run = self.runs.get_mut(&receipt.run).ok_or(unknown_run_error)?;
                let parties = receipt.parties.iter().zip(0..);
                run.recipients = parties
                    .filter_map(|(party_receipt, party)| party_receipt.outputs.map(|_| party))
                    .collect();
                run.receipt = Some(self.head);
            }
            LogEvent::Delivered { run, party } => {
                self.runs.get_mut(run).ok_or(unknown_run_error)?.delivered.insert(*party);
            }
            &LogEvent::Revoked { party } => {
                self.revoked = self.revoked.or(Some((party, entry.time)))
            }
        }
        Ok(())
    }
}
