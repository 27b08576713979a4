//! `strongroom run`, `demo` and `report`, end to end.

use crate::{create_command, list_files, run_job, try_run_job};
use strongroom_tests::sqlite::SqliteOracle;
use strongroom_tests::workloads::{self, JOIN_SQL};
use strongroom_tests::{TestJob, TextTable};

const CONTRACT: &str = r#"
name = "small"
parties = ["a", "b", "regulator"]
tables.t = { from = ["a", "b"], columns = { k = "int", note = "varchar(12)", day = "date" } }
"#;

fn build_small_job(sql: &str) -> TestJob {
    let job = TestJob::new(CONTRACT).with_output("result", "regulator", sql);
    job.with_csv("t@a", "k,note,day\n0,=1+1,2024-02-29\n2,\"x,\"\"y\"\"\",\n")
        .with_csv("t@b", "day,k,note\n1999-12-31,,-5\n")
}

#[test]
fn demo_runs_without_data_and_model_is_profitable() {
    let directory = tempfile::tempdir().unwrap();
    let output =
        create_command().args(["demo", "--out", "demo"]).current_dir(&directory).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(String::from_utf8_lossy(&output.stdout).contains("emulated"));
    let profit = TextTable::read(directory.path().join("demo/results/loans/profit.csv"));
    assert!(profit.get_number("with_model") > profit.get_number("lending_to_everybody").max(0.0));

    let path = directory.path().join("demo/results/loans/report.html");
    let page = std::fs::read_to_string(&path).unwrap();
    for css_class in ["status verified", "alerts", "tree", "confusion", "curve"] {
        assert!(page.contains(&format!("class=\"{css_class}")), "{css_class}");
    }
    let permissions = path.metadata().unwrap().permissions();
    assert_eq!(std::os::unix::fs::PermissionsExt::mode(&permissions) & 0o777, 0o600);
}

#[test]
fn report_of_modified_results_has_warning_and_fails() {
    let run_output = run_job(&build_small_job("SELECT * FROM t"), &[]);
    let run_report =
        || create_command().arg("report").arg(run_output.get_output_directory()).output().unwrap();
    assert!(run_report().status.success());
    std::fs::write(run_output.get_output_directory().join("regulator/result.csv"), "k\n7\n")
        .unwrap();
    let output = run_report();
    let expected_message = "result.csv: it differs from what the card released";
    assert!(
        !output.status.success()
            && String::from_utf8_lossy(&output.stderr).contains(expected_message)
    );
    let page =
        std::fs::read_to_string(run_output.get_output_directory().join("regulator/report.html"))
            .unwrap();
    assert!(page.contains(expected_message));
}

#[test]
fn results_reach_only_recipients_and_formulas_are_escaped() {
    let run_output = run_job(&build_small_job("SELECT * FROM t"), &[]);
    assert_eq!(
        list_files(&run_output.get_output_directory()),
        ["regulator/receipt.bin", "regulator/result.csv"]
    );
    let contents =
        std::fs::read_to_string(run_output.get_output_directory().join("regulator/result.csv"))
            .unwrap();
    assert_eq!(
        contents,
        "k,note,day,_party\n0,'=1+1,2024-02-29,a\n2,\"x,\"\"y\"\"\",,a\n,-5,1999-12-31,b\n"
    );
}

#[test]
fn failure_reports_cause_and_writes_no_file() {
    let build_valid_job = || build_small_job("SELECT k FROM t");
    let mut missing_input_job = build_valid_job();
    missing_input_job.files.pop();
    for (job, extra_arguments, expected_message) in [
        (
            build_small_job("SELECT 6 / MIN(k) FROM t"),
            "--seed=1",
            "output `result`: a division by zero",
        ),
        (
            build_small_job("SELECT nope FROM t"),
            "--seed=1",
            "there is no column `nope`; did you mean `note`?",
        ),
        (
            build_valid_job().with_csv("t@b", "k,note,day\n1,,\nx,,\n"),
            "--seed=1",
            "line 3: column `k`",
        ),
        (missing_input_job, "--seed=1", "add --data t@b=FILE"),
        (build_valid_job(), "--data=t=x.csv", "write t@PARTY=FILE"),
        (build_valid_job(), "--board=ppc", "choose bamboo or ref405ep"),
    ] {
        let run_output = try_run_job(&job, &[extra_arguments]);
        assert!(
            !run_output.output.status.success()
                && run_output.get_stderr().contains(expected_message),
            "{expected_message}: {}",
            run_output.get_stderr()
        );
        assert_eq!(list_files(&run_output.get_output_directory()), [""; 0]);
    }
}

#[test]
fn routed_output_respects_recipient_and_parameter() {
    let mut job = build_small_job("SELECT 1").with_output(
        "own",
        "a",
        "SELECT _party, note FROM t WHERE day <= $day",
    );
    job.contract = job.contract.replace("to = [\"a\"]", "to = ['a', 'b']\nonly_rows_of = '_party'");
    job.contract += "[params]\nday = { type = 'date', min = 1999-01-01, max = 2030-01-01 }";
    let run_output = run_job(&job, &["--param", "day=2000-01-01"]);
    assert_eq!(
        (
            run_output.read_table("a/own.csv").to_lines(),
            run_output.read_table("b/own.csv").to_lines()
        ),
        (vec![], vec!["b,-5".to_string()])
    );
}

#[test]
fn result_files_are_written_atomically_across_parties() {
    let directory = tempfile::tempdir().unwrap();
    let job = build_small_job("SELECT k FROM t").with_output("first", "a", "SELECT 1");
    std::fs::create_dir_all(directory.path().join("out/regulator/result.csv")).unwrap();
    let output =
        create_command().args(job.prepare_run_arguments(directory.path())).output().unwrap();
    assert!(
        !output.status.success()
            && String::from_utf8_lossy(&output.stderr).contains("cannot write")
    );
    assert_eq!(list_files(&directory.path().join("out")), [""; 0]);
}

#[test]
fn join_matches_sqlite_within_instruction_budget() {
    let job = workloads::build_join_job(100_000, 1_000_000, 1);
    let run_output = run_job(&job, &["--count-instructions"]);
    let sqlite = SqliteOracle::default();
    sqlite.load_table(
        "customers",
        "id integer primary key, segment int",
        &std::fs::read(job.get_path("customers")).unwrap(),
        b',',
    );
    sqlite.load_table(
        "payments",
        "customer_id int, amount int",
        &std::fs::read(job.get_path("payments")).unwrap(),
        b',',
    );
    assert_eq!(run_output.read_table("shop/segments.csv"), sqlite.query(JOIN_SQL));
    let per_row = run_output.get_statistic("card_instructions") / 1_100_000;
    assert!((200..=900).contains(&per_row), "{per_row} instructions a row");
    assert!((8_800_000..10_500_000).contains(&run_output.get_statistic("link_bytes_in")));
}
