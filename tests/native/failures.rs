//! A data error reaches only the recipients of the outputs that derive from where it arose.

use crate::assert_fails;
use std::fs;
use strongroom_host_driver::Options;
use strongroom_party::audit::verify_results;
use strongroom_party::session::Released;
use strongroom_party::source::{Settings, Supply};
use strongroom_party::{Contract, Inputs, Results, compile};
use strongroom_sdk::local_job::LocalJob;
use strongroom_tests::card::NativeCard;
use strongroom_tests::job::{CARD_MEMORY, with_native_cards};
use tempfile::TempDir;

const TABLE: &str = "name = 'n'\nparties = ['owner', 'affected', 'other']\n\
    [tables.t]\nfrom = ['owner']\ncolumns = { id = 'int not null', size = 'int', bad = 'boolean' }\n";

const MODEL: &str = "[models.m]\nkind = 'costing'\nlabel = 'bad'\ncost = 'cost'\nrounds = 2\n\
    train = 'SELECT id, bad, size - 1 AS cost FROM t'\n";

fn format_output(name: &str, to: &str, sql: &str) -> String {
    format!("[outputs.{name}]\nto = [{to}]\nrelease = 'rows'\nsql = '{sql}'\nmax_rows = 200\n")
}

/// `risky` goes to one party, between two outputs that cannot fail and go to two.
fn build_contract(terms: &str, risky_sql: &str) -> String {
    let safe = |name| format_output(name, "'affected', 'other'", "SELECT id FROM t WHERE id < 3");
    let risky = format_output("risky", "'affected'", risky_sql);
    format!("{TABLE}{terms}{}{risky}{}", safe("before"), safe("after"))
}

/// 100 rows, of which one has this `size`.
fn build_csv(size: i32) -> String {
    let row = |id| format!("{id},{},{}\n", if id == 50 { size } else { 2 }, id % 3 == 0);
    format!("id,size,bad\n{}", (0..100).map(row).collect::<String>())
}

struct JobObservation {
    /// Each party's error messages.
    errors: Vec<Vec<String>>,
    released: Vec<Released>,
    trace: String,
    directory: TempDir,
}

impl JobObservation {
    fn read_output(&self, party: &str, name: &str) -> Option<String> {
        fs::read_to_string(self.directory.path().join(party).join(format!("{name}.csv"))).ok()
    }
}

fn run_in_directory(
    directory: TempDir,
    contract: &str,
    csv: &str,
    worker_count: u8,
) -> JobObservation {
    let contract = Contract::parse(contract).unwrap();
    let plan = compile(&contract).unwrap();
    let path = directory.path().join("t.csv");
    fs::write(&path, csv).unwrap();
    let table_reader = Supply::file(path, Settings::default());
    let mut inputs =
        [0, 1, 2].map(|party| Inputs::prepare(&plan, &[], party, |_| &table_reader).unwrap());
    let mut results: Vec<_> =
        plan.parties.iter().map(|party| Results::new(directory.path(), party)).collect();
    let mut trace = Vec::new();
    let workers = &mut Vec::from_iter((1..=worker_count).map(NativeCard::new_worker));
    let job = with_native_cards(CARD_MEMORY, workers, &mut |card| {
        let mut local_run = LocalJob::new(&contract, &plan, &[], card.attestation).unwrap();
        local_run.set_workers(card.workers.iter().map(|worker| worker.1).collect());
        let links: Vec<_> = card.workers.iter().map(|worker| worker.0).collect();
        let model_directory = Some(directory.path().into());
        let options = Options { trace: Some(&mut trace), model_directory, ..Options::default() };
        local_run.run_to_completion(card.link, &links, options, &mut inputs, &mut results).unwrap()
    });
    Results::commit(results).unwrap();
    let list_errors = |released: &Released| {
        let errors = released.list_errors(&plan);
        assert_eq!(released.verdict(&plan).is_ok(), errors.is_empty());
        errors.iter().map(ToString::to_string).collect()
    };
    JobObservation {
        errors: job.released.iter().map(list_errors).collect(),
        released: job.released,
        trace: String::from_utf8(trace).unwrap(),
        directory,
    }
}

fn run_contract(contract: &str, csv: &str, worker_count: u8) -> JobObservation {
    run_in_directory(TempDir::new().unwrap(), contract, csv, worker_count)
}

#[track_caller]
fn assert_only_risky_failed(observed: &JobObservation, expected: &str) {
    let [owner, affected, other] = &observed.errors[..] else { panic!("expected three parties") };
    assert!(owner.is_empty() && other.is_empty(), "{:?}", observed.errors);
    assert!(affected.len() == 1 && affected[0].starts_with(expected), "{affected:?}");
    assert_eq!(observed.read_output("affected", "risky"), None);
    for party in ["affected", "other"] {
        for name in ["before", "after"] {
            assert_eq!(observed.read_output(party, name).unwrap(), "id\n0\n1\n2\n");
        }
        verify_results(&observed.directory.path().join(party)).unwrap();
    }
}

#[test]
fn a_data_error_reaches_only_its_outputs_recipients_and_changes_no_traffic() {
    for (terms, sql, expected) in [
        (
            "",
            "SELECT SUM(10 / (a.size + b.size)) FROM t a JOIN t b USING (id)",
            "output `risky`: a division by zero",
        ),
        ("", "SELECT 10 / size FROM t", "output `risky`: a query on table `t`: a division by zero"),
        (MODEL, "SELECT SUM(score) FROM predict(m, t)", "output `risky`: model `m`: "),
    ] {
        for worker_count in [0, 2] {
            let contract = build_contract(terms, sql);
            let succeeded = run_contract(&contract, &build_csv(2), worker_count);
            assert!(succeeded.errors.concat().is_empty(), "{:?}", succeeded.errors);
            assert!(succeeded.read_output("affected", "risky").is_some());
            // The same directory, so that the earlier run's file has to be removed.
            let failed =
                run_in_directory(succeeded.directory, &contract, &build_csv(0), worker_count);
            assert_only_risky_failed(&failed, expected);
            assert!(succeeded.trace == failed.trace, "{sql} with {worker_count} workers");
        }
    }
}

#[test]
fn partition_overflow_fails_only_the_outputs_that_read_it() {
    let grouped = "SELECT id, SUM(size) FROM t GROUP BY id ORDER BY id LIMIT 1";
    let contract = build_contract("max_rows_per_key = { id = 1 }\n", grouped)
        + &format_output("again", "'affected'", grouped)
        + &format_output("dealt", "'other'", "SELECT id, size FROM t ORDER BY 1, 2 LIMIT 1");
    let rows: String = (0..20_000).map(|id| format!("{},1,\n", id.min(9))).collect();
    let observed = run_contract(&contract, &format!("id,size,bad\n{rows}"), 2);
    let failed = observed.released[1].failed_outputs.iter().map(|(name, _)| &name[..]);
    assert_eq!(Vec::from_iter(failed), ["risky", "again"]);
    assert!(observed.errors[0].is_empty() && observed.errors[2].is_empty());
    assert_eq!(observed.read_output("other", "dealt").unwrap(), "id,size\n0,1\n");
}

#[test]
fn a_check_that_fails_or_has_an_error_fails_every_party_and_hides_other_errors() {
    for (check, expected) in [
        ("SELECT MIN(size) > 0 FROM t", "check `c`: it does not hold"),
        ("SELECT COUNT(*) > 0 FROM t WHERE 10 / size > 0", "a query on table `t`: a division"),
    ] {
        let terms = format!("[checks]\nc = '{check}'\n");
        let observed =
            run_contract(&build_contract(&terms, "SELECT 10 / size FROM t"), &build_csv(0), 0);
        for errors in &observed.errors {
            assert!(errors.len() == 1 && errors[0].starts_with(expected), "{errors:?}");
        }
        assert_eq!(observed.read_output("other", "before").unwrap(), "id\n");
    }
}

#[test]
fn stored_model_failure_is_reported_to_its_trainers() {
    let contract = build_contract(&format!("{MODEL}keep = true\n"), "SELECT 1");
    let observed = run_contract(&contract, &build_csv(0), 0);
    assert!(observed.errors[0][0].starts_with("model `m`: "), "{:?}", observed.errors);
    assert!(observed.released[0].summary.models.is_empty());
    assert!(observed.errors[1].is_empty() && observed.errors[2].is_empty());
}

#[test]
fn an_owners_error_does_not_fail_a_noisy_output() {
    let terms = "privacy_unit = 'id'\n[outputs.noisy]\nto = ['other']\nrelease = { epsilon = 1 }\n\
        sql = 'SELECT COUNT(*) AS n FROM t WHERE 10 / size > 0'\n";
    let contract = Contract::parse(&build_contract(terms, "SELECT 1")).unwrap();
    let plan = compile(&contract).unwrap();
    // The planner's filter cannot fail. This owner evaluates one that can.
    let exact = terms.replace("{ epsilon = 1 }", "'rows'").replace("COUNT(*) AS n", "id");
    let exact = compile(&Contract::parse(&build_contract(&exact, "SELECT 1")).unwrap()).unwrap();
    let mut altered = plan.clone();
    altered.inputs[0].filter = exact.inputs[0].filter.clone();
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("t.csv"), build_csv(0)).unwrap();
    let table_reader = Supply::file(directory.path().join("t.csv"), Settings::default());
    let mut inputs =
        [0, 1, 2].map(|party| Inputs::prepare(&altered, &[], party, |_| &table_reader).unwrap());
    assert!(inputs[0].get_statuses()[0].error.is_some());
    let mut results = [(); 3].map(|()| Results::new(directory.path(), "party"));
    with_native_cards(CARD_MEMORY, &mut [], &mut |card| {
        let local_run = LocalJob::new(&contract, &plan, &[], card.attestation).unwrap();
        local_run.run(card.link, Options::default(), &mut inputs, &mut results).unwrap()
    });
    let [intervals] = results[2].get_intervals() else { panic!("expected one noisy output") };
    // Laplace noise of scale 1 is within 3 of zero in 95% of runs.
    let half_width = intervals.columns[0].max_half_width.unwrap();
    assert!((2.5..4.0).contains(&half_width), "{half_width}");
}

#[test]
fn audit_rejects_a_file_for_a_failed_output() {
    let observed = run_contract(&build_contract("", "SELECT 10 / size FROM t"), &build_csv(0), 0);
    let directory = observed.directory.path().join("affected");
    verify_results(&directory).unwrap();
    fs::write(directory.join("risky.csv"), "").unwrap();
    let audit = verify_results(&directory).map(drop).map_err(|error| error.to_string());
    assert_fails(audit, "risky.csv: it differs from what the card released");
}

#[test]
fn a_check_across_parties_cannot_read_a_table_with_a_privacy_unit() {
    let compile_with = |unit: &str, terms: &str| {
        let contract = format!(
            "name = 'n'\nparties = ['a', 'b']\n\
             outputs.o = {{ to = ['a'], release = 'rows', sql = 'SELECT 1' }}\n\
             tables.list = {{ from = ['a'], columns.id = 'int' }}\n\
             tables.people = {{ from = ['b'], columns = {{ id = 'int', x = 'boolean' }}{unit} }}\n\
             models.m = {{ kind = 'tree', label = 'x', train = 'SELECT * FROM people' }}\n\
             {terms}"
        );
        compile(&Contract::parse(&contract).unwrap()).map(drop).map_err(|error| error.to_string())
    };
    let unit = ", privacy_unit = 'id'";
    for sql in [
        "SELECT COUNT(*) > 50 FROM list JOIN people USING (id)",
        "SELECT bool_or(prediction) FROM predict(m, list)",
    ] {
        let check = format!("checks.c = '{sql}'");
        assert_eq!(compile_with("", &check), Ok(()));
        assert_fails(compile_with(unit, &check), "table `people` has a `privacy_unit`");
    }
    assert_eq!(compile_with(unit, "checks.c = 'SELECT COUNT(*) > 50 FROM people'"), Ok(()));

    let pooled = |key: &str| {
        format!("tables.pool = {{ from = ['a', 'b'], columns.id = 'int', unique = {key}{unit} }}\n")
    };
    assert_fails(compile_with("", &pooled("'id'")), "add `_party` to the table's `unique`");
    let by_party = pooled("['_party', 'id']");
    assert_eq!(compile_with("", &by_party), Ok(()));
    let count = "checks.c = 'SELECT COUNT(DISTINCT id) > 50 FROM pool'";
    assert_fails(compile_with("", &(by_party + count)), "check `c` reads the data of `a`, `b`");
}
