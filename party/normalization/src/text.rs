//! The steps that apply to any text.

use caseless::Caseless;
use strongroom_protocol::plan::NormalizationStep;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

pub(super) fn normalise_text(steps: &[NormalizationStep], value: &str) -> String {
    let has_step = |step| steps.contains(&step);
    let text = match value.is_ascii() {
        true if has_step(NormalizationStep::Case) => value.to_ascii_lowercase(),
        true => value.into(),
        false => normalise_non_ascii(
            value,
            has_step(NormalizationStep::Unicode),
            has_step(NormalizationStep::Case),
            has_step(NormalizationStep::Accents),
        ),
    };
    if has_step(NormalizationStep::Trim) && text.contains(char::is_whitespace) {
        return text.split_whitespace().collect::<Vec<_>>().join(" ");
    }
    text
}

/// The result is always NFC, because composed and decomposed forms of `é` look identical.
fn normalise_non_ascii(value: &str, compatible: bool, case: bool, accents: bool) -> String {
    let mut text: String =
        value.chars().filter(|&c| !(compatible && is_invisible(c))).nfd().collect();
    if case {
        text = text.chars().default_case_fold().nfd().collect();
    }
    if compatible {
        text = text.nfkd().collect();
    }
    // Compatibility decomposition can produce upper-case letters, as for `㎒`.
    if compatible && case {
        text = text.chars().default_case_fold().nfkd().collect();
    }
    if accents { strip_accents(&text).nfc().collect() } else { text.nfc().collect() }
}

/// Whether `c` is a soft hyphen, zero-width space or bidirectional control. Joiners are excluded,
/// because they are significant in Persian and Indic scripts.
fn is_invisible(c: char) -> bool {
    matches!(c, '\u{ad}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}'
        | '\u{2060}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

/// Removes accents from Latin and Greek letters only. In other scripts a combining mark changes the
/// letter.
fn strip_accents(decomposed: &str) -> impl Iterator<Item = char> {
    let mut takes_accents = false;
    decomposed.chars().filter_map(move |c| {
        if is_combining_mark(c) {
            return (!(takes_accents && ('\u{300}'..='\u{36f}').contains(&c))).then_some(c);
        }
        takes_accents = c.is_alphabetic() && matches!(c, 'A'..='\u{2af}' | '\u{370}'..='\u{3ff}');
        // These letters have no Unicode decomposition.
        Some(match c {
            'ø' => 'o',
            'Ø' => 'O',
            'ł' => 'l',
            'Ł' => 'L',
            'đ' => 'd',
            'Đ' => 'D',
            'ħ' => 'h',
            'Ħ' => 'H',
            'ı' => 'i',
            other => other,
        })
    })
}
