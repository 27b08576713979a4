//! Lowers `to_char` and `to_date` to the card's scalar functions.

use super::expr_builder::{self, BuildResult};
use super::interval::extract;
use super::scalar::bind_scalar;
use strongroom_protocol::expr::{Expr, Op, TextFunction};

/// Each format pattern, with its time field and its digit count.
const PATTERNS: [(&str, &str, usize); 8] = [
    ("YYYY", "year", 4),
    ("MM", "month", 2),
    ("DDD", "doy", 3),
    ("DD", "day", 2),
    ("HH24", "hour", 2),
    ("MI", "minute", 2),
    ("SS", "second", 2),
    ("Q", "quarter", 1),
];

enum FormatToken {
    Digits(&'static str, usize),
    /// Unquoted ASCII punctuation or a space.
    Separator(char),
    Literal(char),
}

/// As in PostgreSQL, a pattern is all in upper case or all in lower case: `Mm` is not `MM`.
fn tokenize_format(format: &str) -> Result<Vec<FormatToken>, String> {
    let mut tokens = Vec::new();
    let mut is_quoted = false;
    let mut rest = format;
    while let Some(first) = rest.chars().next() {
        let starts_with =
            |pattern: &str| rest.starts_with(pattern) || rest.starts_with(&pattern.to_lowercase());
        let pattern = PATTERNS.iter().find(|(pattern, ..)| starts_with(pattern));
        if let Some(&(pattern, field, digits)) =
            pattern.filter(|_| !is_quoted && !starts_with("SSSS"))
        {
            tokens.push(FormatToken::Digits(field, digits));
            rest = &rest[pattern.len()..];
            continue;
        }
        let mut chars = rest[first.len_utf8()..].chars();
        match first {
            '"' => is_quoted = !is_quoted,
            '\\' if is_quoted || chars.as_str().starts_with('"') => {
                tokens.push(FormatToken::Literal(chars.next().unwrap_or(first)))
            }
            _ if is_quoted || !first.is_ascii() => tokens.push(FormatToken::Literal(first)),
            _ if first.is_ascii_punctuation() || first.is_ascii_whitespace() => {
                tokens.push(FormatToken::Separator(first))
            }
            _ => {
                return Err(format!(
                    "'{rest}' does not start with YYYY, MM, DD, DDD, HH24, MI, SS or Q; put other \
                     text in double quotes"
                ));
            }
        }
        rest = chars.as_str();
    }
    if !tokens.iter().any(|token| matches!(token, FormatToken::Digits(..))) {
        return Err(format!("the format '{format}' has no pattern, such as YYYY"));
    }
    Ok(tokens)
}

pub(super) fn to_char(time: &Expr, format: &str) -> BuildResult {
    let token = |token| match token {
        FormatToken::Separator(c) | FormatToken::Literal(c) => expr_builder::string(&c.to_string()),
        FormatToken::Digits(field, digits) => {
            let number = expr_builder::cast_to_text(bind_scalar(
                "trunc",
                vec![extract(field, time.clone().into())?],
            )?)?;
            bind_scalar(
                "lpad",
                vec![number, expr_builder::int(digits as i32), expr_builder::string("0")?],
            )
        }
    };
    expr_builder::call(
        Op::Text(TextFunction::Concat),
        tokenize_format(format)?.into_iter().map(token).collect::<Result<Vec<_>, _>>()?,
    )
}

pub(super) fn to_date(text: &Expr, format: &str) -> BuildResult {
    let mut layout = String::new();
    for token in tokenize_format(format)? {
        let code = match token {
            FormatToken::Digits("year", _) => 'Y',
            FormatToken::Digits("month", _) => 'M',
            FormatToken::Digits("day", _) => 'D',
            FormatToken::Digits(..) => return Err("it reads only YYYY, MM and DD".into()),
            FormatToken::Separator(_) => '-',
            FormatToken::Literal('0'..='9') => return Err("the format cannot have a digit".into()),
            FormatToken::Literal(_) => '?',
        };
        if code.is_alphabetic() && layout.contains(code) {
            return Err(format!("the format '{format}' has a pattern twice"));
        }
        layout.push(code);
    }
    if !layout.contains('Y') {
        return Err(format!("the format '{format}' needs YYYY"));
    }
    expr_builder::call(
        Op::Text(TextFunction::ToDate),
        [text.clone(), expr_builder::string(&layout)?],
    )
}
