//! Support vector machines with the squared hinge loss and C = 1. More than two classes are handled
//! one-versus-rest.

mod descent;
mod kernel;
mod linear;

pub use kernel::{KernelSvm, MAX_LANDMARKS};
pub use linear::LinearSvm;

use crate::ensemble::logit::{self, Logit};

/// The fractional bits of a weight. No fitted weight exceeds 2^9.
const WEIGHT_FRACTION_BITS: u32 = 20;

/// The squared hinge loss is minimal at margin 2p - 1, which is half the logit near p = 0.5.
fn margin_to_logit(margin: i64) -> Logit {
    const MAX_LOGIT: i64 = 1 << 29;
    (margin >> (WEIGHT_FRACTION_BITS - logit::LOGIT_FRACTION_BITS - 1)).clamp(-MAX_LOGIT, MAX_LOGIT)
        as Logit
}
