//! Derives each response deterministically from the secret, the question, the subject and the true
//! value.

use super::PROBABILITY_SCALE;
use super::question::QuestionId;
use super::secret::{self, SecretFile};
use crate::sample;
use crate::source::{Settings, SourceError};
use siphasher::sip128::{Hasher128, SipHasher};
use std::hash::Hasher;
use std::rc::Rc;
use strongroom_crypto::keys::derive;
use strongroom_protocol::column::{Batch, ColumnData};
use strongroom_protocol::expr::{ColumnId, ColumnSet};
use strongroom_protocol::plan::Table;
use zeroize::Zeroizing;

pub(crate) struct ResponseRandomizer<'a> {
    table: &'a Table,
    column_index: usize,
    pub subject: Vec<ColumnId>,
    keyed_hasher: SipHasher,
    /// |2p - 1| in units of 2^-64, where p is the truth probability: the probability that the value
    /// is never replaced by a uniform random bit.
    retention_threshold: u64,
    /// Whether p < 1/2. Each response is then the negation of the response for 1 - p.
    is_inverted: bool,
}

impl<'a> ResponseRandomizer<'a> {
    /// Returns one randomizer for each randomized column of `table` that is in `projected`.
    pub fn for_table(
        table: &'a Table,
        settings: &Settings,
        projected: &ColumnSet,
    ) -> Result<Vec<ResponseRandomizer<'a>>, SourceError> {
        if table.randomized_responses.is_empty() {
            return Ok(Vec::new());
        }
        let questions = QuestionId::list_for_table(table, settings)?;
        let secret = SecretFile::open(&secret::resolve_path(table, settings)?)?;
        let columns = table.randomized_responses.iter().zip(questions);
        let randomizers = columns.filter(|(config, _)| projected.contains(&config.column)).map(
            |(config, question)| {
                let key =
                    Zeroizing::new(derive(&secret.key, &format!("disguise {}", question.name)));
                let bias = u128::from((2 * config.truth_probability).abs_diff(PROBABILITY_SCALE));
                ResponseRandomizer {
                    table,
                    column_index: config.column.0 as usize,
                    subject: question.subject,
                    keyed_hasher: SipHasher::new_with_key(&std::array::from_fn(|index| key[index])),
                    retention_threshold: ((bias << 64) / u128::from(PROBABILITY_SCALE)) as u64,
                    is_inverted: 2 * config.truth_probability < PROBABILITY_SCALE,
                }
            },
        );
        Ok(randomizers.collect())
    }

    /// Replaces the true values in `batch` with randomized responses.
    pub fn randomize_column(&self, batch: &mut Batch) -> Result<(), SourceError> {
        let answer = |row| {
            let mut hasher = self.keyed_hasher;
            for index in self.subject.iter().map(|id| id.0 as usize) {
                let column = &batch.columns[index];
                let field = &self.table.fields[index];
                // Rows with a blank subject would all use the same randomness.
                if matches!(column.data(), ColumnData::Text(ids) if ids.get(row).trim().is_empty())
                {
                    let problem = format!(
                        "a row has a blank `{}`, so its `{}` cannot be disguised; give every row a subject",
                        field.name, self.table.fields[self.column_index].name
                    );
                    return Err(SourceError::Settings { table: self.table.name.clone(), problem });
                }
                sample::hash_value(&mut hasher, column, field.ty, row);
            }
            Ok(self.sample_response(hasher, batch.columns[self.column_index].int(row) != 0).into())
        };
        let answers = (0..batch.rows).map(answer).collect::<Result<_, _>>()?;
        batch.columns[self.column_index] = Rc::new(ColumnData::I32(answers).into());
        Ok(())
    }

    /// Samples a response for the true value `truth`.
    ///
    /// `level` starts at 1 and is repeatedly multiplied by a uniform factor. Each time it remains
    /// at or above |2p - 1|, a uniform bit replaces the response. The response for a p closer to
    /// 1/2 is therefore a post-processing of the response for a p farther from it, and reveals
    /// nothing more. Comparing one uniform number with p would not have this property: two
    /// differing responses would reveal which one is true.
    fn sample_response(&self, mut hasher: SipHasher, truth: bool) -> bool {
        // Hash the true value too. With shared randomness, two responses would reveal whether the
        // true value changed between them.
        hasher.write(&[truth.into()]);
        let mut level = u64::MAX;
        let mut answer = truth;
        loop {
            hasher.write(b"+");
            let random = hasher.finish128();
            level = ((u128::from(level) * u128::from(random.h1)) >> 64) as u64;
            if level < self.retention_threshold {
                return answer != self.is_inverted;
            }
            answer = random.h2 & 1 == 1;
        }
    }
}
