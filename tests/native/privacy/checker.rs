//! The card refuses a signed plan that skips any step of the planner's rewrite.

use super::{Dataset, create_job, get_release};
use crate::assert_fails;
use strongroom_protocol::expr::{ColumnId, Expr};
use strongroom_protocol::link::JobError;
use strongroom_protocol::logical_plan::{LogicalPlan, Operator};
use strongroom_protocol::plan::Plan;
use strongroom_protocol::privacy::{
    GroupSelection, NoisyAggregate, PrivacyError, Statistic, ValueBounds,
};
use strongroom_tests::engine::PreparedJob;
use strongroom_tests::job::{CARD_MEMORY, with_native_card};

const SQL: &str = "SELECT age, count(*) AS n, sum(income) AS total FROM people GROUP BY age";

fn get_aggregate(plan: &mut Plan) -> &mut NoisyAggregate {
    &mut get_release(plan).aggregates[0]
}

fn visit_partitions(rel: &mut LogicalPlan, visit: &mut dyn FnMut(&mut LogicalPlan)) {
    match rel.operator {
        Operator::PartitionBySubject(_) => visit(rel),
        _ => rel.inputs.iter_mut().for_each(|input| visit_partitions(input, visit)),
    }
}

fn remove_partitions(rel: &mut LogicalPlan) {
    visit_partitions(rel, &mut |rel| *rel = rel.inputs.remove(0));
}

type Mutation = (&'static str, PrivacyError, fn(&mut Plan));

const MUTATIONS: &[Mutation] = &[
    ("less noise", PrivacyError::InsufficientNoise, |plan| {
        let measure = &mut get_aggregate(plan).measures[0];
        measure.noise_multiplier -= measure.noise_multiplier / 100;
    }),
    ("no noise", PrivacyError::Malformed, |plan| {
        get_aggregate(plan).measures[0].noise_multiplier = 0
    }),
    ("less noise in the bounds", PrivacyError::InsufficientNoise, |plan| {
        for measure in &mut get_aggregate(plan).measures {
            if let Statistic::Moments {
                bounds: ValueBounds::Estimated { noise_multiplier }, ..
            } = &mut measure.statistic
            {
                *noise_multiplier /= 2;
            }
        }
    }),
    ("more groups", PrivacyError::InsufficientNoise, |plan| {
        get_release(plan).limits.max_groups += 1
    }),
    ("more rows", PrivacyError::InsufficientNoise, |plan| {
        get_release(plan).limits.max_rows_per_group += 1
    }),
    ("a lower threshold", PrivacyError::InsufficientNoise, |plan| {
        let GroupSelection::Threshold { min_count } = &mut get_aggregate(plan).groups else {
            panic!("expected a threshold");
        };
        *min_count -= 1;
    }),
    ("no threshold", PrivacyError::Malformed, |plan| {
        get_aggregate(plan).groups = GroupSelection::Single
    }),
    ("protected keys as public keys", PrivacyError::UnaggregatedRows, |plan| {
        let mut keys = get_aggregate(plan).rows.clone();
        remove_partitions(&mut keys.root);
        keys.columns.truncate(1);
        keys.fields.truncate(1);
        get_aggregate(plan).groups = GroupSelection::Public(keys);
    }),
    ("an aggregate twice", PrivacyError::InsufficientNoise, |plan| {
        let aggregate = get_aggregate(plan).clone();
        get_release(plan).aggregates.push(aggregate);
    }),
    ("a smaller charge", PrivacyError::InsufficientNoise, |plan| {
        get_release(plan).loss.epsilon /= 2
    }),
    ("a charge above the budget", PrivacyError::BudgetExceeded, |plan| {
        get_release(plan).loss.epsilon += 1
    }),
    ("no aggregate", PrivacyError::UnaggregatedRows, |plan| {
        let mut rows = get_aggregate(plan).rows.clone();
        remove_partitions(&mut rows.root);
        let columns = &mut get_release(plan).columns;
        *columns = vec![columns[0]; rows.columns.len()];
        plan.outputs[0].query = rows;
    }),
    ("no partitions", PrivacyError::MixedSubjects, |plan| {
        remove_partitions(&mut get_aggregate(plan).rows.root)
    }),
    ("a limit across subjects", PrivacyError::MixedSubjects, |plan| {
        let rel = &mut get_aggregate(plan).rows.root;
        *rel = Operator::SortLimit { order: Vec::new(), offset: 0, limit: Some(5) }
            .with_inputs([rel.clone()]);
    }),
    ("another column as the subject", PrivacyError::WrongSubject, |plan| {
        visit_partitions(&mut get_aggregate(plan).rows.root, &mut |rel| {
            let nodes =
                rel.get_attributes().into_iter().map(|attr| Operator::PartitionBySubject(attr.id));
            rel.operator =
                nodes.rev().find(|node| *node != rel.operator).unwrap_or(rel.operator.clone());
        });
    }),
    ("a subject that its owner computes", PrivacyError::WrongSubject, |plan| {
        let input = plan.inputs.iter_mut().find(|input| input.table == 0).unwrap();
        let income = Expr::column(ColumnId(4), input.columns[0].ty());
        input.columns[0] = income;
    }),
];

#[test]
fn card_rejects_each_mutated_plan_before_reading_a_row() {
    let job = Dataset::generate(20, 4).attach_to(create_job("epsilon = 1", SQL));
    job.run_native().unwrap();
    let compiled = PreparedJob::new(&job).plan;
    for (name, expected, mutate) in MUTATIONS {
        let mut plan = Plan::clone(&compiled);
        mutate(&mut plan);
        let valid = plan.clone().validate().unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!(valid.check_privacy().err(), Some(*expected), "{name}");
        let (outcome, result) = with_native_card(CARD_MEMORY, |card| {
            job.try_run_on(&card, Default::default(), |local_run| {
                local_run
                    .signers
                    .iter_mut()
                    .for_each(|(_, agreement)| agreement.plan = plan.clone());
            })
        });
        assert_fails(result, &JobError::Privacy.to_string());
        assert!(!outcome.trace.contains("ask 8\n"), "{name}");
    }
}
