//! Reads the password files of the native PostgreSQL and MySQL clients.

use super::{find_home_file, get_env_var};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Reads `path`. Like the native client, fails if its mode has any of `forbidden_mode_bits`.
fn read_private_file(path: &Path, forbidden_mode_bits: u32) -> Result<String, String> {
    let format_io_error = |error| format!("cannot read {}: {error}", path.display());
    if std::fs::metadata(path).map_err(format_io_error)?.permissions().mode() & forbidden_mode_bits
        != 0
    {
        return Err(format!("{0} is open to other users; run `chmod 600 {0}`", path.display()));
    }
    let text = String::from_utf8_lossy(&std::fs::read(path).map_err(format_io_error)?).into_owned();
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// The password on the first line that matches the host, port, database and user.
pub fn find_pgpass_password(expected: [&str; 4]) -> Result<Option<String>, String> {
    let path = get_env_var("PGPASSFILE").map(PathBuf::from).or_else(|| find_home_file(".pgpass"));
    let Some(path) = path else { return Ok(None) };
    Ok(read_private_file(&path, 0o077)?.lines().filter(|line| !line.starts_with('#')).find_map(
        |line| {
            let mut fields = Vec::new();
            let mut field = String::new();
            let mut chars = line.chars();
            while let Some(char) = chars.next() {
                match char {
                    ':' => fields.push(std::mem::take(&mut field)),
                    '\\' => field.push(chars.next().unwrap_or(char)),
                    _ => field.push(char),
                }
            }
            fields.push(field);
            let is_match = fields
                .iter()
                .zip(expected)
                .all(|(field, expected)| field == "*" || field == expected);
            fields.into_iter().nth(4).filter(|_| is_match)
        },
    ))
}

/// The last value that `~/.my.cnf` gives an option under `[client]`.
pub fn find_my_cnf_option(option: &str) -> Result<Option<String>, String> {
    let Some(path) = find_home_file(".my.cnf") else { return Ok(None) };
    let mut is_client_section = false;
    let mut last_value = None;
    for line in read_private_file(&path, 0o002)?.lines().map(str::trim) {
        if line.starts_with('[') {
            is_client_section = line.to_lowercase().starts_with("[client]");
        } else if let Some((name, value)) = line.split_once('=')
            && is_client_section
            && name.trim().replace('_', "-") == option
        {
            last_value = Some(parse_option_value(value));
        }
    }
    Ok(last_value)
}

/// Strips the comment and quotes from `raw`, and decodes its escape sequences.
fn parse_option_value(raw: &str) -> String {
    let mut quote = None;
    let mut escaped = false;
    let comment = raw.find(|char| {
        if "'\"".contains(char) && !escaped && quote.is_none_or(|open| open == char) {
            quote = quote.xor(Some(char));
        }
        escaped = quote.is_some() && char == '\\' && !escaped;
        char == '#' && quote.is_none()
    });
    let raw = raw[..comment.unwrap_or(raw.len())].trim();
    let unquoted = ['"', '\'']
        .iter()
        .find_map(|&quote_char| raw.strip_prefix(quote_char)?.strip_suffix(quote_char));
    let mut value = String::new();
    let mut chars = unquoted.unwrap_or(raw).chars().peekable();
    while let Some(char) = chars.next() {
        value.push(match chars.next_if(|&next| char == '\\' && "btnrs\\\"'".contains(next)) {
            Some('b') => '\u{8}',
            Some('t') => '\t',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('s') => ' ',
            escaped => escaped.unwrap_or(char),
        });
    }
    value
}
