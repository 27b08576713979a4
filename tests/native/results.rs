//! Result files in each format: interoperability, audit and report.

use crate::assert_fails;
use crate::formats::{COLUMNS, make_table_sql};
use crate::sources::make_echo_job;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use strongroom_host_driver::Options;
use strongroom_party::audit::verify_results;
use strongroom_party::source::{Settings, Supply};
use strongroom_party::{Contract, Format, Inputs, Results, compile};
use strongroom_report::{DEFAULT_MAX_ROWS, ReportPage};
use strongroom_sdk::local_job::LocalJob;
use strongroom_tests::duckdb::DuckDb;
use strongroom_tests::job::{CARD_MEMORY, with_native_card};
use strongroom_tests::{TestJob, TextTable};

/// Runs a job with one party and one table, and returns that party's directory in `output_root`.
fn run_job(job: &TestJob, format: Format, output_root: &Path) -> PathBuf {
    let contract = Contract::parse(&job.contract).unwrap();
    let plan = compile(&contract).unwrap();
    let supply = Supply::file(job.get_path("t").into(), Settings::default());
    let inputs = &mut [Inputs::prepare(&plan, &[], 0, |_| &supply).unwrap()];
    fs::create_dir_all(output_root).unwrap();
    let mut results = [Results::new(output_root, "a").with_format(format)];
    with_native_card(CARD_MEMORY, |card| {
        let local_run = LocalJob::new(&contract, &plan, &[], card.attestation).unwrap();
        local_run.run(card.link, Options::default(), inputs, &mut results).unwrap();
    });
    Results::commit(results.into()).unwrap();
    output_root.join("a")
}

fn verify_directory(directory: &Path) -> Result<(), String> {
    verify_results(directory).map(drop).map_err(|error| error.to_string())
}

#[test]
fn results_round_trip_through_duckdb() {
    let Some(duckdb) = DuckDb::find() else { return };
    let output_root = tempfile::tempdir().unwrap();
    let data = output_root.path().join("t.csv");
    let table = make_table_sql(50_000);
    duckdb.run_queries(&format!("{table} COPY t TO '{}';", data.display()), &[]);
    let job = make_echo_job(COLUMNS).with_file("t", &data);
    let [parquet, json] = [Format::Parquet, Format::JsonLines].map(|format| {
        let directory = run_job(&job, format, &output_root.path().join(format.to_string()));
        assert_eq!(verify_directory(&directory), Ok(()));
        format!("'{}'", directory.join(format.file_name("o")).display())
    });
    let load = format!("{table} CREATE TABLE j AS FROM t LIMIT 0; COPY j FROM {json};");
    let intersection_sql = |other: &str| {
        format!(
            "SELECT count(*), (SELECT count(*) FROM {other}) FROM (FROM t INTERSECT FROM {other})"
        )
    };
    let types =
        |relation: &str| format!("SELECT column_name, column_type FROM (DESCRIBE FROM {relation})");
    let groups = format!("SELECT num_row_groups > 1 FROM parquet_file_metadata({parquet})");
    let answers = duckdb.run_queries(
        &load,
        &[intersection_sql(&parquet), intersection_sql("j"), types(&parquet), types("t"), groups],
    );
    let answers: Vec<_> = answers.iter().map(TextTable::to_lines).collect();
    assert_eq!(answers[..2], [["50000,50000"], ["50000,50000"]]);
    assert_eq!(answers[2], answers[3]);
    assert_eq!(answers[4], ["true"]);
}

#[test]
fn parquet_audit_compares_values() {
    let Some(duckdb) = DuckDb::find() else { return };
    let output_root = tempfile::tempdir().unwrap();
    let job = make_echo_job("id = 'decimal(9,0)', note = 'varchar(3)'")
        .with_csv("t", "id,note\n1,x\n2,\n");
    let directory = run_job(&job, Format::Parquet, output_root.path());
    let result = directory.join("o.parquet");
    let original = output_root.path().join("kept.parquet");
    fs::copy(&result, &original).unwrap();
    let rewritten = |query: &str| {
        let original = original.display();
        let result = result.display();
        let copy = format!("COPY ({query}) TO '{result}' (COMPRESSION zstd);");
        duckdb.run_queries(&format!("CREATE TABLE t AS FROM '{original}'; {copy}"), &[]);
        verify_directory(&directory)
    };
    assert_eq!(rewritten("FROM t"), Ok(()));
    assert_ne!(fs::read(&result).unwrap(), fs::read(&original).unwrap());
    for query in [
        "FROM t LIMIT 1",
        "FROM t ORDER BY id DESC",
        "FROM t UNION ALL FROM t",
        "SELECT id, coalesce(note, '') AS note FROM t",
        "SELECT 1::decimal(9,0) AS id, note FROM t",
        "SELECT id::varchar AS id, note FROM t",
        "SELECT id, note AS NOTE FROM t",
        "SELECT *, 1 AS more FROM t",
    ] {
        assert_fails(rewritten(query), "o.parquet: it differs from what the card released");
    }
    fs::write(&result, "PAR1").unwrap();
    assert_fails(verify_directory(&directory), "o.parquet: it differs");
}

#[test]
fn audit_and_report_are_equal_across_formats() {
    let job = make_echo_job("x = 'double', day = 'date', note = 'varchar(9)'")
        .with_output("none", "a", "SELECT x FROM t WHERE x < 0")
        .with_output("twice", "a", "SELECT day AS a, note AS \"A\", x AS a_2 FROM t")
        .with_csv("t", "x,day,note\n1e-20,1997-03-01,<b>\n2.5,,\n");
    let body = |format: Format| {
        let output_root = tempfile::tempdir().unwrap();
        let directory = run_job(&job, format, output_root.path());
        let files: Vec<_> = fs::read_dir(&directory).unwrap().map(Result::unwrap).collect();
        assert_eq!(files.len(), 4);
        assert!(files.iter().all(|file| file.metadata().unwrap().permissions().mode() & 0o77 == 0));
        let ReportPage { html, warnings, .. } =
            ReportPage::from_directory(&directory, DEFAULT_MAX_ROWS).unwrap();
        assert_eq!((verify_directory(&directory), warnings), (Ok(()), vec![]));

        // A copy of the output in another format is verified too.
        let other = if format == Format::JsonLines { "o.csv" } else { "o.jsonl" };
        fs::write(directory.join(other), "{}\n").unwrap();
        assert_fails(verify_directory(&directory), &format!("{other}: it differs"));
        html[html.find("<section").unwrap()..html.rfind("<section").unwrap()].to_string()
    };
    let csv = body(Format::Csv);
    assert!(csv.contains(">1e-20<") && csv.contains(">&lt;b&gt;<") && csv.contains(">A<"), "{csv}");
    assert_eq!(body(Format::Parquet), csv.replace(">A<", ">A_3<"));
    assert_eq!(body(Format::JsonLines), csv.replace(">A<", ">A_3<"));
}

#[test]
fn csv_output_escapes_formulas() {
    let cases = [
        ("=1+1", "'=1+1"),
        ("  =1+1", "'  =1+1"),
        ("\n@x", "'\n'@x"),
        ("＝1", "'＝1"),
        ("-1+1", "'-1+1"),
        ("a;=1+1;\"+x", "a;'=1+1;'\"+x"),
        ("a\t=1", "a\t'=1"),
        ("-5", "-5"),
        ("a=1; b - c", "a=1; b - c"),
    ];
    let row =
        |((text, _), id): (&(&str, _), u8)| format!("{id},\"{}\"\n", text.replace('"', "\"\""));
    let rows: String = cases.iter().zip(0..).map(row).collect();
    let job =
        make_echo_job("id = 'int', note = 'varchar(20)'").with_csv("t", format!("id,note\n{rows}"));
    let output_root = tempfile::tempdir().unwrap();
    let written = TextTable::read(run_job(&job, Format::Csv, output_root.path()).join("o.csv"));
    assert_eq!(written.get_column("note"), cases.map(|(_, written)| written));
}
