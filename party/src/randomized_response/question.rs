//! Identifies the question that a randomized column answers.
//!
//! Invariant: one question always uses the same randomness, or its responses could be averaged;
//! different questions use independent randomness. The identity therefore depends only on the
//! owner's source names, which a contract cannot change.

use crate::source::{Settings, SourceError, canonicalise_name};
use indexmap::IndexMap;
use std::path::Path;
use strongroom_planner::normalization;
use strongroom_protocol::expr::ColumnId;
use strongroom_protocol::plan::{RandomizedResponse, Table};

pub(super) struct QuestionId {
    pub name: String,
    /// Whether the owner set `name` explicitly under `questions` in the sources file.
    is_named: bool,
    /// The table and column names in the contract.
    table: String,
    column: String,
    /// The column's name in the source.
    source_column: String,
    /// The subject columns, sorted by source name.
    pub subject: Vec<ColumnId>,
    /// Describes everything that affects the subject's hash. It is stored in the secret file, so
    /// its wording is part of that format.
    subject_description: String,
}

impl QuestionId {
    /// Returns one question for each of `table.randomized_responses`, in the same order.
    pub fn list_for_table(
        table: &Table,
        settings: &Settings,
    ) -> Result<Vec<QuestionId>, SourceError> {
        let source_names: Vec<String> = table
            .fields
            .iter()
            .map(|field| canonicalise_name(settings.get_source_name(&field.name)))
            .collect();
        let questions: Vec<_> = table
            .randomized_responses
            .iter()
            .map(|config| QuestionId::new(table, config, settings, &source_names))
            .collect();
        for (index, question) in questions.iter().enumerate() {
            let mut fields = table.fields.iter().zip(&source_names);
            let duplicate = fields.find(|(field, source_name)| {
                **source_name == question.source_column && field.name != question.column
            });
            if let Some((duplicate, _)) = duplicate {
                return Err(question.make_error(format!(
                    "and `{}` may be one column of the source, which would undo the disguise; drop or rename one",
                    duplicate.name
                )));
            }
            if let Some(other) = questions[..index].iter().find(|other| other.name == question.name)
            {
                return Err(question.make_error(format!(
                    "and `{}` are both the question `{}`; give each its own under `questions`",
                    other.column, other.name
                )));
            }
        }
        Ok(questions)
    }

    /// `source_names` holds the canonical source name of each column of `table`.
    fn new(
        table: &Table,
        config: &RandomizedResponse,
        settings: &Settings,
        source_names: &[String],
    ) -> QuestionId {
        let index = config.column.0 as usize;
        let column = table.fields[index].name.clone();
        let source_column = source_names[index].clone();
        let source_table = canonicalise_name(settings.table.as_ref().unwrap_or(&table.name));
        let configured_name = settings.questions.get(&column);
        let mut subject = config.subject.clone();
        subject.sort_by_key(|id| &source_names[id.0 as usize]);
        let describe_column = |&id: &ColumnId| {
            let name = &source_names[id.0 as usize];
            let ty = table.fields[id.0 as usize].ty;
            match normalization::get_column_steps(table, id) {
                [] if ty.is_text() => format!("{name} as text"),
                [] if ty.is_time() => format!("{name} as a time"),
                [] => format!("{name} as a number"),
                steps => format!("{name} {}", normalization::describe_steps(steps)),
            }
        };
        QuestionId {
            name: configured_name.cloned().unwrap_or(format!("{source_table}.{source_column}")),
            is_named: configured_name.is_some(),
            table: table.name.clone(),
            column,
            source_column,
            subject_description: subject
                .iter()
                .map(describe_column)
                .collect::<Vec<_>>()
                .join(" and "),
            subject,
        }
    }

    /// Returns an error whose message is the column name followed by `detail`.
    fn make_error(&self, detail: String) -> SourceError {
        let problem = format!("`{}` {detail}", self.column);
        SourceError::Settings { table: self.table.clone(), problem }
    }

    fn format_name_setting(&self, name: &str) -> String {
        format!("`questions = {{ {:?} = {name:?} }}`", self.column)
    }
}

/// Returns the name and subject description of each of `questions` that is not `recorded` in
/// `file`. Fails if one might be a recorded question under another name or subject, because
/// independent responses to the same question could be averaged.
pub(super) fn find_new_questions(
    questions: &[QuestionId],
    recorded: &IndexMap<String, String>,
    file: &Path,
) -> Result<IndexMap<String, String>, SourceError> {
    let mut new_questions = IndexMap::new();
    for question in questions {
        let QuestionId { name, subject_description, .. } = question;
        if let Some(recorded_subject) = recorded.get(name).or(new_questions.get(name)) {
            if recorded_subject != subject_description {
                return Err(question.make_error(format!(
                    "has been disguised by {recorded_subject}, and now would be by {subject_description}, which can give \
                     fresh answers to average with the old. Keep the subject as it was, or, if its values \
                     are the same or nothing was sent, remove the line for `{name}` from {}",
                    file.display()
                )));
            }
            continue;
        }
        let unused =
            recorded.keys().filter(|old| questions.iter().all(|current| current.name != **old));
        let same_column = questions
            .iter()
            .filter(|other| other.source_column == question.source_column && other.name != *name);
        let candidates: Vec<&str> =
            unused.chain(same_column.map(|other| &other.name)).map(|name| &name[..]).collect();
        if let Some(first) = candidates.first().filter(|_| !question.is_named) {
            return Err(question.make_error(format!(
                "may be the question `{}` under another name, and fresh answers to one question \
                 could be averaged. Under this table in the sources file, write {} if it is that one, \
                 or {} if it is new",
                candidates.join("` or `"),
                question.format_name_setting(first),
                question.format_name_setting(name),
            )));
        }
        new_questions.insert(name.clone(), subject_description.clone());
    }
    Ok(new_questions)
}
