//! Runs ordinary `#[test]` functions on the card.
//!
//! The compiler turns each `#[test]` into a value of a type from the crate named `test`, and writes
//! a `main` that hands them over. The standard library's `test` needs an operating system, so a
//! crate takes this one under that name:
//!
//! ```toml
//! [target.'cfg(target_arch = "powerpc")'.dev-dependencies]
//! test.workspace = true
//! ```
//!
//! A panic halts the card. The runner in `qemu/` then starts it again for the remaining tests.

#![no_std]
#![cfg(target_arch = "powerpc")]
#![forbid(unsafe_code)]

extern crate alloc;

use alloc::format;
use alloc::string::String;
use core::fmt::{self, Debug};

pub use strongroom_board::clock::get_active_nanoseconds;
use strongroom_board::{enclosure, fault};
use strongroom_protocol::wire::enclosure::{EnclosureMessage, MAX_TEXT_BYTES};
pub use {TestFn::StaticTestFn, TestName::StaticTestName};

pub struct TestDescAndFn {
    pub desc: TestDesc,
    pub testfn: TestFn,
}

pub struct TestDesc {
    pub name: TestName,
    pub ignore: bool,
    pub ignore_message: Option<&'static str>,
    pub source_file: &'static str,
    pub start_line: usize,
    pub start_col: usize,
    pub end_line: usize,
    pub end_col: usize,
    pub should_panic: ShouldPanic,
    pub compile_fail: bool,
    pub no_run: bool,
    pub test_type: TestType,
}

pub enum TestName {
    StaticTestName(&'static str),
}

pub enum TestFn {
    StaticTestFn(fn() -> Result<(), String>),
}

/// Any panic satisfies a test that expects one. Only the native run checks its message.
pub enum ShouldPanic {
    No,
    Yes,
    YesWithMessage(&'static str),
}

pub enum TestType {
    UnitTest,
    IntegrationTest,
    Unknown,
}

/// What a test may return.
pub trait TestOutcome {
    fn into_result(self) -> Result<(), String>;
}

impl TestOutcome for () {
    fn into_result(self) -> Result<(), String> {
        Ok(())
    }
}

impl<E: Debug> TestOutcome for Result<(), E> {
    fn into_result(self) -> Result<(), String> {
        self.map_err(|error| format!("{error:?}"))
    }
}

pub fn assert_test_result(outcome: impl TestOutcome) -> Result<(), String> {
    outcome.into_result()
}

/// Reports each test to the runner, and runs those that the runner selects.
pub fn test_main_static_abort(tests: &[&TestDescAndFn]) {
    fault::set_panic_hook(|panic| print(format_args!("{panic}\n")));
    for TestDescAndFn { desc, testfn: StaticTestFn(test) } in tests {
        let StaticTestName(name) = desc.name;
        let should_panic = !matches!(desc.should_panic, ShouldPanic::No);
        if enclosure::request(EnclosureMessage::Test { name, ignored: desc.ignore, should_panic })
            == [1]
            && let Err(error) = test()
        {
            panic!("the test returned {error}");
        }
    }
}

/// Writes to the runner's terminal.
pub fn print(text: fmt::Arguments) {
    struct Terminal;

    impl fmt::Write for Terminal {
        fn write_str(&mut self, mut text: &str) -> fmt::Result {
            while !text.is_empty() {
                let (chunk, rest) = text.split_at(text.floor_char_boundary(MAX_TEXT_BYTES));
                enclosure::send_message(EnclosureMessage::Print(chunk));
                text = rest;
            }
            Ok(())
        }
    }

    fmt::write(&mut Terminal, text).ok();
}
