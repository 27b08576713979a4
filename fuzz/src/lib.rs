//! A fuzz target for each of the card's parsers. `docs/internals/testing.md` lists what each
//! asserts.

#![forbid(unsafe_code)]

mod boot;
mod engine;
mod input;
mod job;
mod keys;
mod link;
mod log;
mod messages;
mod tls;
mod values;

use strongroom_protocol::plan::Plan;

/// The approximate heap size of a real card.
const CARD_HEAP_BYTES: usize = 60 << 20;

pub struct FuzzTarget {
    pub name: &'static str,
    /// Panics if an assertion fails. Otherwise returns whether the card accepted the input.
    pub run: fn(&[u8]) -> bool,
    /// Builds the seed corpus from a list of compiled plans.
    pub seeds: fn(&[Plan]) -> Vec<Vec<u8>>,
}

pub const TARGETS: &[FuzzTarget] = &[
    boot::IMAGE,
    boot::KEY_MEMORY,
    boot::HANDOFF,
    log::LEDGER,
    log::LOG_ENTRY,
    link::FRAMES,
    link::WINDOW,
    tls::HANDSHAKE,
    tls::SESSION,
    keys::CERTIFICATE,
    keys::SIGNATURE,
    keys::SEALED,
    messages::HELLO,
    messages::PLAN,
    job::JOB,
    values::BLOCK,
    values::CAST,
    values::LIKE,
    values::LEGACY,
    engine::COMPILED,
    engine::ASSEMBLED,
    engine::privacy::PRIVACY,
];

pub fn find_target(name: &str) -> Result<&'static FuzzTarget, String> {
    TARGETS.iter().find(|target| target.name == name).ok_or_else(|| {
        let names: Vec<_> = TARGETS.iter().map(|target| target.name).collect();
        format!("there is no fuzz target `{name}`; the targets are {}", names.join(", "))
    })
}

/// Runs `operation`, and panics if its peak heap use exceeds `max_bytes`.
fn run_with_heap_limit<T>(max_bytes: usize, operation: impl FnOnce() -> T) -> T {
    let mut result = None;
    let peak = allocation_counter::measure(|| result = Some(operation())).bytes_max;
    assert!(
        peak <= max_bytes as u64,
        "peak heap use of {peak} bytes exceeds the limit of {max_bytes}"
    );
    result.expect("`measure` calls its closure")
}
