//! Mutual authentication of parties and the card, and detection of corrupted frames.

use crate::assert_fails;
use std::time::Duration;
use strongroom_crypto::keys::PartyKey;
use strongroom_host_driver::Options;
use strongroom_protocol::agreement::{Agreement, VERSION};
use strongroom_protocol::expr::{ColumnId, Expr};
use strongroom_protocol::types::Type;
use strongroom_sdk::local_job::LocalJob;
use strongroom_tests::fault_injection::{
    FaultInjectingLink, FrameCorruption, FrameDirection, InjectedFault,
};
use strongroom_tests::job::{CARD_MEMORY, CardTarget, with_native_card};
use strongroom_tests::{TestJob, workloads};

fn make_job() -> TestJob {
    workloads::build_join_job(20, 50, 1)
}

/// Returns the job's result, after asserting that no party's rows were requested.
fn run_rejected_job(alter: impl FnOnce(&mut LocalJob)) -> Result<(), String> {
    let (outcome, result) = with_native_card(CARD_MEMORY, |card| {
        make_job().try_run_on(&card, Options::default(), alter)
    });
    assert!(!outcome.trace.contains("ask 8"), "{}", outcome.trace);
    result
}

fn alter_all_agreements(alter: impl Fn(&mut Agreement)) -> impl FnOnce(&mut LocalJob) {
    move |local_run| local_run.signers.iter_mut().for_each(|(_, agreement)| alter(agreement))
}

#[test]
fn a_party_sends_nothing_to_another_card_or_other_firmware() {
    assert_fails(
        run_rejected_job(alter_all_agreements(|agreement| agreement.terms.card.firmware[0] ^= 1)),
        "firmware",
    );
    let other = strongroom_crypto::identity::derive_device_public_key(&[9; 32]);
    assert_fails(
        run_rejected_job(alter_all_agreements(|agreement| agreement.terms.card.device_key = other)),
        "card",
    );
}

#[test]
fn the_card_runs_only_what_every_party_signed() {
    let unsigned = "not signed by every party";
    for party in 0..2 {
        assert_fails(
            run_rejected_job(|local_run| local_run.signers[party].1.plan.outputs[0].to = vec![1]),
            unsigned,
        );
        assert_fails(
            run_rejected_job(|local_run| local_run.signers[party].1.terms.text_hash[0] ^= 1),
            unsigned,
        );
    }
    // One party connects twice, in place of the other.
    let twice = |local_run: &mut LocalJob| {
        let key = || PartyKey::from_seed(&[7; 32]);
        let mut agreement = local_run.signers[0].1.clone();
        agreement.terms.party_keys[0] = key().public();
        local_run.signers = vec![(key(), agreement.clone()), (key(), agreement)];
    };
    assert_fails(run_rejected_job(twice), unsigned);
    assert_fails(
        run_rejected_job(alter_all_agreements(|agreement| agreement.terms.version = VERSION + 1)),
        unsigned,
    );
}

#[test]
fn card_rejects_signed_invalid_plan() {
    let changes: [fn(&mut Agreement); 4] = [
        |agreement| agreement.plan.outputs[0].to = vec![2],
        |agreement| agreement.plan.outputs[0].query.columns[0] = ColumnId(9999),
        |agreement| agreement.plan.outputs[0].query.fields[0].ty = Type::Date,
        |agreement| agreement.plan.inputs[0].columns[0] = Expr::column(ColumnId(0), Type::BigInt),
    ];
    for change in changes {
        assert_fails(run_rejected_job(alter_all_agreements(change)), "the plan is not valid");
    }
}

#[test]
fn corruption_of_any_frame_fails_the_job() {
    let job = make_job();
    let attempt = |fault| {
        with_native_card(CARD_MEMORY, |card| {
            let link = FaultInjectingLink::new(card.link, fault);
            // A party that has been sent too few bytes waits for the rest.
            let options = Options {
                stall_limit: Duration::from_millis(if fault.is_some() { 200 } else { 30_000 }),
                ..Options::default()
            };
            let (_, result) = job.try_run_on(&CardTarget { link: &link, ..card }, options, |_| ());
            (result, std::mem::take(&mut *link.capture.lock().unwrap()))
        })
    };
    let (result, record) = attempt(None);
    result.unwrap();
    assert!(
        job.run_native().unwrap().trace.contains("ask 8"),
        "`run_rejected_job` detects row requests by this trace line"
    );
    let mut rng = fastrand::Rng::with_seed(2);
    for direction in [FrameDirection::ToCard, FrameDirection::FromCard] {
        // The first record of each kind in a handshake is sent in the clear, and TLS checks it later.
        let ciphertext = record
            .get_bodies(direction)
            .iter()
            .enumerate()
            .filter(|(_, body)| body.len() > 8000 || body[0] == 0x17);
        for (frame, corruption) in ciphertext
            .flat_map(|(frame, _)| FrameCorruption::ALL.map(|corruption| (frame, corruption)))
        {
            let fault = InjectedFault {
                direction,
                frame_index: frame,
                corruption,
                byte_index: rng.usize(..),
            };
            assert!(attempt(Some(fault)).0.is_err(), "{fault:?}");
        }
    }
}
