//! Floats that are read as another type must identify one value of it.

use super::read_lines;
use crate::assert_fails;
use crate::schema_inference::try_infer_template;
use crate::sources::read_with_columns;
use strongroom_tests::TestJob;
use strongroom_tests::duckdb::DuckDb;

/// Each value is stored as a float, and must be read back unchanged or be rejected.
#[test]
fn float_is_read_as_original_value_or_rejected() {
    let Some(duckdb) = DuckDb::find() else { return };
    let directory = tempfile::tempdir().unwrap();
    let cases = [
        ("42", "double", "int", true),
        ("19.99", "double", "decimal(9,2)", true),
        ("19.99", "float", "decimal(9,2)", true),
        ("0.1000000000", "double", "decimal(38,10)", true),
        ("9007199254740991", "double", "bigint", true),
        ("-9007199254740993", "double", "bigint", false),
        ("620000000000000123", "double", "bigint", false),
        ("620000000000000123", "double", "decimal(20,0)", false),
        ("620000000000000123", "double", "varchar(30)", false),
        ("620000000000001", "double", "varchar(30)", true),
        ("70368744177663.99", "double", "decimal(18,2)", true),
        ("90071992547409.93", "double", "decimal(18,2)", false),
        ("1.000000000000000001", "double", "decimal(38,18)", false),
        ("16777215", "float", "int", true),
        ("16777217", "float", "int", false),
        ("123456789", "float", "varchar(30)", false),
        ("131071.99", "float", "decimal(9,2)", true),
        ("1234560.01", "float", "decimal(9,2)", false),
        ("19970301", "float", "date", false),
    ];
    let get_path = |index: usize| directory.path().join(format!("{index}.parquet"));
    let copies = cases.iter().enumerate().map(|(index, (value, float_type, ..))| {
        format!("COPY (SELECT '{value}'::{float_type} AS v) TO '{}';", get_path(index).display())
    });
    duckdb.run_queries(&copies.collect::<String>(), &[]);
    for (index, (value, _, ty, is_accepted)) in cases.into_iter().enumerate() {
        let actual = read_lines(&format!("v = '{ty}'"), &get_path(index));
        if is_accepted {
            assert_eq!(actual, Ok(vec![value.into()]));
        } else {
            assert_fails(
                actual,
                &format!("float that several values of the contract's {ty} round to"),
            );
        }
    }
    let template = try_infer_template(TestJob::default().with_file("t", &get_path(6)), "").unwrap();
    assert!(template.render().unwrap().contains("v = \"double not null\""));
    assert!(template.warnings[0].contains("if it holds ids"));
}

#[test]
fn non_finite_float_is_not_text() {
    let Some(duckdb) = DuckDb::find() else { return };
    let file = tempfile::Builder::new().suffix(".parquet").tempfile().unwrap();
    let sql = format!("COPY (SELECT 'nan'::double AS v) TO '{}';", file.path().display());
    duckdb.run_queries(&sql, &[]);
    let bytes = std::fs::read(file.path()).unwrap();
    let read = |sources| read_with_columns("v = 'varchar(9)'", &bytes, sources);
    assert_fails(read("format = 'parquet'"), "\"NaN\" is not a finite number");
    assert_eq!(read("format = 'parquet'\nnull = ['NaN']").unwrap(), ["-"]);
}

#[test]
fn printed_double_above_exact_range_is_rejected() {
    let read_both = |number: &str, ty: &str, sources: &str| {
        let columns = format!("v = '{ty}'");
        [
            read_with_columns(&columns, format!("v\n{number}\n"), sources),
            read_with_columns(
                &columns,
                format!("{{\"v\": {number}}}\n"),
                &format!("format = 'jsonl'\n{sources}"),
            ),
        ]
    };
    for number in [
        "6.200000000000001e+17",
        "-6.2000000000000013E17",
        "1.0000000000000002e+16",
        "9007199254740992.0",
        "620000000000000128.000000",
    ] {
        for ty in ["bigint", "decimal(20,0)", "varchar(30)"] {
            for actual in read_both(number, ty, "") {
                assert_fails(actual, "`exponents = true`");
            }
        }
    }
    for (number, ty, sources, expected) in [
        ("6.2e+17", "bigint", "exponents = true", "620000000000000000"),
        ("6.2e+17", "double", "", "6.2e+17"),
        ("9007199254740991.0", "bigint", "", "9007199254740991"),
        ("9007199254740993.0", "bigint", "", "9007199254740993"),
        ("620000000000000100", "bigint", "", "620000000000000100"),
        ("1.5e3", "int", "", "1500"),
        ("1e23", "varchar(4)", "", "1e23"),
    ] {
        for actual in read_both(number, ty, sources) {
            assert_eq!(actual.expect(number), [expected]);
        }
    }
}
