//! Keeps databases' passwords out of URLs, and so out of process lists and messages.

/// Whether `text` has `USER:PASSWORD@`, or an option such as `password=` or `PWD=`.
fn has_password(text: &str) -> bool {
    let text = text.to_lowercase();
    // A password may contain any character, so treat everything before the last `@` as user info.
    let login = match text.split_once("://") {
        Some((_, rest)) => rest.rsplit_once('@'),
        None if text.contains("odbc:") || text.contains("sqlite:") => None,
        None => text.rsplit_once('@'),
    };
    let mut before_values = text.rsplit('=').skip(1).map(str::trim_end);
    login.is_some_and(|(login, _)| login.contains(':'))
        || before_values
            .any(|name| ["password", "passwd", "pwd"].iter().any(|keyword| name.ends_with(keyword)))
}

/// Fails if the database URL `location` contains a password. The message does not quote `location`.
pub fn check_no_password(location: &str) -> Result<(), String> {
    if !has_password(location) {
        return Ok(());
    }
    Err("a password does not belong in a URL, where others can see it. Put it in PGPASSWORD or \
         ~/.pgpass for PostgreSQL, MYSQL_PWD or ~/.my.cnf for MySQL and MariaDB, and ODBC_PASSWORD \
         or odbc.ini for ODBC. If the URL has none, write each `@` after the host as %40"
        .into())
}

/// Removes the source lines that the TOML error `message` quotes, since a misspelled key or a
/// malformed URL may hold a password, and replaces any other line that contains one.
pub(super) fn redact_passwords(message: &str) -> String {
    let redact = |line| if has_password(line) { "(a value with a password)" } else { line };
    let lines = message.lines().filter(|line| !is_snippet_line(line));
    lines.map(redact).collect::<Vec<_>>().join("\n")
}

/// Replaces each line that `message` quotes from a file, if it contains a password.
pub fn redact_snippets(message: &str) -> String {
    let redact = |line| {
        if is_snippet_line(line) && has_password(line) {
            "  | (a line with a password)"
        } else {
            line
        }
    };
    message.split('\n').map(redact).collect::<Vec<_>>().join("\n")
}

/// Whether `line` has the margin of a quoted source line: an optional line number, and `|`.
fn is_snippet_line(line: &str) -> bool {
    line.trim_start_matches(|char: char| char == ' ' || char.is_ascii_digit()).starts_with('|')
}
