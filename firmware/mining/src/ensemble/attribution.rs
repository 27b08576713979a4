//! Each feature's contribution to a row's predicted class.

use super::bins::CodeRange;
use super::logit::Logit;
use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Reverse;

#[derive(Clone, Copy, Default)]
struct Attribution {
    total: i64,
    /// The largest single gain, and the range of codes that produces it.
    max_gain: Logit,
    max_gain_codes: CodeRange,
}

pub struct FeatureAttributions(Vec<Attribution>);

impl FeatureAttributions {
    pub fn new(feature_count: usize) -> FeatureAttributions {
        FeatureAttributions(vec![Attribution::default(); feature_count])
    }

    pub fn clear(&mut self) {
        self.0.fill(Attribution::default());
    }

    /// Records that the predicted class gained `gain` over the runner-up because the row's code for
    /// `feature` is in `codes`.
    #[inline]
    pub fn add(&mut self, feature: u16, gain: Logit, codes: CodeRange) {
        let attribution = &mut self.0[usize::from(feature)];
        attribution.total += i64::from(gain);
        if gain > attribution.max_gain {
            attribution.max_gain = gain;
            attribution.max_gain_codes = codes;
        }
    }

    /// Removes and returns the feature with the largest positive attribution.
    pub fn take_best(&mut self) -> Option<(usize, CodeRange)> {
        let positive =
            self.0.iter_mut().enumerate().filter(|(_, attribution)| attribution.total > 0);
        let (feature, attribution) =
            positive.min_by_key(|(_, attribution)| Reverse(attribution.total))?;
        Some((feature, core::mem::take(attribution).max_gain_codes))
    }
}

/// The predicted class, and the highest-scoring other class.
#[derive(Clone, Copy)]
pub struct TopTwoClasses {
    pub class: usize,
    pub runner_up: usize,
}

impl TopTwoClasses {
    /// Yields the outputs of both classes, with sign 1 for `class` and -1 for `runner_up`. If
    /// `output_count` is 1, that output belongs to the second of two classes.
    pub fn iter_signed_outputs(self, output_count: usize) -> impl Iterator<Item = (usize, i32)> {
        let signed_classes = [(self.class, 1), (self.runner_up, -1)].into_iter();
        signed_classes.filter_map(move |(class, sign)| {
            Some((class.checked_sub((output_count == 1).into())?, sign))
        })
    }
}
