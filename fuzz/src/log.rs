//! Targets for the ledger in key memory, and for the log entries that a host returns.

use crate::FuzzTarget;
use crate::messages::assert_round_trip;
use crate::tls::CARD;
use strongroom_card::ledger::Ledger;
use strongroom_crypto::receipts;
use strongroom_protocol::agreement::MaxRuns;
use strongroom_protocol::message::{decode, encode};
use strongroom_protocol::receipt::{
    Commitments, LOG_VERSION, LogEntry, LogEvent, Receipt, SignedEntry,
};

fn create_authentic_entry() -> SignedEntry {
    let parties = vec![Commitments { input: [1; 32], outputs: Some([2; 32]) }];
    let entry = LogEntry {
        version: LOG_VERSION,
        device_key: CARD.attestation().device_key,
        number: 2,
        previous: [3; 32],
        time: 4,
        contract: [5; 32],
        event: LogEvent::Sealed(Receipt { run: 1, nonce: [6; 32], summary: [7; 32], parties }),
    };
    let signature = CARD.sign(&entry.compute_hash()).into();
    SignedEntry { entry, chain: CARD.chain().map(Vec::from), signature }
}

pub const LOG_ENTRY: FuzzTarget = FuzzTarget {
    name: "log_entry",
    run: |input| {
        let Some(signed) = decode::<SignedEntry>(input) else { return false };
        assert_round_trip(&signed);
        let signer = receipts::verify_entry_signature(&signed, &CARD.attestation());
        assert_eq!(
            signer,
            (signed == create_authentic_entry()).then_some(CARD.attestation().firmware)
        );
        signer.is_some()
    },
    seeds: |_| vec![encode(&create_authentic_entry())],
};

/// For any initial ledger, a contract with a limit of two runs never gets three.
pub const LEDGER: FuzzTarget = FuzzTarget {
    name: "ledger",
    run: |input| {
        let Ok(mut ledger) = Ledger::decode(input) else { return false };
        for (contract, max_runs) in [(1, MaxRuns::Total(2)), (2, MaxRuns::PerDay(2))] {
            let runs = (0..3).filter(|_| {
                let is_consumed = consume_run(&mut ledger, contract, max_runs);
                assert_eq!(Ledger::decode(&encode(&ledger)).as_ref(), Ok(&ledger));
                is_consumed
            });
            assert!(runs.count() <= 2);
        }
        true
    },
    seeds: |_| {
        let mut ledger = Ledger::decode(&[]).unwrap();
        assert!((1..4).all(|contract| consume_run(&mut ledger, contract, MaxRuns::Total(1))));
        ledger.log_head = Some(create_authentic_entry());
        vec![encode(&ledger)]
    },
};

fn consume_run(ledger: &mut Ledger, contract: u8, max_runs: MaxRuns) -> bool {
    let now = 100_000;
    let expires = 200_000;
    ledger
        .get_or_insert_counters(&[contract; 32], expires, now)
        .and_then(|it| it.consume_run(max_runs, now))
        .is_ok()
}
