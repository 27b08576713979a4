//! Describes how each model is trained, and what training reveals to each party.

use super::classifier::{MAX_VALUES, list_training_columns, select_leader};
use super::{JointModels, SharedModel, TrainingStrategy, format_model_location};
use crate::explain::format_party_names;
use std::collections::{BTreeMap, BTreeSet};
use strongroom_mpc_mining::MAX_ROWS;
use strongroom_protocol::agreement::Alignment;
use strongroom_protocol::model::{ClassifierAlgorithm, ClassifierConfig};
use strongroom_protocol::plan::Plan;

impl JointModels {
    /// Returns one (location, lines) section per model.
    pub fn explain(&self, plan: &Plan, alignment: Alignment) -> Vec<(String, Vec<String>)> {
        let section = |model: &SharedModel| {
            (
                format_model_location(&plan.models[usize::from(model.model_index)]),
                model.explain(plan, alignment),
            )
        };
        self.0.iter().map(section).collect()
    }
}

impl SharedModel {
    fn explain(&self, plan: &Plan, alignment: Alignment) -> Vec<String> {
        let mut lines = match &self.strategy {
            TrainingStrategy::SingleOwner => {
                vec![format!(
                    "{} learns it from its own rows alone.",
                    format_party_names(plan, &self.holders)
                )]
            }
            TrainingStrategy::Itemsets(..) => self.explain_itemsets(plan, alignment),
            TrainingStrategy::Classifier(config, owners) => [
                self.explain_joins(plan, alignment),
                self.explain_values(plan, config, owners),
                self.explain_counts(plan, config, owners),
            ]
            .concat(),
        };
        let config = plan.models[usize::from(self.model_index)].spec.as_classifier();
        let contents = match (config.map(|config| config.algorithm), &self.strategy) {
            (Some(ClassifierAlgorithm::Tree), _) => {
                "the labels, each test with its threshold or categories, and each node's rows by \
                label"
            }
            (Some(_), _) => {
                "the labels, the thresholds between a number's bands, a hash of each category on \
                which guesses can be tested, and likelihoods that show the counts behind them"
            }
            (None, TrainingStrategy::SingleOwner) => {
                "the numbers of rows and of baskets, and every frequent itemset with its support"
            }
            (None, _) => {
                "the number of baskets, and every frequent itemset with its support, from which a \
                party can subtract its own baskets"
            }
        };
        lines.push(format!(
            "The whole model goes to {}, whatever the outputs select of it: {contents}.",
            format_party_names(plan, &self.users)
        ));
        lines.extend(config.map(|_| format!("More than {MAX_ROWS} training rows fail the job.")));
        lines
    }

    fn explain_itemsets(&self, plan: &Plan, alignment: Alignment) -> Vec<String> {
        let holders = format_party_names(plan, &self.holders);
        let first = format_party_names(plan, &self.holders[..1]);
        let alignment_line = match alignment {
            Alignment::Intersection => format!(
                "{holders} each learn which of their baskets each other one has too, whether or \
                not they pass a filter. Every party learns how many those are, and how many each \
                has."
            ),
            Alignment::SharedList => format!(
                "{holders} check that they have the same list of baskets. Every party learns its \
                length."
            ),
        };
        vec![
            alignment_line,
            format!(
                "{holders} learn how many baskets pass the filters, and the name of each item that \
                has 1/{} of the minimum support at one of them, frequent or not. {first} learns at \
                which.",
                self.holders.len()
            ),
            format!(
                "{holders} count sets of those items together, the shortest first, and learn which \
                are frequent. Nobody is told the support of one that is not."
            ),
            "Every party learns the frequent sets too, though only by the items' ranks in order \
            of value, and which of the parties that share any basket has each item."
                .into(),
        ]
    }

    fn explain_joins(&self, plan: &Plan, alignment: Alignment) -> Vec<String> {
        let keys = match alignment {
            Alignment::Intersection => {
                "learn which keys they have in common, and each one's key count to within 12.5%"
            }
            Alignment::SharedList => "check that they have the same list of keys",
        };
        let line = |parties| {
            format!(
                "{parties} {keys}, whether or not they pass a filter. Every party learns how many \
                are in common, and whose tables repeat a key."
            )
        };
        let joins =
            self.join_terms.iter().filter(|join_term| !join_term.operands[0].key.is_empty());
        let joins = BTreeSet::from_iter(
            joins.map(|join_term| format_party_names(plan, &join_term.list_parties())),
        );
        joins.into_iter().map(line).collect()
    }

    fn explain_values(
        &self,
        plan: &Plan,
        config: &ClassifierConfig,
        owners: &[Vec<u16>],
    ) -> Vec<String> {
        let leader = format_party_names(plan, &[select_leader(owners)]);
        let mut lines = vec![format!(
            "{leader} learns each party's distinct values of the label and of every feature, and \
            every party learns how many they are. More than {MAX_VALUES} in a column fail the job."
        )];
        lines.extend(self.join_terms.iter().any(|join_term| join_term.operands.len() > 1).then(
            || {
                "Each party learns which of its own values are in a training row, and every party \
            learns their ranks among all values."
                    .into()
            },
        ));
        let mut by_owners = BTreeMap::<BTreeSet<u16>, Vec<String>>::new();
        for (index, column) in list_training_columns(config).into_iter().enumerate() {
            let name = format!("`{}`", self.query.fields[usize::from(column)].name);
            by_owners
                .entry(owners.iter().map(|term_owners| term_owners[index]).collect())
                .or_default()
                .push(name);
        }
        for (owners, columns) in by_owners.into_iter().filter(|(owners, _)| owners.len() > 1) {
            let owners = format_party_names(plan, &Vec::from_iter(owners));
            let columns = columns.join(", ");
            lines.push(format!("{owners} all learn the distinct values of {columns}."));
        }
        lines
    }

    fn explain_counts(
        &self,
        plan: &Plan,
        config: &ClassifierConfig,
        owners: &[Vec<u16>],
    ) -> Vec<String> {
        let holders = format_party_names(plan, &self.holders);
        let leader = format_party_names(plan, &[select_leader(owners)]);
        let rows = match config.algorithm {
            ClassifierAlgorithm::Tree => "at every node that is tried, kept or not",
            _ => "among all the rows",
        };
        let mut lines = vec![format!(
            "{holders} count together how many rows have each label with each value of each \
            feature, {rows}. {leader} learns those counts, and so the model. It can subtract its \
            own rows from them, and a small count can reveal individual rows."
        )];
        if config.algorithm == ClassifierAlgorithm::Tree {
            lines.push(format!(
                "Deep in a tree the counts are small: from them and its own columns, {leader} can \
                infer the other parties' values in many rows."
            ));
            lines.push(
                "Every party learns the tests on the way to each node that is tried, and whether \
                any row there lacks a tested value. A value is given by its rank among its \
                feature's, so a party that has the feature can name it."
                    .into(),
            );
        }
        lines
    }
}
