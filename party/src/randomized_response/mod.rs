//! Randomized response (Warner): the data owner flips some boolean values as it reads them.
//! Contracts configure it with the `disguise` key.
//!
//! `question` identifies a randomized column by its names in the source, `secret` stores the
//! owner's key and the questions already answered, and `randomizer` derives each response from
//! both.

mod question;
mod randomizer;
mod secret;

pub(crate) use randomizer::ResponseRandomizer;
pub use secret::create_disguise_secret;

use crate::source::{SourceError, Supply};
use question::QuestionId;
use secret::SecretFile;
use std::collections::BTreeMap;
use std::path::PathBuf;
pub(crate) use strongroom_planner::randomized_response::{PROBABILITY_SCALE, find_config};
use strongroom_protocol::plan::Plan;

/// Records in the secret files the questions that `party` answers in `plan`, and rejects one that
/// may be a recorded question under another name or subject. Returns the paths of any secrets
/// created for a local run.
///
/// [`crate::Inputs::prepare`] also calls this, so call it first only to get those paths.
pub fn register_questions<'a>(
    plan: &Plan,
    party: u16,
    get_supply: impl Fn(u16) -> &'a Supply,
) -> Result<Vec<PathBuf>, SourceError> {
    let mut by_file: BTreeMap<PathBuf, Vec<QuestionId>> = BTreeMap::new();
    let mut created = Vec::new();
    for (table, index) in plan.tables.iter().zip(0..) {
        let is_read = plan.inputs_of(party).any(|input| plan.inputs[input].table == index);
        if is_read && !table.randomized_responses.is_empty() {
            let settings = &get_supply(index).settings;
            let questions = QuestionId::list_for_table(table, settings)?;
            // Contracts change often between local runs, so their default secrets record no
            // questions.
            let is_recorded =
                settings.local_run_party.is_none() || settings.disguise_secret.is_some();
            let path = secret::resolve_path(table, settings)?;
            if !is_recorded && secret::create_if_absent(&path)? {
                created.push(path.clone());
            }
            let file_questions = by_file.entry(path).or_default();
            file_questions.extend(questions.into_iter().filter(|_| is_recorded));
        }
    }
    for (path, questions) in by_file {
        let secret = SecretFile::open(&path)?;
        secret.append_questions(&question::find_new_questions(
            &questions,
            &secret.questions,
            &path,
        )?)?;
    }
    Ok(created)
}
