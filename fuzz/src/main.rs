//! Runs the target that `FUZZ_TARGET` names under libFuzzer.

#![no_main]

use std::sync::LazyLock;
use strongroom_fuzz::{FuzzTarget, find_target};

static TARGET: LazyLock<&FuzzTarget> =
    LazyLock::new(|| find_target(&std::env::var("FUZZ_TARGET").unwrap_or_default()).unwrap());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    (TARGET.run)(input);
});
