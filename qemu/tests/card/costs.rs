//! The figures in docs/internals/card.md: run with `--ignored --nocapture`.

use std::fs;
use std::time::Instant;

use strongroom_probe::{BoardCommand, TestCommand, record};
use strongroom_protocol::link::PAGE_BYTES;
use strongroom_qemu::{Board, EnclosureConfig};

use crate::fixtures::{BOARDS, build_image, encode_script, make_config, run_job, start_card};

/// Returns the minimum of `runs` measurements, which is the one least affected by other load.
fn measure_min(runs: usize, mut measure: impl FnMut() -> f64) -> f64 {
    (0..runs).map(|_| measure()).fold(f64::INFINITY, f64::min)
}

fn measure_seconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

#[test]
#[ignore = "a measurement"]
fn print_link_and_memory_costs() {
    let storage = crate::fixtures::make_storage(&fs::read(build_image("firmware")).unwrap());
    for &board in &*BOARDS {
        let config = make_config(board);
        let empty = TestCommand::Drain { records: 0 }.to_record();
        let time = measure_min(9, || {
            measure_seconds(|| _ = run_job(&*start_card(&config).1, &empty).0.unwrap())
        });
        println!("{board}: power on, an empty job and power off: {:.0} ms", time * 1e3);

        let real = EnclosureConfig { storage: &storage, ..crate::fixtures::make_config(board) };
        let time = measure_min(9, || {
            measure_seconds(|| _ = start_card(&real).1.receive(&mut [0; _]).unwrap())
        });
        println!("{board}: the same, to the real firmware's first request: {:.0} ms", time * 1e3);

        let count = if board == Board::Bamboo { 20_000 } else { 20 };
        let pages = vec![record(&[7; PAGE_BYTES + 17]); count as usize];
        let bytes = (pages.len() * PAGE_BYTES) as f64;
        let (_card, link) = start_card(&config);
        let (counted, counted_link) =
            start_card(&EnclosureConfig { count_instructions: true, ..config });
        for (name, script) in [
            ("in", encode_script(TestCommand::Drain { records: count }, &pages)),
            ("out", encode_script(TestCommand::Flood { frames: count }, &pages[..1])),
            (
                "in, spilled and out",
                encode_script(TestCommand::Reverse { records: count, filler: 0 }, &pages),
            ),
        ] {
            let time =
                measure_min(3, || measure_seconds(|| _ = run_job(&*link, &script).0.unwrap()));
            run_job(&*counted_link, &script).0.unwrap();
            let instructions_per_byte =
                counted.wait_for_job_stats().unwrap().instructions.unwrap() as f64 / bytes;
            println!(
                "{board}: {name}: {:.2} MB/s, {instructions_per_byte:.2} instructions a byte",
                bytes / time / 1e6
            );
        }

        for megabytes in [4, 16, 40] {
            let probes = 5_000_000;
            let command =
                TestCommand::Board(BoardCommand::Probe { bytes: megabytes << 20, probes })
                    .to_record();
            let time = measure_min(3, || {
                u64::from_be_bytes(run_job(&*link, &command).1.try_into().unwrap()) as f64
            });
            println!(
                "{board}: a random read of {megabytes} MB: {:.1} ns",
                time / f64::from(probes)
            );
        }
    }
}
