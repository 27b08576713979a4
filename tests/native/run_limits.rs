//! Run limits, expiry and revocation, and the point at which a run is counted.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use strongroom_card::ledger::{Ledger, MAX_CONTRACTS};
use strongroom_crypto::identity::Identity;
use strongroom_party::session::SessionError;
use strongroom_protocol::agreement::{Agreement, COLLECTION_DAYS, DAY_SECONDS, MaxRuns};
use strongroom_protocol::digest::digest;
use strongroom_protocol::link::JobError;
use strongroom_protocol::message::encode;
use strongroom_protocol::wire::FrameHeader;
use strongroom_tests::card::NOW;
use strongroom_tests::contract_fixture::{FAILING_PARAMETER, JOIN_FIXTURE};
use strongroom_tests::native_host::NativeHost;
use strongroom_tests::party_session::SessionAction;

const MIDNIGHT: i64 = (NOW / DAY_SECONDS + 1) * DAY_SECONDS;

fn make_agreement(host: &NativeHost, max_runs: MaxRuns, expires: i64) -> Agreement {
    let mut agreement = JOIN_FIXTURE.build_agreement(host.card.identity.attestation());
    (agreement.terms.max_runs, agreement.terms.expires) = (max_runs, expires);
    agreement
}

/// Returns the run's number or its error. Asserts that a rejected job read no row and left the
/// ledger unchanged.
fn run(host: &mut NativeHost, agreement: &Agreement, now: i64) -> Result<u32, JobError> {
    host.card.now = now;
    let ledger = host.card.ledger.clone();
    let job = host.serve(JOIN_FIXTURE.create_run_sessions(agreement, 1));
    assert_eq!(job.has_read_rows(), job.get_outcome().is_ok());
    assert_eq!(host.card.ledger != ledger, job.get_outcome().is_ok());
    job.get_outcome().map(Option::unwrap).map_err(Option::unwrap)
}

fn run_single_party_command(
    host: &mut NativeHost,
    agreement: &Agreement,
    party: u16,
    command: SessionAction,
) -> Option<JobError> {
    host.serve(vec![JOIN_FIXTURE.create_session(agreement, party, command)])
        .get_outcome()
        .err()
        .map(Option::unwrap)
}

#[test]
fn contract_runs_once_by_default() {
    let host = &mut NativeHost::default();
    let agreement = &JOIN_FIXTURE.build_agreement(host.card.identity.attestation());
    assert_eq!(run(host, agreement, NOW), Ok(1));
    assert_eq!(run(host, agreement, NOW), Err(JobError::RunLimitReached));
}

#[test]
fn total_run_limit_is_per_contract() {
    let host = &mut NativeHost::default();
    let [two, three] = [2, 3].map(|limit| make_agreement(host, MaxRuns::Total(limit), i64::MAX));
    let both = |day| [&two, &three].map(|agreement| run(host, agreement, NOW + day * DAY_SECONDS));
    let exhausted = Err(JobError::RunLimitReached);
    assert_eq!(
        [0, 1, 2, 3].map(both),
        [[Ok(1); 2], [Ok(2); 2], [exhausted, Ok(3)], [exhausted; 2]]
    );
}

#[test]
fn daily_limit_resets_at_midnight_but_not_on_clock_rollback() {
    let host = &mut NativeHost::default();
    let agreement = &make_agreement(host, MaxRuns::PerDay(2), i64::MAX);
    let exhausted = Err(JobError::DailyRunLimitReached);
    for (now, outcome) in [
        (NOW, Ok(1)),
        (NOW, Ok(2)),
        (MIDNIGHT - 1, exhausted),
        (MIDNIGHT, Ok(3)),
        // A run on an earlier day counts against the latest.
        (NOW - DAY_SECONDS, Ok(4)),
        (NOW - 2 * DAY_SECONDS, exhausted),
        (MIDNIGHT, exhausted),
        (MIDNIGHT + DAY_SECONDS, Ok(5)),
    ] {
        assert_eq!(run(host, agreement, now), outcome, "{now}");
    }
}

#[test]
fn expiry_blocks_runs_and_allows_collection_for_thirty_days() {
    let host = &mut NativeHost::default();
    let agreement = &make_agreement(host, MaxRuns::Total(9), NOW);
    assert_eq!(run(host, agreement, NOW - 1), Ok(1));
    assert_eq!(run(host, agreement, NOW), Err(JobError::Expired));
    host.card.now = NOW + 30 * DAY_SECONDS - 1;
    assert_eq!(run_single_party_command(host, agreement, 0, SessionAction::Collect(None)), None);
    host.card.now += 1;
    assert_eq!(
        run_single_party_command(host, agreement, 0, SessionAction::Collect(None)),
        Some(JobError::Expired)
    );
}

#[test]
fn full_ledger_rejects_new_contracts_and_evicted_contract_stays_expired() {
    let host = &mut NativeHost::default();
    let [first, late] =
        [NOW + 1, i64::MAX].map(|expires| make_agreement(host, MaxRuns::Total(2), expires));
    assert_eq!(run(host, &first, NOW), Ok(1));
    let mut ledger = Ledger::decode(&host.card.ledger).unwrap();
    for other in 1..MAX_CONTRACTS {
        ledger.get_or_insert_counters(&digest("other", &other), i64::MAX, NOW).unwrap();
    }
    host.card.ledger = encode(&ledger);
    assert_eq!(run(host, &first, NOW), Ok(2));
    assert_eq!(run(host, &late, NOW + COLLECTION_DAYS * DAY_SECONDS), Err(JobError::LedgerFull));
    assert_eq!(run(host, &late, NOW + COLLECTION_DAYS * DAY_SECONDS + 1), Ok(1));
    assert_eq!(run(host, &first, NOW), Err(JobError::Expired));
}

#[test]
fn corrupt_ledger_is_not_treated_as_empty() {
    let host = &mut NativeHost::default();
    let agreement = &make_agreement(host, MaxRuns::Total(9), i64::MAX);
    run(host, agreement, NOW).unwrap();
    let original = host.card.ledger.clone();
    assert!((1..original.len()).all(|length| Ledger::decode(&original[..length]).is_err()));
    let later_version = [&[original[0] + 1], &original[1..]].concat();
    for corrupt in
        [original[..40].into(), [&original[..], &[0]].concat(), vec![0; 99], later_version]
    {
        host.card.ledger = corrupt;
        assert_eq!(run(host, agreement, NOW), Err(JobError::Ledger));
        assert_eq!(
            run_single_party_command(host, agreement, 0, SessionAction::Collect(None)),
            Some(JobError::Ledger)
        );
    }
}

#[test]
fn run_rejected_before_start_is_not_counted() {
    let host = &mut NativeHost::default();
    let agreement = &make_agreement(host, MaxRuns::Total(1), i64::MAX);
    let differing = host.serve(vec![
        JOIN_FIXTURE.create_run_session(agreement, 0, 1),
        JOIN_FIXTURE.create_run_session(agreement, 1, 2),
    ]);
    assert_eq!(differing.get_outcome(), Err(Some(JobError::Parameters)));
    let incomplete = host.serve(vec![JOIN_FIXTURE.create_run_session(agreement, 0, 1)]);
    assert!(
        incomplete.get_outcome().is_err()
            && !incomplete.has_read_rows()
            && !differing.has_read_rows()
    );
    assert_eq!(run(host, agreement, NOW), Ok(1));
}

/// With the real relay and archive.
#[test]
fn a_power_cut_at_any_request_gains_no_run_and_leaves_a_log_that_passes_its_audit() {
    let mut unconsumed = 0;
    let mut unsealed = 0;
    let mut collected = 0;
    for cut in 0.. {
        let host = &mut NativeHost::default();
        let (agreement, requests) =
            (&make_agreement(host, MaxRuns::Total(1), i64::MAX), AtomicUsize::new(0));
        let job = host.serve_with_interceptor(
            JOIN_FIXTURE.create_run_sessions(agreement, 2),
            &|header| match header {
                FrameHeader::Accepted { .. }
                | FrameHeader::Response { .. }
                | FrameHeader::Synced => Some(header),
                _ => (requests.fetch_add(1, Relaxed) < cut).then_some(header),
            },
        );
        if requests.into_inner() <= cut {
            break;
        }
        let again = run(host, agreement, NOW);
        assert!(again == Err(JobError::RunLimitReached) || !job.has_read_rows(), "{cut}");
        let observed = host
            .serve(vec![JOIN_FIXTURE.create_session(agreement, 0, SessionAction::Collect(None))])
            .sessions
            .remove(0);
        let history = host.verify_history(agreement).unwrap();
        assert_eq!(history.runs.len(), 1);
        if history.runs[&1].receipt.is_some() {
            observed.result.unwrap();
            assert_eq!(
                observed.outputs,
                JOIN_FIXTURE.expected_outputs[&(0, if again.is_ok() { 1 } else { 2 })]
            );
            *(if again.is_ok() { &mut unconsumed } else { &mut collected }) += 1;
        } else {
            assert_eq!(observed.get_job_error(), Some(JobError::OutputNotRetained));
            assert!(job.sessions.iter().all(|observed| observed.receipt.is_none()));
            unsealed += 1;
        }
    }
    assert!(unconsumed > 5 && unsealed > 5 && collected > 5, "{unconsumed} {unsealed} {collected}");
}

#[test]
fn failed_check_consumes_a_run_with_identical_trace() {
    let [passed, failed] = [1, FAILING_PARAMETER].map(|n| {
        let mut host = NativeHost::default();
        let agreement = &make_agreement(&host, MaxRuns::Total(1), i64::MAX);
        let job = host.serve(JOIN_FIXTURE.create_run_sessions(agreement, n));
        for observed in &job.sessions {
            assert_eq!(
                matches!(observed.result, Err(SessionError::Failed { .. })),
                n == FAILING_PARAMETER
            );
            assert_eq!(observed.outputs, JOIN_FIXTURE.expected_outputs[&(observed.party, n)]);
        }
        assert_eq!(run(&mut host, agreement, NOW), Err(JobError::RunLimitReached));
        let log = std::fs::read_to_string(host.archive.log_path()).unwrap();
        let run = host.verify_history(agreement).unwrap().runs.remove(&1).unwrap();
        (job.trace, Vec::from_iter(log.lines().map(str::len)), run.recipients, run.delivered)
    });
    assert_eq!(passed, failed);
}

#[test]
fn any_party_can_revoke_permanently() {
    for (party, runs) in [(0, 0), (1, 1)] {
        let host = &mut NativeHost::default();
        let [agreement, other] =
            [8, 9].map(|limit| make_agreement(host, MaxRuns::Total(limit), i64::MAX));
        (0..runs).for_each(|_| assert_eq!(run(host, &agreement, NOW), Ok(1)));
        let mut unsigned = JOIN_FIXTURE.create_session(&agreement, party, SessionAction::Revoke);
        unsigned.signer.signature.clear();
        assert_eq!(host.serve(vec![unsigned]).get_outcome(), Err(Some(JobError::Contract)));
        assert_eq!(host.verify_history(&agreement).unwrap().revoked, None);

        assert_eq!(run_single_party_command(host, &agreement, party, SessionAction::Revoke), None);
        assert_eq!(run(host, &agreement, NOW), Err(JobError::Revoked));
        assert_eq!(
            run_single_party_command(host, &agreement, 0, SessionAction::Collect(None)),
            Some(JobError::Revoked)
        );
        assert_eq!(host.verify_history(&agreement).unwrap().revoked, Some((party, NOW)));
        assert_eq!(run(host, &other, NOW), Ok(1));
    }
}

#[test]
fn counters_and_log_survive_firmware_update() {
    let host = &mut NativeHost::default();
    let (old, first) =
        (host.card.identity.clone(), make_agreement(host, MaxRuns::Total(1), i64::MAX));
    assert_eq!(run(host, &first, NOW), Ok(1));
    host.card.identity = Identity::derive(&[1; 32], &[3; 32]).into();
    let second = make_agreement(host, MaxRuns::Total(1), i64::MAX);
    assert_eq!(run(host, &second, NOW), Ok(1));
    host.card.identity = old;
    assert_eq!(run(host, &first, NOW), Err(JobError::RunLimitReached));
    assert_eq!(
        [first, second].map(|agreement| host.verify_history(&agreement).unwrap().entries),
        [8; 2]
    );
}
