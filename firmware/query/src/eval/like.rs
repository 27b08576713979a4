//! `LIKE` patterns.

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

/// Represents `_` in a segment. Text values cannot contain NUL.
const WILDCARD: char = '\0';

/// The segments of a pattern between its `%` signs.
pub(super) struct LikePattern(Vec<String>);

impl LikePattern {
    /// `None` if the pattern ends with the escape character.
    pub(super) fn new(pattern: &str, escape: Option<char>) -> Option<LikePattern> {
        let mut segments = vec![String::new()];
        let mut chars = pattern.chars();
        while let Some(next) = chars.next() {
            match next {
                _ if Some(next) == escape => segments.last_mut()?.push(chars.next()?),
                '%' => segments.push(String::new()),
                '_' => segments.last_mut()?.push(WILDCARD),
                _ => segments.last_mut()?.push(next),
            }
        }
        Some(LikePattern(segments))
    }

    pub(super) fn matches(&self, text: &str) -> bool {
        let [first, middle @ .., last] = &self.0[..] else {
            return strip_segment(text, &self.0[0]) == Some("");
        };
        // Greedy matching is correct: the earliest match of a segment leaves the longest suffix for
        // the others.
        let rest = middle.iter().try_fold(strip_segment(text, first), |rest, segment| {
            Some(find_segment(rest?, segment))
        });
        rest.flatten()
            .is_some_and(|rest| consume_prefix(&mut rest.chars().rev(), last.chars().rev()))
    }
}

fn consume_prefix(
    text: &mut impl Iterator<Item = char>,
    mut segment: impl Iterator<Item = char>,
) -> bool {
    segment.all(|expected| {
        text.next().is_some_and(|actual| expected == WILDCARD || expected == actual)
    })
}

/// Returns the rest of `text` if it starts with `segment`.
fn strip_segment<'a>(text: &'a str, segment: &str) -> Option<&'a str> {
    let mut rest = text.chars();
    consume_prefix(&mut rest, segment.chars()).then_some(rest.as_str())
}

/// Returns the rest of `text` after the first match of `segment`.
fn find_segment<'a>(text: &'a str, segment: &str) -> Option<&'a str> {
    match segment.chars().next() {
        None => Some(text),
        Some(WILDCARD) => {
            text.char_indices().find_map(|(offset, _)| strip_segment(&text[offset..], segment))
        }
        Some(first) => text
            .match_indices(first)
            .find_map(|(offset, _)| strip_segment(&text[offset..], segment)),
    }
}
