//! Every target, on its seeds and on seeded mutations of them.

#[path = "../seeds/plans.rs"]
mod plans;

use fastrand::Rng;
use std::panic::catch_unwind;
use strongroom_fuzz::TARGETS;

const MUTATIONS: usize = 300;

fn mutate(seed: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = seed.to_vec();
    for _ in 0..rng.u8(1..4) {
        let index = rng.usize(..=bytes.len());
        let replaced = index..bytes.len().min(index + rng.usize(..2));
        let byte = [rng.u8(..), rng.u8(..12), 0xff][rng.usize(..3)];
        bytes.splice(replaced, (rng.u8(..8) > 0).then_some(byte));
    }
    bytes
}

#[test]
fn every_target_passes_and_has_accepted_and_rejected_inputs() {
    let plans = plans::compile_seed_plans();
    let rng = &mut Rng::with_seed(1);
    for target in TARGETS {
        let name = target.name;
        let seeds = (target.seeds)(&plans);
        let run = |input: &[u8]| {
            catch_unwind(|| (target.run)(input)).unwrap_or_else(|_| panic!("{name}: {input:?}"))
        };
        assert!(seeds.iter().filter(|seed| run(seed)).count() > 0, "{name} accepts no seed");
        let mutants = (0..MUTATIONS).map(|_| mutate(rng.choice(&seeds).unwrap(), rng));
        assert!(mutants.filter(|mutant| !run(mutant)).count() > 0, "{name} refuses no mutant");
    }
}
