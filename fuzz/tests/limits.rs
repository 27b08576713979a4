//! Plans at and beyond the limits, which are too large for a fuzzer to find. Each either runs
//! within the card's heap or is rejected before it runs.

use strongroom_fuzz::find_target;
use strongroom_party::{Contract, compile};
use strongroom_protocol::agreement::Agreement;
use strongroom_protocol::expr::Expr;
use strongroom_protocol::logical_plan::{LogicalPlan, Operator};
use strongroom_protocol::message::{RunInputs, encode};
use strongroom_protocol::plan::Plan;
use strongroom_protocol::types::Value;
use strongroom_tests::TestJob;

const TABLE: &str = "name = 'limits'\nparties = ['a']\n\
    params.p = { type = 'varchar(10000)', min = 'a', max = 'z' }\n\
    tables.t = { from = ['a'], columns = { id = 'int', s = 'varchar(10000)', c = 'varchar(1)' } }\n";

fn compile_plan(extra_toml: &str, sql: &str) -> Result<Plan, String> {
    let job = TestJob::new(TABLE.to_string() + extra_toml).with_output("o", "a", sql);
    compile(&Contract::parse(&job.contract)?).map_err(|error| error.to_string())
}

/// Views `v0` to `v{last}`. Each after the first is `next`, with `@` replaced by the previous view.
fn build_view_chain(first: &str, next: &str, last: usize) -> String {
    let view =
        |index| format!("v{} = \"{}\"\n", index + 1, next.replace('@', &format!("v{index}")));
    format!("[views]\nv0 = \"{first}\"\n") + &(0..last).map(view).collect::<String>()
}

fn join_items(count: usize, separator: &str, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(separator)
}

/// Whether the plan completes. `spills` sets the memory budget to 0.
fn runs_to_completion(plan: &Plan, spills: bool) -> bool {
    runs_with_settings(plan, [spills.into(), 0, 0, 0, 0, 0, 0, 0])
}

fn runs_with_settings(plan: &Plan, settings: [u8; 8]) -> bool {
    let input = [&settings[..], &encode(&(plan, vec![Value::Text("b".into())]))].concat();
    (find_target("compiled").unwrap().run)(&input)
}

#[track_caller]
fn assert_rejected(plan: Result<Plan, String>, expected_message: &str) {
    let error = plan.map(drop).unwrap_err();
    assert!(error.contains(expected_message), "{error}");
}

#[test]
fn each_table_of_a_join_counts_as_a_nested_step() {
    let joins = join_items(60, " ", |index| {
        format!("JOIN (SELECT {index} AS k) u{index} ON id <> u{index}.k")
    });
    let next = format!("SELECT id FROM @ {joins} UNION ALL SELECT 1");
    let nested = |last| {
        compile_plan(
            &build_view_chain("SELECT id FROM t", &next, last),
            &format!("SELECT * FROM v{last}"),
        )
    };
    assert!(runs_to_completion(&nested(2).unwrap(), false));
    assert_rejected(nested(3), "more than 150 nested steps");
}

#[test]
fn the_text_that_a_query_computes_is_limited() {
    let greatest = |count| {
        let texts = join_items(count, ", ", |index| format!("repeat(c, {})", 10_000 - index));
        compile_plan("", &format!("SELECT length(greatest({texts})) FROM t"))
    };
    assert!(runs_to_completion(&greatest(99).unwrap(), false));
    assert_rejected(greatest(101), "characters of computed text");
    let maxima =
        join_items(101, " UNION ALL ", |_| "SELECT max(s) FROM (SELECT s FROM t LIMIT 1) q".into());
    assert_rejected(compile_plan("", &maxima), "characters of computed text");
}

#[test]
fn the_copies_of_a_parameter_are_limited() {
    let uses = |count| {
        compile_plan(
            "",
            &format!("SELECT greatest(s, {}) FROM t", join_items(count, ", ", |_| "$p".into())),
        )
    };
    assert!(runs_to_completion(&uses(10).unwrap(), false));
    assert_rejected(uses(11), "uses of text parameters");
}

#[test]
fn a_joins_keys_are_limited() {
    let keys = join_items(4, " AND ", |index| format!("left(a.s, {}) = b.c", 10_000 - index));
    assert_rejected(
        compile_plan("", &format!("SELECT 1 FROM t a JOIN t b ON {keys}")),
        "join's keys",
    );
}

#[test]
fn a_cross_validation_counts_its_models_steps_again() {
    let model = |index: usize| {
        let before = format!("cross_validate(m{}, 2)", index.wrapping_sub(1));
        let rows = format!("SELECT id, c FROM {}", if index == 0 { "t" } else { &before });
        let rows = join_items(4, " UNION ALL ", |_| rows.clone());
        format!("models.m{index} = {{ kind = 'tree', label = 'c', train = '{rows}' }}\n")
    };
    let models = join_items(16, "", model);
    assert_rejected(
        compile_plan(&models, "SELECT id FROM cross_validate(m15, 2)"),
        "more than 4000 steps",
    );
}

#[test]
fn repeated_sort_key_is_stored_once() {
    fn repeat_keys(rel: &mut LogicalPlan) {
        if let Operator::SortLimit { order, .. } = &mut rel.operator {
            *order = order.repeat(5000);
        }
        rel.inputs.iter_mut().for_each(repeat_keys);
    }
    let mut plan =
        compile_plan("", "SELECT length(s) FROM (SELECT s FROM t ORDER BY s LIMIT 2) q").unwrap();
    repeat_keys(&mut plan.outputs[0].query.root);
    assert!(runs_to_completion(&plan, true));
}

#[test]
fn long_pipeline_of_wide_rows_has_bounded_memory() {
    let first = "SELECT a.id, a.s FROM (SELECT id, lpad('', 10000, '😀') AS s FROM t) a, t b";
    let next = "SELECT id, reverse(s) AS s FROM @ UNION ALL SELECT 1, ''";
    let plan = compile_plan(&build_view_chain(first, next, 60), "SELECT max(s) FROM v60").unwrap();
    let peak = allocation_counter::measure(|| assert!(runs_to_completion(&plan, false))).bytes_max;
    assert!(peak < 8 << 20, "{peak} bytes");
}

#[test]
fn nan_is_rejected_before_training() {
    let model = "tables.u = { from = ['a'], columns = { f = 'double', y = 'boolean' } }\n\
        models.m = { kind = 'tree', label = 'y', train = 'SELECT * FROM u' }";
    let plan = compile_plan(model, "SELECT * FROM rules(m)").unwrap();
    let [valid_rows, out_of_range_rows] = [0, 3].map(|mode| [0, mode, 7, 0, 0, 0, 0, 0]);
    assert!(runs_with_settings(&plan, valid_rows));
    assert!(!runs_with_settings(&plan, out_of_range_rows));
}

/// Whether a complete job succeeds after `alter` modifies the agreement and the parties'
/// `RunInputs`.
fn job_succeeds(parties: usize, alter: impl FnOnce(&mut Agreement, &mut [RunInputs])) -> bool {
    let job = find_target("job").unwrap();
    let mut plan = compile_plan("", "SELECT id FROM t").unwrap();
    plan.parties.resize(parties, "b".into());
    let ((mut agreement, mut offers), _): ((_, Vec<_>), _) =
        postcard::take_from_bytes(&(job.seeds)(&[plan])[0]).unwrap();
    alter(&mut agreement, &mut offers);
    (job.run)(&encode(&(agreement, offers)))
}

#[test]
fn a_job_has_at_most_64_parties() {
    assert!(job_succeeds(64, |_, _| ()) && !job_succeeds(65, |_, _| ()));
}

#[test]
fn the_longest_messages_do_not_fill_the_heap() {
    for nulls in [30_000, 250_000] {
        assert!(!job_succeeds(64, |_, offers| {
            offers.iter_mut().for_each(|offer| offer.parameters = vec![Value::Null; nulls]);
        }));
    }
    for (conditions, fits) in [(19_000, true), (42_000, false)] {
        let succeeds = job_succeeds(1, |agreement, _| {
            let rel = &mut agreement.plan.outputs[0].query.root;
            *rel =
                Operator::Filter(vec![Expr::boolean(true); conditions]).with_inputs([rel.clone()]);
        });
        assert_eq!(succeeds, fits);
    }
}
