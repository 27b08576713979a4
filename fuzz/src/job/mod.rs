//! A target for the card's complete job logic, with parties that sign any agreement.

mod host;
mod party;

use crate::input::UnstructuredExt;
use crate::messages::{create_agreement, create_party_key, create_run_inputs};
use crate::tls::CARD;
use crate::{CARD_HEAP_BYTES, FuzzTarget, run_with_heap_limit};
use arbitrary::Unstructured;
use host::MockHost;
use party::ScriptedParty;
use strongroom_protocol::agreement::Agreement;
use strongroom_protocol::digest::digest;
use strongroom_protocol::link::JobError;
use strongroom_protocol::message::{RunInputs, SessionCommand, SessionHello, encode};
use strongroom_protocol::plan::Plan;
use strongroom_protocol::validate::MAX_PARTIES;
use strongroom_protocol::wire::enclosure::{self, MAX_LEDGER_BYTES};

#[derive(Default)]
struct MockEnclosure {
    ledger: Vec<u8>,
}

impl enclosure::EnclosureServices for MockEnclosure {
    fn get_entropy(&mut self) -> [u8; 32] {
        digest("entropy", &self.ledger)
    }

    fn get_time(&mut self) -> i64 {
        1
    }

    fn read_ledger(&mut self) -> Vec<u8> {
        self.ledger.clone()
    }

    fn write_ledger(&mut self, ledger: &[u8]) {
        assert!(ledger.len() <= MAX_LEDGER_BYTES);
        self.ledger = ledger.into();
    }
}

/// Returns the job's result, and the pages that were released to the first party.
fn serve_job(
    host: &mut MockHost,
    enclosure: &mut MockEnclosure,
) -> (Result<(), JobError>, Vec<u8>) {
    run_with_heap_limit(CARD_HEAP_BYTES, || {
        strongroom_card::serve_job(host, enclosure, &CARD, CARD_HEAP_BYTES)
    });
    host.waiting.clear();
    let first = host.parties.drain(..).next().map(|party| party.released.concat());
    (host.outcome.take().expect("the card calls `finish` for every job"), first.unwrap_or_default())
}

/// The input is an agreement, each party's `RunInputs`, the position at which the host corrupts its
/// storage, and the first page of every input. The parties run the contract, and then the first one
/// collects.
pub const JOB: FuzzTarget = FuzzTarget {
    name: "job",
    run: |input| {
        let mut input = Unstructured::new(input);
        let Some((agreement, offers)) = input.read_postcard::<(Agreement, Vec<RunInputs>)>() else {
            return false;
        };
        let corruption = (input.read_index(32), input.read_index(1 << 16));
        let id = agreement.to_cover().id();
        let first_page = input.read_array();
        let connect_party = |(party, command)| {
            let agreement = encode(&agreement);
            let signature = create_party_key(party).sign(&id);
            ScriptedParty::connect(
                create_party_key(party),
                SessionHello { agreement, signature, command },
                first_page,
            )
        };
        let host = &mut MockHost::default();
        let enclosure = &mut MockEnclosure::default();
        let commands = offers.into_iter().map(SessionCommand::Run).take(MAX_PARTIES + 1);
        host.waiting.extend(commands.enumerate().map(connect_party));
        let (outcome, released) = serve_job(host, enclosure);
        let terms = &agreement.terms;
        let allowed = terms.card == CARD.attestation() && terms.expires > 1;
        assert!(allowed || enclosure.ledger.is_empty(), "a run started against its terms");
        assert!(released.is_empty() || host.log.len() >= 2, "a release came before its receipt");
        if outcome.is_err() {
            return false;
        }

        host.waiting.push_back(connect_party((0, SessionCommand::Collect(None))));
        host.corruption = Some(corruption);
        let (outcome, collected) = serve_job(host, enclosure);
        assert_eq!(outcome.is_ok(), host.corruption.is_some(), "corruption must be detected");
        assert!(released.starts_with(&collected) && (outcome.is_err() || collected == released));
        true
    },
    seeds: |plans| {
        let seed = |(plan, corruption): (&Plan, u8)| {
            let offers = (0..plan.parties.len() as u16).map(|party| create_run_inputs(plan, party));
            [encode(&(create_agreement(plan), offers.collect::<Vec<_>>())), vec![corruption, 0, 9]]
                .concat()
        };
        plans.iter().take(8).zip([0, 1, 2, 31].into_iter().cycle()).map(seed).collect()
    },
};
