//! Contract validation errors and limits.

use crate::assert_fails;
use strongroom_party::{Contract, compile};
use strongroom_protocol::message::encode;

const CONTRACT: &str = r#"
name = "c"
parties = ["a", "b"]
[tables.t]
from = ["a"]
columns = { id = "int not null", amount = "decimal(9,2)", bad = "boolean" }
[views]
v = "SELECT * FROM t"
[models.m]
kind = "costing"
train = "SELECT * FROM v"
label = "bad"
cost = "amount"
[outputs.o]
to = ["b"]
release = "rows"
sql = "SELECT id, score FROM predict(m, v)"
"#;

fn compile_to_bytes(text: &str) -> Result<Vec<u8>, String> {
    Ok(encode(&compile(&Contract::parse(text)?).map_err(|error| error.to_string())?))
}

#[test]
fn invalid_contracts_report_their_cause() {
    for (from, to, cause) in [
        ("release = \"rows\"\n", "", "missing field `release`"),
        ("release = \"rows\"", "release = \"all\"", "`release` must be"),
        ("to = [\"b\"]", "to = [\"c\"]", "`to` names `c`, which is not a party"),
        ("to = [\"b\"]", "to = []", "at least one party"),
        ("[\"a\", \"b\"]", "[\"a\", \"A\"]", "`A` is used twice"),
        ("[\"a\", \"b\"]", "[\"a\", \"b\", \"../c\"]", "cannot start with a dot or hold a slash"),
        ("int not null", "integr", "column `id`"),
        ("decimal(9,2)", "text", "as in varchar(40)"),
        ("decimal(9,2)", "decimal(39,2)", "from 1 to 38 digits"),
        ("bad = \"boolean\"", "_party = \"boolean\"", "no table may declare it"),
        ("FROM t\"", "FROM v\"", "view `v` is defined in terms of itself"),
        ("kind = \"costing\"", "kind = \"costin\"", "did you mean `costing`?"),
        ("cost = \"amount\"", "", "costing needs `cost`"),
        ("label = \"bad\"", "label = \"bda\"", "did you mean `bad`?"),
        ("predict(m, v)", "cross_validate(m, 1)", "from 2 to 20 folds"),
        (
            "predict(m, v)",
            "predict(m, (SELECT bad FROM t))",
            "no column `id`, which model `m` learns from",
        ),
        (
            "predict(m, v)",
            "predict(m, v) ORDER BY amount",
            "would give away a value that is not released",
        ),
    ] {
        assert!(CONTRACT.contains(from), "{from}");
        assert_fails(compile_to_bytes(&CONTRACT.replace(from, to)), cause);
    }
}

#[test]
fn sql_error_snippet_marks_the_span_in_the_toml_string() {
    let error =
        compile_to_bytes(&CONTRACT.replace("SELECT * FROM t", "SELECT id,\\n  amuont FROM t"))
            .unwrap_err();
    let expected = [
        "line 8, column 20: view `v`: there is no column `amuont`; did you mean `amount`?",
        "  |",
        r#"8 | v = "SELECT id,\n  amuont FROM t""#,
        "  |                    ^^^^^^",
    ];
    assert_eq!(error, expected.join("\n"));
}

#[test]
fn explain_shows_values_rows_and_the_party_column() {
    let sql =
        "SELECT _party, id, word FROM t JOIN (VALUES (1, 'one'), (2, 'two')) n (k, word) ON k = id";
    let text = CONTRACT.replace("SELECT id, score FROM predict(m, v)", sql);
    let contract = Contract::parse(&text.replace("from = [\"a\"]", "from = ['a', 'b']")).unwrap();
    let explanation = strongroom_party::explain_plan(&contract, &compile(&contract).unwrap());
    assert!(explanation.contains("give _party = _party, id = t.id, word = #"), "{explanation}");
    assert!(explanation.contains("the rows (1, 'one'), (2, 'two'), as (#"), "{explanation}");
}

#[test]
fn max_length_text_can_be_aggregated() {
    let table = "tables.t = { from = ['a', 'b'], columns = { s = 'varchar(10000)' } }";
    let job = strongroom_tests::TestJob::new(format!("name = 'n'\nparties = ['a', 'b']\n{table}"));
    let long = "z".repeat(10_000);
    let job = job.with_csv("t@a", "s\nx\n").with_csv("t@b", format!("s\n{long}\ny\n"));
    let outcome = job.with_output("o", "a", "SELECT max(s) FROM t").run_native().unwrap();
    assert_eq!(outcome.get_table("o").to_lines(), [long]);
}

#[test]
fn line_endings_change_neither_the_plan_nor_the_digest() {
    let crlf_contract = CONTRACT.replace('\n', "\r\n");
    assert_eq!(compile_to_bytes(&crlf_contract).unwrap(), compile_to_bytes(CONTRACT).unwrap());
    assert_eq!(
        Contract::parse(&crlf_contract).unwrap().digest,
        Contract::parse(CONTRACT).unwrap().digest
    );
}

#[test]
fn contract_exceeding_size_limits_is_rejected() {
    let with_sql =
        |sql: &str| compile_to_bytes(&CONTRACT.replace("SELECT id, score FROM predict(m, v)", sql));
    assert_fails(
        with_sql(&format!("SELECT id{} FROM t", "+id".repeat(20_000))),
        "nested more than",
    );
    assert_fails(
        with_sql(&format!("SELECT {}id{} FROM t", "(".repeat(5000), ")".repeat(5000))),
        "nested too deeply",
    );
    assert_fails(with_sql(&format!("SELECT 1{}", " ".repeat(70_000))), "longer than the limit");
    let doubling: String = (1..40)
        .map(|n| format!("v{n} = 'SELECT * FROM v{0} UNION ALL SELECT * FROM v{0}'\n", n - 1))
        .collect();
    let doubling =
        CONTRACT.replace("[views]\n", &format!("[views]\nv0 = 'SELECT id FROM t'\n{doubling}"));
    assert_fails(compile_to_bytes(&doubling), "more than 4000 steps");
}
