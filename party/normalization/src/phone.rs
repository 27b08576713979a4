//! Normalises phone numbers to E.164.
//!
//! The rules are small and fixed on purpose. A numbering-plan library changes every few weeks, and
//! parties with different versions would normalise the same number differently.

use std::ops::RangeInclusive;

/// The valid digit counts of a number, including its country code.
const E164_DIGITS: RangeInclusive<usize> = 7..=15;

/// The regions in which the trunk prefix is commonly omitted, so its absence does not indicate
/// corruption.
const TRUNK_IS_OPTIONAL: [&str; 4] = ["CA", "CN", "IN", "US"];

/// A region's rules for dialling.
pub struct PhoneRegion {
    pub name: &'static str,
    code: &'static str,
    /// The trunk prefix for domestic calls, which is not part of the number.
    trunk: &'static str,
    /// The international call prefix, which is equivalent to `+`.
    exit: &'static str,
    /// The lengths of any national number, without the country code.
    possible_lengths: RangeInclusive<usize>,
    /// The lengths of an ordinary subscriber's national number.
    usual_lengths: RangeInclusive<usize>,
}

macro_rules! regions {
    ($($name:ident $code:literal $trunk:literal $exit:literal $possible:expr, $usual:expr;)*) => {
        &[$(PhoneRegion {
            name: stringify!($name),
            code: stringify!($code),
            trunk: $trunk,
            exit: $exit,
            possible_lengths: $possible,
            usual_lengths: $usual,
        }),*]
    };
}

/// Changing a row changes join keys, so all parties would have to upgrade together.
static REGIONS: &[PhoneRegion] = regions! {
    AE 971 "0" "00" 5..=12, 8..=9;
    AT 43 "0" "00" 4..=13, 9..=13;
    AU 61 "0" "0011" 6..=10, 9..=9;
    BE 32 "0" "00" 8..=9, 8..=9;
    BG 359 "0" "00" 6..=12, 8..=9;
    CA 1 "1" "011" 10..=10, 10..=10;
    CH 41 "0" "00" 9..=9, 9..=9;
    CN 86 "0" "00" 7..=12, 10..=11;
    CZ 420 "" "00" 9..=9, 9..=9;
    DE 49 "0" "00" 5..=13, 9..=11;
    DK 45 "" "00" 8..=8, 8..=8;
    EE 372 "" "00" 7..=10, 7..=8;
    ES 34 "" "00" 9..=9, 9..=9;
    FI 358 "0" "00" 5..=10, 7..=10;
    FR 33 "0" "00" 9..=9, 9..=9;
    GB 44 "0" "00" 9..=10, 9..=10;
    GR 30 "" "00" 10..=12, 10..=10;
    HK 852 "" "001" 8..=9, 8..=8;
    HR 385 "0" "00" 7..=9, 8..=9;
    HU 36 "06" "00" 8..=9, 8..=9;
    IE 353 "0" "00" 7..=10, 7..=9;
    IL 972 "0" "00" 7..=12, 8..=9;
    IN 91 "0" "00" 8..=13, 10..=10;
    IT 39 "" "00" 6..=12, 6..=11;
    JP 81 "0" "010" 8..=13, 9..=10;
    KE 254 "0" "000" 7..=10, 9..=9;
    LT 370 "0" "00" 8..=8, 8..=8;
    LV 371 "" "00" 8..=8, 8..=8;
    MY 60 "0" "00" 8..=10, 8..=10;
    NG 234 "0" "009" 10..=12, 10..=10;
    NL 31 "0" "00" 7..=11, 9..=9;
    NO 47 "" "00" 8..=8, 8..=8;
    NZ 64 "0" "00" 8..=10, 8..=10;
    PH 63 "0" "00" 6..=13, 9..=10;
    PL 48 "" "00" 7..=10, 9..=9;
    PT 351 "" "00" 9..=9, 9..=9;
    RO 40 "0" "00" 6..=9, 9..=9;
    SA 966 "0" "00" 9..=10, 9..=9;
    SE 46 "0" "00" 6..=9, 8..=9;
    SG 65 "" "001" 8..=11, 8..=8;
    SI 386 "0" "00" 6..=8, 8..=8;
    SK 421 "0" "00" 6..=9, 9..=9;
    TR 90 "0" "00" 10..=13, 10..=10;
    UA 380 "0" "00" 9..=10, 9..=9;
    US 1 "1" "011" 10..=10, 10..=10;
    ZA 27 "0" "00" 5..=9, 9..=9;
};

type PhoneResult = Result<String, &'static str>;

pub fn find_region(name: &str) -> Result<&'static PhoneRegion, String> {
    REGIONS.iter().find(|region| region.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
        let names: Vec<_> = REGIONS.iter().map(|region| region.name).collect();
        format!(
            "`{name}` is not a region here; choose from {}, or write just \"phone\" and give every \
             number its country code",
            names.join(", ")
        )
    })
}

/// Returns the region whose country code is a prefix of `digits`, and the remaining digits.
fn split_country_code(digits: &str) -> Option<(&'static PhoneRegion, &str)> {
    REGIONS.iter().find_map(|region| Some((region, digits.strip_prefix(region.code)?)))
}

impl PhoneRegion {
    fn strip_trunk_prefix<'a>(&self, digits: &'a str) -> &'a str {
        digits.strip_prefix(self.trunk).unwrap_or(digits)
    }

    fn is_possible(&self, national: &str) -> bool {
        self.possible_lengths.contains(&national.len())
            && match (self.code, national.as_bytes()[0]) {
                // An Italian landline's zero is part of its number.
                ("39", b'3') => (9..=10).contains(&national.len()),
                ("39", first) => b"08".contains(&first),
                ("1", first) => first > b'1',
                (_, first) => first != b'0',
            }
    }

    fn is_usual(&self, national: &str) -> bool {
        self.usual_lengths.contains(&national.len()) && self.is_possible(national)
    }

    fn format_national(&self, national: &str) -> PhoneResult {
        if !self.is_possible(national) {
            return Err("no number in its country has that length and first digit");
        }
        format_e164(self.code, national)
    }

    /// Parses `digits` with no trunk or international prefix, as a spreadsheet saves a phone number
    /// that it treats as numeric.
    fn parse_unprefixed(&self, digits: &str) -> PhoneResult {
        let with_country_code = split_country_code(digits)
            .map(|(region, rest)| (region, region.strip_trunk_prefix(rest)));
        let with_country_code =
            with_country_code.filter(|(region, national)| region.is_usual(national));
        let lacks_trunk = !self.trunk.is_empty() && !TRUNK_IS_OPTIONAL.contains(&self.name);
        match (self.is_usual(digits), with_country_code) {
            (true, Some((region, _))) if lacks_trunk || region.code == self.code => {
                Err("it could be national, or international without its plus; write the prefix")
            }
            (true, _) => self.format_national(digits),
            (false, Some((region, national))) if region.code == self.code => {
                self.format_national(national)
            }
            (false, _) => {
                Err("it is not one of the contract's region; a foreign one needs its plus")
            }
        }
    }
}

fn format_e164(code: &str, national: &str) -> PhoneResult {
    if !E164_DIGITS.contains(&(code.len() + national.len())) {
        return Err("it has too few digits, or too many");
    }
    let last = &national.as_bytes()[national.len().saturating_sub(9)..];
    if last.iter().all(|&digit| digit == last[0]) {
        return Err("it repeats one digit, as a placeholder does");
    }
    Ok(["+", code, national].concat())
}

fn parse_international(digits: &str) -> PhoneResult {
    match split_country_code(digits) {
        Some((region, rest)) => region.format_national(region.strip_trunk_prefix(rest)),
        None if digits.starts_with('0') => Err("no country's code starts with 0"),
        None => format_e164("", digits),
    }
}

/// Returns the E.164 form of `text`, which must be trimmed and in lower case.
pub(super) fn normalise_phone(text: &str, default_region: Option<&PhoneRegion>) -> PhoneResult {
    let text = text.strip_prefix("tel:").unwrap_or(text).trim_start_matches(['\'', ' ']);
    // A program that held it as a floating-point number writes it with `.0`.
    let text = text.strip_suffix(".0").filter(|rest| rest.parse::<u64>().is_ok()).unwrap_or(text);
    let after_plus = text.trim_start_matches('(').strip_prefix('+');
    let rest = after_plus.unwrap_or(text);
    let is_punctuation =
        |c| matches!(c, ' ' | '-' | '.' | '/' | '(' | ')' | '\u{2010}'..='\u{2015}' | '\u{2212}');
    if !rest.chars().all(|c| c.is_ascii_digit() || is_punctuation(c)) {
        return Err(match text.contains("e+") {
            true => "a spreadsheet has rounded it; export the column as text",
            false => "it has more than digits and punctuation, such as an extension",
        });
    }
    let digits_of = |text: &str| text.chars().filter(char::is_ascii_digit).collect::<String>();
    let digits = digits_of(rest);
    let mut exits = after_plus
        .map(|_| "")
        .into_iter()
        .chain(default_region.map(|default_region| default_region.exit))
        .chain(["00"]);
    match (exits.find(|exit| digits.starts_with(exit)).map(str::len), default_region) {
        (Some(exit), _) if split_country_code(&digits[exit..]).is_some() => {
            parse_international(&digits[exit..])
        }
        (Some(exit), _) => {
            parse_international(digits_of(&rest.replacen("(0)", "", 1)).get(exit..).unwrap_or(""))
        }
        (None, None) => {
            Err("it has no plus, and the contract names no region, as { phone = \"GB\" } does")
        }
        (None, Some(default_region)) => match default_region.strip_trunk_prefix(&digits) {
            national if national.len() < digits.len() => default_region.format_national(national),
            _ => default_region.parse_unprefixed(&digits),
        },
    }
}
