//! Errors as the command prints them. Messages here name flags, which the SDK does not know.

use strongroom_broker::BrokerConnectError;
use strongroom_sdk::{CardFeature, Error, ErrorCategory};

pub struct CommandError {
    pub category: ErrorCategory,
    pub message: String,
}

pub type CommandResult<T = ()> = Result<T, CommandError>;

impl CommandError {
    pub fn new(category: ErrorCategory, message: impl Into<String>) -> CommandError {
        CommandError { category, message: message.into() }
    }

    pub fn from_usage(message: impl Into<String>) -> CommandError {
        CommandError::new(ErrorCategory::Usage, message)
    }
}

impl From<Error> for CommandError {
    fn from(error: Error) -> CommandError {
        CommandError::new(error.get_category(), describe_with_flags(&error))
    }
}

fn describe_with_flags(error: &Error) -> String {
    match error {
        Error::InvalidTableLocation { .. } => format!("--data {error}"),
        Error::PasswordInLocation(_) => format!("--data: {error}"),
        Error::MissingTable { party, table, is_pooled: true } => {
            format!("{error}; add --data {table}@{party}=FILE")
        }
        Error::MissingTable { table, .. } => format!("{error}; add --data {table}=FILE"),
        Error::UnknownParty { name, parties } => {
            format!("--party {name}: the contract's parties are `{}`", parties.join("`, `"))
        }
        Error::IncompleteTerms { .. } => {
            format!("{error}. Until then, give --party NAME for --key")
        }
        Error::CardRequired(CardFeature::Collect) => {
            "--collect needs a card: with none, a run's outputs are not stored".into()
        }
        Error::CardRequired(CardFeature::Revoke) => {
            "this contract has no card to revoke it at, and needs none: it runs only if every \
             party joins"
                .into()
        }
        Error::AmbiguousInputAudit => "to check data, give the one --results of its run".into(),
        Error::NoResults(_) => format!("{error}; give the --out directory of `run` or `join`"),
        Error::ResultsExist(_) => format!("{error}; name another directory with --out"),
        Error::RunInterrupted { run, source, is_collectable: true } => format!(
            "{source}\nRun {run} is spent. If the card had sealed its outputs, \
             `join --collect {run}` gets them."
        ),
        Error::RunUnconfirmed { has_card: true, .. } => format!(
            "{error} `audit --log` lists every spent run, once the card has served another \
             command, such as `join --collect`."
        ),
        _ => error.to_string(),
    }
}

impl From<BrokerConnectError> for CommandError {
    fn from(error: BrokerConnectError) -> CommandError {
        use BrokerConnectError::*;
        let category = match error {
            Address | LoginInAddress | PlaintextLogin => ErrorCategory::Usage,
            Login | Rejected(_) | NoJetStream | MaxPayloadTooSmall => ErrorCategory::Connection,
            Directory { .. } => ErrorCategory::Output,
            Thread(_) => ErrorCategory::System,
        };
        CommandError::new(category, error.to_string())
    }
}
