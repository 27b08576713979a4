//! Cargo's runner for the card: `card-runner BOOT IMAGE [TEST OPTIONS] [FILTER]…`.
//!
//! It boots the image on the 405, or on `bamboo` if this QEMU has no 405 or STRONGROOM_BOARD says
//! so. QEMU counts instructions, so a test that reads the card's clock reads those.

use std::error::Error;
use std::process::ExitCode;
use std::{env, fs};

use strongroom_qemu::{
    Board, CardStorage, Enclosure, EnclosureConfig, EnclosureEvent, HaltReason, Qemu,
};

fn main() -> ExitCode {
    match run() {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<bool, Box<dyn Error>> {
    let mut arguments = env::args().skip(1);
    let mut image = || -> Result<_, Box<dyn Error>> {
        let path = arguments.next().ok_or("usage: card-runner BOOT IMAGE [OPTION]… [FILTER]…")?;
        Ok(fs::read(&path).map_err(|error| format!("cannot read {path}: {error}"))?)
    };
    let boot = image()?;
    let firmware = image()?;
    let mut tests = TestRun { filter: TestFilter::parse(arguments)?, ..TestRun::default() };
    let board = select_board()?;
    let (storage, _) = CardStorage::new_ephemeral(&firmware, &[0; 32])?;
    let config = EnclosureConfig {
        board,
        count_instructions: true,
        ..EnclosureConfig::new(&boot, &storage)
    };

    println!("\nrunning on {board}");
    while !tests.run_until_halt(&config)? {}
    let TestRun { passed, failed, ignored, .. } = tests;
    let result = if failed == 0 { "ok" } else { "FAILED" };
    println!(
        "\nresult on {board}: {result}. {passed} passed; {failed} failed; {ignored} ignored\n"
    );
    Ok(failed == 0)
}

fn select_board() -> Result<Board, strongroom_qemu::EnclosureError> {
    if let Ok(name) = env::var("STRONGROOM_BOARD") {
        return name.parse();
    }
    let has_405 = Qemu::default().get_test_boards()?.contains(&Board::Ref405ep);
    Ok(if has_405 { Board::Ref405ep } else { Board::Bamboo })
}

/// The part of the standard harness's command line that chooses tests.
#[derive(Default)]
struct TestFilter {
    filters: Vec<String>,
    exact: bool,
    only_ignored: bool,
    include_ignored: bool,
}

impl TestFilter {
    fn parse(arguments: impl Iterator<Item = String>) -> Result<Self, String> {
        let mut test_filter = Self::default();
        for argument in arguments {
            match argument.as_str() {
                "--exact" => test_filter.exact = true,
                "--ignored" => test_filter.only_ignored = true,
                "--include-ignored" => test_filter.include_ignored = true,
                // Output is never captured.
                "--nocapture" | "--no-capture" | "--quiet" => {}
                option if option.starts_with('-') => {
                    return Err(format!("tests on the card do not take {option}"));
                }
                _ => test_filter.filters.push(argument),
            }
        }
        Ok(test_filter)
    }

    fn includes(&self, name: &str, ignored: bool) -> bool {
        let matches =
            |filter: &String| if self.exact { name == filter } else { name.contains(filter) };
        (ignored || !self.only_ignored)
            && (self.filters.is_empty() || self.filters.iter().any(matches))
    }
}

#[derive(Default)]
struct TestRun {
    filter: TestFilter,
    /// The number of tests already run or skipped, in this boot or an earlier one.
    handled_count: usize,
    passed: usize,
    failed: usize,
    ignored: usize,
}

struct RunningTest {
    name: String,
    should_panic: bool,
}

impl TestRun {
    /// Boots the card once. Returns `true` if the image exited, and `false` if a test halted it.
    fn run_until_halt(&mut self, config: &EnclosureConfig) -> Result<bool, Box<dyn Error>> {
        let (card, _host_end) = Enclosure::start(config)?;
        let mut offered_count = 0;
        let mut running = None;
        loop {
            match card.next_event() {
                Ok(
                    EnclosureEvent::DeviceKey(_)
                    | EnclosureEvent::Successor { .. }
                    | EnclosureEvent::Booted { .. },
                ) => {}
                Ok(EnclosureEvent::Print(text)) => print!("{text}"),
                Ok(EnclosureEvent::Job(stats)) => println!("{stats:?}"),
                Ok(EnclosureEvent::Test { name, ignored, should_panic }) => {
                    self.record_return(running.take());
                    offered_count += 1;
                    let run = offered_count > self.handled_count && self.should_run(&name, ignored);
                    self.handled_count = self.handled_count.max(offered_count);
                    running = run.then_some(RunningTest { name, should_panic });
                    card.choose_test(run)?;
                }
                Err(strongroom_qemu::EnclosureError::Exited) => {
                    self.record_return(running);
                    return Ok(true);
                }
                Err(strongroom_qemu::EnclosureError::Halted(halt_reason))
                    if let Some(test) = &running =>
                {
                    let expected =
                        test.should_panic && matches!(halt_reason, HaltReason::Panic { .. });
                    self.record(&test.name, (!expected).then(|| halt_reason.to_string()));
                    return Ok(false);
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn should_run(&mut self, name: &str, ignored: bool) -> bool {
        let test_filter = &self.filter;
        if !test_filter.includes(name, ignored) {
            return false;
        }
        if ignored && !test_filter.only_ignored && !test_filter.include_ignored {
            println!("test {name} ... ignored");
            self.ignored += 1;
            return false;
        }
        true
    }

    fn record_return(&mut self, test: Option<RunningTest>) {
        if let Some(test) = test {
            self.record(&test.name, test.should_panic.then(|| "it did not panic".into()));
        }
    }

    fn record(&mut self, name: &str, failure: Option<String>) {
        match failure {
            None => {
                println!("test {name} ... ok");
                self.passed += 1;
            }
            Some(reason) => {
                println!("test {name} ... FAILED: {reason}");
                self.failed += 1;
            }
        }
    }
}
