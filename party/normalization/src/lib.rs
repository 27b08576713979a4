//! Normalises text values, so that different spellings of an identifier compare equal.
//!
//! This code runs once per row. It is a separate crate so that the planner, which runs once per
//! job, can be built without optimization.

#![forbid(unsafe_code)]

mod email;
mod phone;
mod text;

pub use phone::{PhoneRegion, find_region};

use strongroom_protocol::plan::NormalizationStep;

/// The steps that implicitly precede `Email` and `Phone`.
pub const PREPROCESSING_STEPS: [NormalizationStep; 3] =
    [NormalizationStep::Unicode, NormalizationStep::Case, NormalizationStep::Trim];

/// Returns the normal form of `value`, which may be empty. An error message is worded to follow the
/// quoted value.
pub fn normalise(steps: &[NormalizationStep], value: &str) -> Result<String, String> {
    let is_structured = matches!(steps, [NormalizationStep::Email | NormalizationStep::Phone(_)]);
    let value =
        text::normalise_text(if is_structured { &PREPROCESSING_STEPS } else { steps }, value);
    match steps {
        _ if value.is_empty() => Ok(value),
        [NormalizationStep::Email] => {
            email::normalise_email(value).map_err(|reason| format!("is no email address: {reason}"))
        }
        [NormalizationStep::Phone(default_region)] => {
            let default_region = default_region.as_deref().map(find_region).transpose()?;
            phone::normalise_phone(&value, default_region)
                .map_err(|reason| format!("is no phone number: {reason}"))
        }
        _ => Ok(value),
    }
}
