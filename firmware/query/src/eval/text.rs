//! Text functions. Positions and lengths count characters, and positions start at 1.

use super::like::LikePattern;
use super::{Operand, OperatorCall, case, hex, time};
use alloc::string::String;
use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha256};
use strongroom_protocol::column::Column;
use strongroom_protocol::expr::TextFunction;
use strongroom_protocol::message::DataError;
use strongroom_protocol::types::MAX_CHARS;

pub(super) fn take_chars(text: &str, count: usize) -> &str {
    if count >= text.len() {
        return text;
    }
    text.char_indices().nth(count).map_or(text, |(end, _)| &text[..end])
}

fn skip_chars(text: &str, count: usize) -> &str {
    &text[take_chars(text, count).len()..]
}

pub(super) fn apply(call: OperatorCall, function: TextFunction, args: &[Operand]) -> Column {
    let text = &args[0];
    match function {
        TextFunction::Length => {
            call.map_rows(&mut |row| Ok(text.get_text(row).chars().count() as i128))
        }
        TextFunction::Position => call.map_rows(&mut |row| {
            let haystack = text.get_text(row);
            let needle = args[1].get_text(row);
            Ok(haystack
                .find(needle)
                .map_or(0, |index| haystack[..index].chars().count() as i128 + 1))
        }),
        TextFunction::Like { escape } => {
            let mut pattern = None;
            call.map_rows(&mut |row| {
                let compiled = match pattern.take() {
                    Some(compiled) if args[1].is_constant() => compiled,
                    _ => {
                        LikePattern::new(args[1].get_text(row), escape).ok_or(DataError::Domain)?
                    }
                };
                Ok(pattern.insert(compiled).matches(text.get_text(row)).into())
            })
        }
        TextFunction::ToDate => call.map_rows(&mut |row| {
            time::parse_date(text.get_text(row), args[1].get_text(row)).map(i128::from)
        }),
        _ => call.map_rows_to_text(&mut |row, output| write_result(function, args, row, output)),
    }
}

fn write_result(
    function: TextFunction,
    args: &[Operand],
    row: usize,
    output: &mut String,
) -> Result<(), DataError> {
    let text = args[0].get_text(row);
    let get_integer = |index: usize| args[index].get_integer(row) as i32;
    let count_all_except =
        |count: i32| text.chars().count().saturating_sub(count.unsigned_abs() as usize);
    match function {
        TextFunction::Concat => {
            args.iter().try_for_each(|arg| append(output, arg.get_text(row)))?;
        }
        TextFunction::Upper => output.extend(text.chars().map(case::to_uppercase)),
        TextFunction::Lower => output.extend(text.chars().map(case::to_lowercase)),
        TextFunction::Initcap => {
            let mut in_word = false;
            for c in text.chars() {
                output.push(if in_word { case::to_lowercase(c) } else { case::to_uppercase(c) });
                in_word = case::is_word_char(c);
            }
        }
        TextFunction::Repeat if text.is_empty() => {}
        TextFunction::Repeat => (0..get_integer(1)).try_for_each(|_| append(output, text))?,
        TextFunction::Translate => output.extend(text.chars().filter_map(|c| {
            let position = args[1].get_text(row).chars().position(|from| from == c);
            position.map_or(Some(c), |position| args[2].get_text(row).chars().nth(position))
        })),
        TextFunction::Reverse => output.extend(text.chars().rev()),
        TextFunction::Trim { start, end } => {
            let is_trimmed = |c| args[1].get_text(row).contains(c);
            let text = if start { text.trim_start_matches(is_trimmed) } else { text };
            output.push_str(if end { text.trim_end_matches(is_trimmed) } else { text });
        }
        TextFunction::Substring => {
            let count = if args.len() == 3 { get_integer(2) } else { i32::MAX };
            if count < 0 {
                return Err(DataError::Domain);
            }
            let skipped_count = get_integer(1).saturating_sub(1);
            let text = take_chars(text, skipped_count.saturating_add(count).max(0) as usize);
            output.push_str(skip_chars(text, skipped_count.max(0) as usize));
        }
        TextFunction::Left => {
            output.push_str(take_chars(
                text,
                get_integer(1).try_into().unwrap_or_else(|_| count_all_except(get_integer(1))),
            ));
        }
        TextFunction::Right => {
            let skipped = if get_integer(1) < 0 {
                get_integer(1).unsigned_abs() as usize
            } else {
                count_all_except(get_integer(1))
            };
            output.push_str(skip_chars(text, skipped));
        }
        TextFunction::Replace if args[1].get_text(row).is_empty() => output.push_str(text),
        TextFunction::Replace => {
            for (index, segment) in text.split(args[1].get_text(row)).enumerate() {
                append(output, if index > 0 { args[2].get_text(row) } else { "" })?;
                append(output, segment)?;
            }
        }
        TextFunction::SplitPart => {
            let field = match (args[1].get_text(row), get_integer(2)) {
                (_, 0) => return Err(DataError::Domain),
                ("", position) => (position.unsigned_abs() == 1).then_some(text),
                (separator, position @ 1..) => text.split(separator).nth(position as usize - 1),
                (separator, position) => {
                    let field_count = text.split(separator).count();
                    let position = field_count.checked_sub(position.unsigned_abs() as usize);
                    position.and_then(|position| text.split(separator).nth(position))
                }
            };
            output.push_str(field.unwrap_or(""));
        }
        TextFunction::Pad { start, chars } => {
            let text = take_chars(text, chars.into());
            let padding_count = usize::from(chars) - text.chars().count();
            output.push_str(if start { "" } else { text });
            output.extend(args[1].get_text(row).chars().cycle().take(padding_count));
            output.push_str(if start { text } else { "" });
        }
        TextFunction::Md5 => hex::encode(&Md5::digest(text), output),
        TextFunction::Sha1 => hex::encode(&Sha1::digest(text), output),
        TextFunction::Sha256 => hex::encode(&Sha256::digest(text), output),
        TextFunction::Length
        | TextFunction::Position
        | TextFunction::Like { .. }
        | TextFunction::ToDate => {
            unreachable!("these functions do not return text")
        }
    }
    Ok(())
}

/// Appends, unless the result is already certain to be too long.
fn append(output: &mut String, text: &str) -> Result<(), DataError> {
    output.push_str(text);
    if output.len() > 4 * usize::from(MAX_CHARS) { Err(DataError::TextTooLong) } else { Ok(()) }
}
