//! Keeps a password on the command line out of error messages.

use crate::error::{CommandError, CommandResult};
use clap::ArgMatches;
use std::borrow::Cow;
use std::path::Path;
use strongroom_party::source::{check_no_password, redact_snippets};

/// Replaces the parse `error` if any argument contains a password, since clap quotes a misplaced
/// argument or part of it.
pub fn redact_parse_error(error: clap::Error) -> clap::Error {
    let mut arguments = std::env::args_os().skip(1);
    match arguments.try_for_each(|argument| check_no_password(&argument.to_string_lossy())) {
        Ok(()) => error,
        Err(help) => {
            let cause = error.kind().as_str().unwrap_or("the arguments are not valid");
            clap::Error::raw(error.kind(), format!("{cause}. No argument is shown, since {help}\n"))
        }
    }
}

/// Calls `execute` unless a value in `matches` contains a password, and redacts its error.
pub fn execute_without_passwords(
    matches: &ArgMatches,
    execute: impl FnOnce() -> CommandResult,
) -> CommandResult {
    let mut permitted_values = Vec::new();
    for matches in std::iter::successors(Some(matches), |outer| Some(outer.subcommand()?.1)) {
        for id in matches.ids().map(clap::Id::as_str) {
            for value in matches.try_get_raw(id).ok().flatten().into_iter().flatten() {
                let value = value.to_string_lossy();
                match check_no_password(&value) {
                    Ok(()) => {}
                    Err(_) if is_permitted(id, &value) => permitted_values.push(value),
                    Err(help) => return Err(CommandError::from_usage(help)),
                }
            }
        }
    }
    execute().map_err(|error| {
        let redact = |message: String, value: &Cow<str>| message.replace(&**value, "***");
        let message = permitted_values.iter().fold(redact_snippets(&error.message), redact);
        CommandError { message, ..error }
    })
}

/// Whether `value` of the argument `id`, which looks as if it contains a password, has a valid use:
/// as an existing file, or as a table or parameter with a name such as `reset_password`. A broker's
/// URL has its own check.
fn is_permitted(id: &str, value: &str) -> bool {
    let is_assignment = value.split_once('=').is_some_and(|(name, rest)| {
        check_no_password(name).is_ok() && (id == "param" || Path::new(rest).exists())
    });
    is_assignment || id == "broker" || Path::new(value).exists()
}
