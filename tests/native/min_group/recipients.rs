//! No recipient may supply a row, legacy key or model that a `min_group` output reads.

use super::{compile_job, create_pay_job};
use crate::assert_fails;
use strongroom_party::Contract;
use strongroom_protocol::privacy::PrivacyError;
use strongroom_tests::TestJob;

const TABLES: &str = r#"
name = "gym"
parties = ["gym", "insurer", "auditor"]
params.day = { type = "int", min = 0, max = 9 }
[tables.visits]
from = ["gym"]
columns = { visit = "int", member = "int", alias = "int", class = "int", day = "int", fee = "int", late = "boolean" }
[tables.claims]
from = ["insurer"]
columns = { person = "int", amount = "int", injury = "varchar(16)" }
[tables.notes]
from = ["gym", "insurer"]
columns = { person = "int", topic = "int" }
[views]
joined = "SELECT * FROM visits JOIN claims ON person = member"
[models]
clusters = { kind = "kmeans", k = 3, train = "SELECT fee, amount FROM joined" }
gym_clusters = { kind = "kmeans", k = 3, train = "SELECT fee AS amount FROM visits" }
lateness = { kind = "tree", label = "late", train = "SELECT amount, late FROM joined" }
severity = { kind = "tree", label = "severe", train = "SELECT injury, amount > 9 AS severe FROM claims" }
topics = { kind = "apriori", min_support = 0.1, train = "SELECT person AS basket, topic AS item FROM notes" }
"#;

const KEY: &str = "[legacy_keys]\nk = { from = 'gym', kind = 'tdes', applies_to = ['insurer'] }\n";

fn create_job(to: &str, of: &str, sql: &str) -> TestJob {
    let release = format!("release = {{ min_group = 4, of = '{of}' }}");
    TestJob::new(format!("{TABLES}[outputs.o]\nto = [{to}]\n{release}\nsql = '''{sql}'''\n"))
}

/// Asserts that the output `o` of `create(to)` compiles for the auditor, and that the compiler,
/// naming `cause`, and the card both reject it for the gym.
#[track_caller]
fn assert_rejected_for_gym(create: impl Fn(&str) -> TestJob, cause: &str) {
    for to in ["'gym'", "'auditor', 'gym'"] {
        assert_fails(compile_job(&create(to)), &format!("recipient `gym` supplies {cause}"));
    }
    let mut plan = compile_job(&create("'auditor'")).unwrap();
    let check = |plan: &strongroom_protocol::plan::Plan| {
        let values = [strongroom_protocol::types::Value::Int(1)];
        plan.clone().with_values(&values).unwrap().validate().unwrap().check_privacy().err()
    };
    assert_eq!(check(&plan), None);
    plan.outputs[0].to = vec![0];
    assert_eq!(check(&plan), Some(PrivacyError::RecipientInput));
}

#[test]
fn a_recipient_that_supplies_rows_is_rejected() {
    for sql in [
        // Groups that differ by one subject.
        "SELECT class, SUM(amount) FROM (SELECT DISTINCT class, person, amount FROM joined) t GROUP BY 1",
        "SELECT class, injury, COUNT(DISTINCT person) FROM joined GROUP BY 1, 2",
        // One subject weighted by repeated rows.
        "SELECT AVG(m) FROM (SELECT visit, person, MAX(amount) AS m FROM joined GROUP BY 1, 2) t",
        "SELECT COUNT(*) FROM visits JOIN (SELECT * FROM claims WHERE person IN (SELECT member FROM visits)) t ON person = member",
        "SELECT fee - day > 9, SUM(amount) FROM visits JOIN claims ON person = member::bigint GROUP BY 1",
        // A list of known members and one target.
        "SELECT COUNT(*) FROM claims WHERE person IN (SELECT member FROM visits)",
        "SELECT COUNT(*) FROM claims WHERE NOT EXISTS (SELECT * FROM visits WHERE member = person)",
        // The recipient's own values as a bit mask.
        "SELECT injury, SUM(fee) FROM joined GROUP BY 1",
        // Two runs that differ by one subject.
        "SELECT SUM(amount) FROM joined WHERE day <= $day",
        // Counts of NULLs, filters, and last-touch attribution.
        "SELECT class, COUNT(*), COUNT(amount) FROM joined GROUP BY 1",
        "SELECT SUM(amount), SUM(amount) FILTER (WHERE late) FROM joined",
        "SELECT class, SUM(amount) FROM (SELECT *, row_number() OVER (PARTITION BY person ORDER BY day) AS n FROM joined) t WHERE n = 1 GROUP BY 1",
    ] {
        assert_rejected_for_gym(
            |to| create_job(to, "claims.person", sql),
            "rows of table `visits`",
        );
    }
    // Invented subjects.
    let sql = "SELECT class, injury, COUNT(*) FROM joined GROUP BY 1, 2";
    assert_rejected_for_gym(|to| create_job(to, "visits.alias", sql), "rows of table `visits`");
    let sql = "SELECT topic, COUNT(*) FROM notes WHERE _party = 'insurer' GROUP BY 1";
    assert_rejected_for_gym(|to| create_job(to, "notes.person", sql), "rows of table `notes`");
}

#[test]
fn a_recipient_that_trains_a_model_is_rejected() {
    for (of, sql, model) in [
        (
            "claims.person",
            "SELECT prediction, AVG(amount) FROM predict(clusters, joined) GROUP BY 1",
            "clusters",
        ),
        (
            "claims.person",
            "SELECT prediction, COUNT(*) FROM predict(gym_clusters, claims) GROUP BY 1",
            "gym_clusters",
        ),
        ("claims.person", "SELECT * FROM rules(lateness)", "lateness"),
        ("notes.person", "SELECT * FROM itemsets(topics)", "topics"),
    ] {
        let cause = format!("rows or a legacy key that model `{model}` can depend on");
        assert_rejected_for_gym(|to| create_job(to, of, sql), &cause);
    }
}

#[test]
fn a_recipient_that_supplies_a_legacy_key_is_rejected() {
    let sql = "SELECT SUM(length(tdes_ecb_decrypt('k', injury))) FROM claims";
    let create =
        |to: &str| TestJob::new(create_job(to, "claims.person", sql).contract.clone() + KEY);
    assert_rejected_for_gym(create, "legacy key `k`");

    // The card attributes every key of the plan to every model, even if a later output uses it.
    let rules = "SELECT * FROM rules(severity)";
    compile_job(&create_job("'gym'", "claims.person", rules)).unwrap();
    let create = |to: &str| {
        let contract = create_job(to, "claims.person", rules).contract.clone() + KEY;
        TestJob::new(contract).with_output("p", "insurer", sql)
    };
    assert_rejected_for_gym(create, "rows or a legacy key that model `severity`");
}

#[test]
fn a_recipient_may_supply_a_table_that_the_query_does_not_read() {
    let job = create_pay_job("'client'", "SELECT SUM(amount) FROM pay");
    let outcome = job.with_output("p", "c", "SELECT COUNT(*) FROM list").run_native().unwrap();
    assert_eq!(outcome.get_table("o").to_lines(), ["270"]);
}

#[test]
fn the_recipient_error_precedes_every_other_rejection() {
    for sql in [
        "SELECT * FROM joined",
        "SELECT MAX(amount) FROM joined",
        "SELECT median(amount) FROM joined",
        "SELECT SUM(amount) FROM joined GROUP BY ROLLUP (class)",
        "SELECT COUNT(*), (SELECT MAX(fee) FROM visits) FROM claims",
        "SELECT stage, SUM(amount) FROM (SELECT 1 AS stage, * FROM joined UNION ALL SELECT 2, * FROM joined WHERE late) t GROUP BY 1",
    ] {
        let compile_for = |to| compile_job(&create_job(to, "claims.person", sql));
        assert_fails(compile_for("'gym'"), "recipient `gym` supplies");
        let error = compile_for("'auditor'").unwrap_err();
        assert!(error.contains("cannot protect") && !error.contains("supplies"), "{error}");
    }
}

#[test]
fn a_rejection_prints_the_lines_for_epsilon_and_for_rows() {
    let sql = "SELECT class, SUM(amount) FROM joined GROUP BY 1";
    let claims = "    [tables.claims]\n    privacy_unit = \"person\"\n";
    let visits = "    [tables.visits]\n    privacy_unit = \"member\"\n";
    let release = "    [outputs.o]\n    release = { epsilon = 1 }\n";
    // A table of the only recipient needs no privacy unit.
    for (to, units) in [("'gym'", claims.into()), ("'gym', 'auditor'", [visits, claims].concat())] {
        let job = create_job(to, "claims.person", sql);
        let error = compile_job(&job).unwrap_err();
        assert!(error.contains(&format!("write:\n{units}{release}")), "{error}");
        assert!(error.contains("promises nothing, write:\n    release = \"rows\"\n"), "{error}");
        assert!(error.ends_with("HAVING COUNT(DISTINCT person) >= 4."), "{error}");
    }

    let contract = create_job("'gym'", "claims.person", sql).contract.clone();
    let threshold = "release = { min_group = 4, of = 'claims.person' }";
    let noisy = contract
        .replace("[tables.claims]\n", claims)
        .replace(threshold, "release = { epsilon = 1 }");
    Contract::parse(&noisy).unwrap();
    let exact = contract
        .replace(threshold, "release = \"rows\"")
        .replace("GROUP BY 1", "GROUP BY 1 HAVING COUNT(DISTINCT person) >= 4");
    compile_job(&TestJob::new(exact)).unwrap();

    // An error in the SQL itself has no such help.
    let error = compile_job(&create_job("'gym'", "claims.person", "SELECT x")).unwrap_err();
    assert!(!error.contains("epsilon"), "{error}");
}
