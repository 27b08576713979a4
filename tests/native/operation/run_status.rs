//! What each party reports about a run, against the real counters, when a connection is cut.

use super::fixture::{COUNT_OUTPUT, ConnectionCut, JoinResults, OperationFixture, PARTIES};
use std::thread;
use strongroom_sdk::RunStatus::{self, NotSpent, PossiblySpent, Spent};
use strongroom_sdk::local_job::join_thread;
use strongroom_tests::card::NativeCard;

/// Each party's first records include the handshake, the request and the start of the run.
const RECORD_COUNT: usize = 9;

fn list_cuts(party_indexes: &[usize]) -> Vec<ConnectionCut> {
    let mut cuts = Vec::new();
    for &party_index in party_indexes {
        for (is_to_party, closes_all) in
            [(false, false), (true, false), (false, true), (true, true)]
        {
            cuts.extend((0..RECORD_COUNT).map(|record_index| ConnectionCut {
                party_index,
                is_to_party,
                record_index,
                closes_all,
            }));
        }
    }
    cuts
}

/// Also asserts that each error's message and run number agree with its status.
fn get_statuses(results: JoinResults) -> [RunStatus; 2] {
    results.map(|result| {
        let error = match result {
            Ok(outcome) => return Spent(outcome.run),
            Err(error) => error,
        };
        let status = error.get_run_status();
        let message = error.to_string();
        assert_eq!(message.contains("A run may be spent"), status == PossiblySpent, "{message}");
        assert_eq!(message.contains("Run 1 is spent"), status == Spent(1), "{message}");
        assert_eq!(error.get_run_number() == Some(1), status == Spent(1), "{message}");
        status
    })
}

#[test]
fn status_agrees_with_the_cards_counter_after_a_cut_at_every_early_record() {
    let mut fixture = OperationFixture::new(Some(NativeCard::default()));
    fixture.write_and_sign(COUNT_OUTPUT);
    let mut observations = Vec::new();
    for (index, cut) in list_cuts(&[0, 1]).into_iter().enumerate() {
        fixture.card = Some(NativeCard::default());
        let statuses = get_statuses(fixture.run_job(&format!("cut{index}"), Some(cut)));
        // The contract has one run, so a retry succeeds exactly if the card did not count it.
        std::fs::remove_dir_all(fixture.get_path("state")).unwrap();
        let retry = get_statuses(fixture.run_job(&format!("retry{index}"), None));
        std::fs::remove_dir_all(fixture.get_path("state")).unwrap();
        let is_counted = retry != [Spent(1); 2];
        if is_counted {
            assert_eq!(retry, [NotSpent; 2], "the card's rejection proves that the retry is free");
        }
        let wrong_status = if is_counted { NotSpent } else { Spent(1) };
        assert!(!statuses.contains(&wrong_status), "{cut:?}: {statuses:?}");
        if !cut.closes_all {
            assert_ne!(statuses[1 - cut.party_index], PossiblySpent, "{cut:?}");
        }
        observations.extend(statuses.map(|status| (status, is_counted)));
    }
    for expected in
        [(NotSpent, false), (PossiblySpent, false), (PossiblySpent, true), (Spent(1), true)]
    {
        assert!(observations.contains(&expected), "{expected:?}");
    }
}

#[test]
fn status_agrees_with_every_partys_counter_with_no_card() {
    let run_with_cut = |cut: ConnectionCut| {
        let mut fixture = OperationFixture::new(None);
        fixture.write_and_sign(COUNT_OUTPUT);
        let statuses = get_statuses(fixture.run_job("out", Some(cut)));
        let has_counted =
            PARTIES.map(|party| fixture.get_path(&format!("job.{party}.runs")).exists());
        assert_eq!(statuses.map(|status| status == Spent(1)), has_counted, "{cut:?}");
        assert!(!(has_counted.contains(&true) && statuses.contains(&NotSpent)), "{cut:?}");
        statuses
    };
    // A party waits up to a second after a disconnect, so the cases run concurrently.
    let observations: Vec<_> = thread::scope(|scope| {
        let cuts = list_cuts(&[1]).into_iter().filter(|cut| !cut.closes_all);
        let threads: Vec<_> = cuts.map(|cut| scope.spawn(move || run_with_cut(cut))).collect();
        threads.into_iter().map(join_thread).collect()
    });
    for expected in [NotSpent, PossiblySpent, Spent(1)] {
        assert!(observations.as_flattened().contains(&expected), "{observations:?}");
    }
}
