//! Up to 10,000 jobs, each with one injected fault. `SEED=N` runs only that card's scenario.

use std::collections::BTreeMap;
use std::io::Read;
use std::thread;
use strongroom_protocol::link::PAGE_BYTES;
use strongroom_sdk::local_job::join_thread;
use strongroom_tests::card::NativeCard;
use strongroom_tests::contract_fixture::{JOIN_FIXTURE, contains_canary};
use strongroom_tests::get_sample_size;
use strongroom_tests::job::{CARD_MEMORY, NO_MEMORY};
use strongroom_tests::simulator::{
    DeliveryOutcome, InjectionPoint, NativeSimulatedCard, SimulatedFault, SimulatorScenario,
};

const CARDS: u64 = 500;
const FAULTS_PER_CARD: usize = 20;
const THREADS: usize = 4;

fn run_scenario(seed: u64) -> Vec<(SimulatedFault, DeliveryOutcome)> {
    let mut rng = fastrand::Rng::with_seed(!seed);
    let memory = if seed.is_multiple_of(4) { NO_MEMORY } else { CARD_MEMORY };
    let mut card = NativeSimulatedCard { card: NativeCard::default(), memory };
    let mut scenario = SimulatorScenario::new(&mut card, seed);
    let faults = std::iter::repeat_with(|| *rng.choice(SimulatedFault::ALL).unwrap());
    let outcomes = faults
        .filter_map(|fault| Some((fault, scenario.inject_fault(fault)?)))
        .take(FAULTS_PER_CARD)
        .collect();
    scenario.verify_log();
    outcomes
}

#[test]
fn every_fault_ends_in_correct_result_or_clean_rejection() {
    if let Ok(seed) = std::env::var("SEED") {
        return println!("{:?}", run_scenario(seed.parse().unwrap()));
    }
    let card_count = get_sample_size(CARDS as usize) as u64;
    let outcomes: Vec<_> = thread::scope(|scope| {
        let start = |first| {
            let run_scenarios =
                move || Vec::from_iter((first..card_count).step_by(THREADS).flat_map(run_scenario));
            thread::Builder::new().stack_size(16 << 20).spawn_scoped(scope, run_scenarios).unwrap()
        };
        Vec::from_iter((0..THREADS as u64).map(start)).into_iter().flat_map(join_thread).collect()
    });
    assert_eq!(outcomes.len(), get_sample_size(10_000));
    let mut counts = BTreeMap::<SimulatedFault, [usize; 3]>::new();
    outcomes
        .into_iter()
        .for_each(|(fault, outcome)| counts.entry(fault).or_default()[outcome as usize] += 1);
    println!("served: [all, some, none]");
    counts.iter().for_each(|(fault, counts)| println!("{fault:?}: {counts:?}"));
    for fault in SimulatedFault::ALL {
        let [all, some, none] = counts[fault];
        assert!(all + some + none >= get_sample_size(100), "{fault:?} was injected too few times");
        // These faults can occur before or after the first party is served.
        if matches!(
            fault.get_injection_point(),
            InjectionPoint::Body
                | InjectionPoint::Request
                | InjectionPoint::Reply
                | InjectionPoint::LedgerWrite
        ) {
            assert!(all + some > 0 && none > 0, "{fault:?} always has the same outcome");
        }
    }
}

#[test]
fn scenario_is_deterministic_for_a_seed() {
    assert_eq!(run_scenario(CARDS + 1), run_scenario(CARDS + 1));
}

#[test]
fn canary_is_visible_in_plaintext_pages() {
    let mut inputs = JOIN_FIXTURE.prepare_inputs(0, 1);
    assert!((0..4).any(|input| {
        let mut page = [0; PAGE_BYTES];
        inputs
            .open(input)
            .into_iter()
            .for_each(|rows| rows.unwrap().0.read_exact(&mut page).unwrap());
        contains_canary(&page)
    }));
}
