//! The privacy checker, against the property that it is meant to prove.
//!
//! The plan counts the rows of any assembled query, at most one for each subject. If the checker
//! accepts it, removing a subject must change the count by at most 1. Both runs draw the same noise.

use super::host::LimitedPageStore;
use super::{plan_generator, rows};
use crate::input::{UnstructuredExt, generate_random_seeds};
use crate::messages::{read_plan, write_plan};
use crate::{CARD_HEAP_BYTES, FuzzTarget, run_with_heap_limit};
use arbitrary::Unstructured;
use strongroom_card::RESERVED_BYTES;
use strongroom_protocol::block::BlockLayout;
use strongroom_protocol::column::Batch;
use strongroom_protocol::expr::ColumnId;
use strongroom_protocol::link::PAGE_BYTES;
use strongroom_protocol::logical_plan::{Attribute, Operator, ScanSource};
use strongroom_protocol::plan::{Output, Plan};
use strongroom_protocol::privacy::{
    BudgetPeriod, ColumnNoise, ContributionLimits, EPSILON_UNIT, ExpectedError, GroupSelection,
    MULTIPLIER_FRACTION_BITS, Measure, Mechanism, NoisyAggregate, NoisyRelease, PrivacyCheckedPlan,
    PrivacyLoss, PrivacyPolicy, ReleaseRule, Statistic, TableProtection,
};
use strongroom_protocol::size_class::round_to_size_class;
use strongroom_protocol::types::{Type, Value, key_to_double};
use strongroom_query::QueryJob;

const ROW_COUNT: usize = 6;
const MEMORY: usize = CARD_HEAP_BYTES - RESERVED_BYTES;

const PROTECTED: TableProtection = TableProtection::PrivacyUnit(ColumnId(0));

fn generate_plan(input: &mut Unstructured) -> Plan {
    let (mut plan, rows) = plan_generator::generate_partitioned_rows(input);
    let loss = PrivacyLoss { epsilon: EPSILON_UNIT, delta: 0 };
    let protections = [PROTECTED, PROTECTED, TableProtection::Public, TableProtection::Undeclared];
    let tables = plan.tables.iter().map(|_| input.read_choice(&protections)).collect();
    plan.privacy = Some(PrivacyPolicy { budget: loss, period: BudgetPeriod::Total, tables });
    let noise_multiplier = 2 << MULTIPLIER_FRACTION_BITS;
    let measures = vec![Measure { statistic: Statistic::RowCount, value: None, noise_multiplier }];
    let release = NoisyRelease {
        loss,
        mechanism: Mechanism::Laplace,
        // No subject reaches the last limit, so nothing but the noise is random.
        limits: ContributionLimits {
            max_groups: 1,
            max_rows_per_group: 1,
            max_rows_per_subject: 250,
        },
        aggregates: vec![NoisyAggregate {
            rows,
            key_count: 0,
            groups: GroupSelection::Single,
            measures,
        }],
        columns: vec![ColumnNoise { expected_error: ExpectedError::Derived, margin: None }],
    };
    let count = Attribute { id: ColumnId(10_000), ty: Type::Double, nullable: true };
    let scan = Operator::Scan { source: ScanSource::NoisyAggregate(0), columns: vec![count] }
        .with_inputs([]);
    plan.outputs.push(Output {
        name: "o".into(),
        to: vec![1],
        routing: None,
        release: ReleaseRule::Noisy(Box::new(release)),
        query: plan_generator::build_query(scan, &[count]),
        sort_columns: Vec::new(),
        order: Vec::new(),
        max_rows: None,
    });
    plan
}

/// `None` if the host stopped the job.
fn compute_count(plan: &PrivacyCheckedPlan, batches: &[Batch], memory: usize) -> Option<f64> {
    let pack_input = |(input, batch)| {
        let bytes = rows::encode_blocks(&plan.get_input_layout(input), batch);
        let page_count = round_to_size_class((bytes.len() / PAGE_BYTES) as u64) as u32;
        (bytes, page_count)
    };
    let inputs: Vec<_> = plan.inputs.iter().zip(batches).map(pack_input).collect();
    let input_pages = &Vec::from_iter(inputs.iter().map(|(_, page_count)| *page_count));
    let job = QueryJob {
        plan,
        input_pages,
        memory_bytes: memory,
        model_seeds: &[],
        card_count: 1,
        secret: [0; 32],
    };
    let mut host = LimitedPageStore::default();
    for (bytes, page_count) in &inputs {
        host.store.add_input(bytes, *page_count);
    }
    let outcome =
        run_with_heap_limit(CARD_HEAP_BYTES, || strongroom_query::run_job(&job, &mut host)).ok()?;
    let stored = &outcome.outputs[0];
    let layout =
        BlockLayout::new(&plan.outputs[0].get_released_attributes(), stored.size.text_capacity);
    let block = &host.store.read_output(stored)[..layout.get_block_bytes()];
    match layout.decode(block).expect("the block is well formed").columns[0].value(0) {
        Value::Int(key) => Some(key_to_double(key as i64)),
        other => panic!("the count is {other:?}"),
    }
}

fn check_sensitivity(bytes: &[u8]) -> Option<()> {
    let input = &mut Unstructured::new(bytes);
    let rng = &mut input.read_rng();
    let plan = read_plan(&mut Unstructured::new(&write_plan(&generate_plan(input))))?;
    let create_batch =
        |input| rows::generate_batch(&plan.get_input_attributes(input), ROW_COUNT, false, rng);
    let batches: Vec<Batch> = plan.inputs.iter().map(create_batch).collect();
    // A spill shuffles each subject's rows, which can change the count, so this run only must not panic.
    compute_count(&plan, &batches, 0);
    let count = compute_count(&plan, &batches, MEMORY)?;
    // Input and table indexes are equal in an assembled plan.
    let protections = &plan.privacy.as_ref()?.tables;
    let protected =
        batches.iter().zip(protections).filter(|(_, protection)| **protection == PROTECTED);
    for subject in protected.flat_map(|(batch, _)| [0, 1].map(|row| batch.columns[0].value(row))) {
        let remove_subject = |(batch, protection): (&Batch, &TableProtection)| {
            let is_kept = |&row: &u32| {
                *protection != PROTECTED || batch.columns[0].value(row as usize) != subject
            };
            let kept = Vec::from_iter((0..batch.rows as u32).filter(is_kept));
            Batch::new(kept.len(), batch.columns.iter().map(|column| column.gather(&kept)))
        };
        let neighbour: Vec<Batch> = batches.iter().zip(protections).map(remove_subject).collect();
        let neighbour_count = compute_count(&plan, &neighbour, MEMORY)?;
        assert!((count - neighbour_count).abs() <= 1.0, "{count} and {neighbour_count}: {plan:?}");
    }
    Some(())
}

/// The input is a seed for the rows, and the choices that make a plan.
pub const PRIVACY: FuzzTarget = FuzzTarget {
    name: "privacy",
    run: |input| check_sensitivity(input).is_some(),
    seeds: |_| generate_random_seeds(2000, 300),
};
