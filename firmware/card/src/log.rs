//! The signed audit log. Each update of a contract's counters is one log entry and one atomic write
//! to key memory.

use crate::contract::SignedAgreement;
use crate::ledger::{ContractCounters, Ledger};
use crate::release::SealedRun;
use crate::sessions::SessionManager;
use strongroom_crypto::identity::Identity;
use strongroom_crypto::receipts;
use strongroom_protocol::agreement::MaxRuns;
use strongroom_protocol::digest::Hash;
use strongroom_protocol::link::JobError;
use strongroom_protocol::message::{decode, encode};
use strongroom_protocol::privacy::{BudgetUsage, PrivacyCheckedPlan};
use strongroom_protocol::receipt::{LOG_VERSION, LogEntry, LogEvent, Receipt, SignedEntry};
use strongroom_protocol::wire::enclosure::EnclosureServices;

/// Proof that a run has been durably consumed.
pub struct RunToken {
    number: u32,
    budget_usage: Option<BudgetUsage>,
}

impl RunToken {
    pub fn number(&self) -> u32 {
        self.number
    }

    pub fn budget_usage(&self) -> Option<BudgetUsage> {
        self.budget_usage
    }
}

/// Proof that a receipt is in the log. Nothing is released without one.
pub struct LoggedReceipt {
    signed_entry: SignedEntry,
    receipt: Receipt,
}

impl LoggedReceipt {
    pub fn signed_entry(&self) -> &SignedEntry {
        &self.signed_entry
    }

    pub fn receipt(&self) -> &Receipt {
        &self.receipt
    }
}

/// The log and the ledger, for one contract's job.
pub struct AuditLog<'a> {
    pub identity: &'a Identity,
    enclosure: &'a mut dyn EnclosureServices,
    ledger: Ledger,
    contract_id: Hash,
    expiry_time: i64,
    max_runs: MaxRuns,
    host_has_head: bool,
}

impl<'a> AuditLog<'a> {
    pub fn open(
        enclosure: &'a mut dyn EnclosureServices,
        identity: &'a Identity,
        contract: &SignedAgreement,
    ) -> Result<AuditLog<'a>, JobError> {
        Ok(AuditLog {
            identity,
            ledger: Ledger::decode(&enclosure.read_ledger())?,
            enclosure,
            contract_id: contract.id,
            expiry_time: contract.terms().expires,
            max_runs: contract.terms().max_runs,
            host_has_head: false,
        })
    }

    /// Consumes a run and its privacy loss, both in one write to key memory.
    pub fn start_run(
        &mut self,
        sessions: &mut SessionManager,
        plan: &PrivacyCheckedPlan,
    ) -> Result<RunToken, JobError> {
        let max_runs = self.max_runs;
        let mut token = RunToken { number: 0, budget_usage: None };
        self.append_entry(sessions, |counters, now| {
            let run = counters.consume_run(max_runs, now)?;
            token.number = run;
            let Some(policy) = &plan.privacy else { return Ok(LogEvent::Started { run }) };
            let usage = counters.consume_budget(policy, plan.run_loss(), now)?;
            token.budget_usage = Some(usage);
            Ok(LogEvent::StartedWithBudget { run, usage })
        })?;
        Ok(token)
    }

    pub fn log_receipt(
        &mut self,
        sessions: &mut SessionManager,
        sealed: SealedRun,
    ) -> Result<LoggedReceipt, JobError> {
        let receipt = sealed.into_receipt();
        let signed = self.append_entry(sessions, |counters, _| {
            counters.last_sealed_run = receipt.run;
            Ok(LogEvent::Sealed(receipt.clone()))
        })?;
        Ok(LoggedReceipt { signed_entry: signed, receipt })
    }

    pub fn log_delivery(
        &mut self,
        sessions: &mut SessionManager,
        run: u32,
        party: u16,
    ) -> Result<(), JobError> {
        self.append_entry(sessions, |_, _| Ok(LogEvent::Delivered { run, party })).map(drop)
    }

    pub fn log_revocation(
        &mut self,
        sessions: &mut SessionManager,
        party: u16,
    ) -> Result<(), JobError> {
        let result = self.append_entry(sessions, |counters, _| {
            counters.is_revoked = true;
            Ok(LogEvent::Revoked { party })
        });
        result.map(drop)
    }

    /// Loads and verifies the receipt of `run`, by default the last sealed one. Invariant: a
    /// signature leaves the card only after its entry is in key memory, so a validly signed receipt
    /// is in the log.
    pub fn load_receipt(
        &mut self,
        sessions: &mut SessionManager,
        run: Option<u32>,
    ) -> Result<LoggedReceipt, JobError> {
        let counters = self.ledger.get_or_insert_counters(
            &self.contract_id,
            self.expiry_time,
            self.enclosure.get_time(),
        )?;
        if counters.is_revoked {
            return Err(JobError::Revoked);
        }
        let run = run.unwrap_or(counters.last_sealed_run);
        self.send_head(sessions)?;
        let signed: SignedEntry =
            decode(sessions.load_receipt(run)?).ok_or(JobError::OutputNotRetained)?;
        let card = self.identity.attestation();
        let is_from_this_firmware =
            receipts::verify_entry_signature(&signed, &card) == Some(card.firmware);
        match &signed.entry.event {
            LogEvent::Sealed(receipt)
                if is_from_this_firmware
                    && (signed.entry.contract, receipt.run) == (self.contract_id, run) =>
            {
                Ok(LoggedReceipt { receipt: receipt.clone(), signed_entry: signed })
            }
            _ => Err(JobError::Spill),
        }
    }

    /// Applies `update` and logs its event. Key memory holds only one entry, so the host must
    /// acknowledge the previous entry first.
    fn append_entry(
        &mut self,
        sessions: &mut SessionManager,
        update: impl FnOnce(&mut ContractCounters, i64) -> Result<LogEvent, JobError>,
    ) -> Result<SignedEntry, JobError> {
        self.send_head(sessions)?;
        sessions.host.sync()?;
        // Read after `sync`, so that the host cannot stall a run past its expiry and still have it
        // accepted.
        let time = self.enclosure.get_time();
        let counters =
            self.ledger.get_or_insert_counters(&self.contract_id, self.expiry_time, time)?;
        let event = update(counters, time)?;
        let previous_entry = self.ledger.log_head.as_ref().map(|head| &head.entry);
        let signed = self.sign_entry(LogEntry {
            version: LOG_VERSION,
            device_key: self.identity.attestation().device_key,
            number: previous_entry
                .map_or(1, |previous_entry| previous_entry.number.saturating_add(1)),
            previous: previous_entry.map_or_else(Hash::default, LogEntry::compute_hash),
            time,
            contract: self.contract_id,
            event,
        });
        self.ledger.log_head = Some(signed.clone());
        self.enclosure.write_ledger(&encode(&self.ledger));
        sessions.host.append_log(&encode(&signed))?;
        Ok(signed)
    }

    fn send_head(&mut self, sessions: &mut SessionManager) -> Result<(), JobError> {
        let was_sent = core::mem::replace(&mut self.host_has_head, true);
        if !was_sent && let Some(head) = &self.ledger.log_head {
            sessions.host.append_log(&encode(head))?;
        }
        Ok(())
    }

    fn sign_entry(&self, entry: LogEntry) -> SignedEntry {
        let signature = self.identity.sign(&entry.compute_hash()).into();
        SignedEntry { entry, chain: self.identity.chain().map(Into::into), signature }
    }
}
