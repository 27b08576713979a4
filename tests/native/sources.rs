//! CSV dialects, and number and date formats.

mod columns;
mod footers;
mod values;

use crate::assert_fails;
use strongroom_party::source::{Settings, Supply};
use strongroom_tests::TestJob;

const COLUMNS: &str =
    r#"id = "int not null", name = "varchar(5)", amount = "decimal(6,2)", due_day = "date""#;
const CANONICAL_CSV: &str =
    "id,name,amount,due_day\n1,Žofie,12.50,1997-03-01\n2,007,,\n3,,-0.05,2004-02-29\n";

/// Returns a job whose output is all of table `t`.
pub fn make_echo_job(columns: &str) -> TestJob {
    let contract = format!(
        "name = 'n'\nparties = ['a']\ntables.t = {{ from = ['a'], columns = {{ {columns} }} }}"
    );
    TestJob::new(contract).with_output("o", "a", "SELECT * FROM t")
}

pub fn read_with_columns(
    columns: &str,
    csv: impl AsRef<[u8]>,
    sources: &str,
) -> Result<Vec<String>, String> {
    Ok(make_echo_job(columns)
        .with_csv("t", csv)
        .with_sources(sources)
        .run_native()?
        .get_table("o")
        .to_lines())
}

fn read_default(csv: impl AsRef<[u8]>, sources: &str) -> Result<Vec<String>, String> {
    read_with_columns(COLUMNS, csv, sources)
}

#[test]
fn csv_dialects_yield_equal_rows() {
    let expected = ["1,Žofie,12.50,1997-03-01", "2,007,-,-", "3,-,-0.05,2004-02-29"];
    assert_eq!(read_default(CANONICAL_CSV, "").unwrap(), expected);
    let utf16: Vec<u8> =
        format!("\u{feff}{CANONICAL_CSV}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read_default(utf16, "").unwrap(), expected);
    for (csv, sources) in [
        (CANONICAL_CSV.replace('\n', "\r\n"), ""),
        (CANONICAL_CSV.replace('\n', "\r"), ""),
        (CANONICAL_CSV.trim_end().into(), ""),
        (format!("\u{feff}{CANONICAL_CSV}"), ""),
        (CANONICAL_CSV.replace(',', ";"), ""),
        (CANONICAL_CSV.replace(',', ", ").replace("007", "\"007\""), ""),
        (CANONICAL_CSV.replace(',', "\t"), ""),
        (CANONICAL_CSV.replace(',', "~"), "separator = '~'"),
        (format!("Loans, by day\n\n{CANONICAL_CSV}\n,,,\n\n"), ""),
        (CANONICAL_CSV.replace("id,name,amount,due_day", "\"ID\", Name ,AMOUNT,Due Day"), ""),
        (CANONICAL_CSV.replace('\n', ",x\n"), ""),
        (CANONICAL_CSV.replace('\n', ",\n").replacen(",\n", "\n", 1), ""),
        (CANONICAL_CSV.replace("due_day", "DueDay"), ""),
        (CANONICAL_CSV.replace("\n2,", "\nid,name,amount,due_day\n2,"), ""),
        (format!("sep=~\r\n{}", CANONICAL_CSV.replace(',', "~")), ""),
        (CANONICAL_CSV.replace(',', ";").replace('.', ","), ""),
        (
            CANONICAL_CSV
                .replace("12.50", " +1.25e1 ")
                .replace("\n1,", "\n1.0,")
                .replace("-01\n", "-01 00:00:00\n"),
            "",
        ),
        (CANONICAL_CSV.replace(',', ";").replace('.', ","), "decimal_comma = true"),
        (CANONICAL_CSV.replace("007,,", "007,NA,?"), "null = ['NA', '?']"),
        (
            CANONICAL_CSV.replace("1997-03-01", "010397").replace("2004-02-29", "290204"),
            "date_format = '%d%m%y'\ncentury = 1950",
        ),
        (
            CANONICAL_CSV.replace("due_day", "termin"),
            "[tables.t]\ncolumns = { due_day = 'termin' }",
        ),
        (
            format!("{CANONICAL_CSV}4,test,0,\n"),
            "[tables.t]\nfilter = \"name IS DISTINCT FROM 'test'\"",
        ),
    ] {
        assert_eq!(read_default(&csv, sources), Ok(expected.map(String::from).into()), "{csv}");
    }
}

#[test]
fn inexact_or_ambiguous_values_are_rejected() {
    for (from, to, cause) in [
        ("12.50", "12.505", "line 2: column `amount`: \"12.505\" would have to be rounded"),
        ("12.50", "10000", "too large for the contract's decimal(6,2)"),
        ("12.50", "\"12,50\"", "set `decimal_comma = true`"),
        ("12.50", "n/a", "list it under `null`"),
        (
            "007",
            "007007",
            "line 3: column `name`: \"007007\" is longer than the contract's varchar(5)",
        ),
        (
            "2004-02-29",
            "2003-02-29",
            "line 4: column `due_day`: \"2003-02-29\" is not a date that exists",
        ),
        ("2004-02-29", "01/02/2004", "set `date_format`"),
        ("2004-02-29", "2004-02-29 10:00", "would have to be rounded"),
        ("\n2,", "\n\n\n,", "line 5: column `id`: \"\" stands for no value"),
        ("007,,", "007,", "line 3: it has 3 fields, and the header has 4"),
        ("007,,", "007,,,x", "line 3: it has 5 fields"),
        ("007,,", "007,,,", "line 3: it has 5 fields, and the first row has 4"),
        ("007,,", "007,,\"", "line 3: a quotation that starts here is never closed"),
        (
            "Žofie,12.50,1997-03-01\n2,007",
            "\"x,,\n2,\"y\"",
            "line 2: a quotation that starts here ends within a field",
        ),
        ("amount", "sum", "the header has no column `amount`"),
        ("due_day\n", "due_day,id\n", "several columns called `id`"),
        (CANONICAL_CSV, "", "it is empty"),
    ] {
        assert_fails(read_default(CANONICAL_CSV.replace(from, to), ""), cause);
    }
    assert_fails(read_default(b"id,name,amount,due_day\n1,\x8eofie,,\n", ""), "is not UTF-8");
    assert_fails(read_default(CANONICAL_CSV, "date_format = '%y%m%d'"), "set `century`");
    assert_fails(read_default(CANONICAL_CSV, "date_format = '%-d/%-m/%-y'"), "set `century`");
    assert_fails(
        read_default(CANONICAL_CSV.replace(',', ";"), "decimal_comma = true"),
        "\"12.50\" cannot be read",
    );
    assert_fails(
        read_default(CANONICAL_CSV, "[tables.t.columns]\namuont = 'x'"),
        "did you mean `amount`?",
    );
    assert_fails(read_default(CANONICAL_CSV, "seperator = ';'"), "unknown field `seperator`");
}

#[test]
fn all_null_row_is_retained() {
    assert_eq!(
        read_with_columns("a = 'varchar(1) not null', b = 'int'", "a,b\n\"\",\n ,\n", "").unwrap(),
        [",-", " ,-"]
    );
    assert_eq!(
        read_with_columns("a = 'int', b = 'int'", "a,b\n1,2\n,\n\n", "").unwrap(),
        ["1,2", "-,-"]
    );
    for csv in ["a\n1\n\n2\n\n", "a\r\n\r\n1\r\n\"\"\r\n2"] {
        assert_eq!(
            read_with_columns("a = 'int'", csv, "").unwrap(),
            ["1", "2", "-", "-"],
            "{csv:?}"
        );
    }
}

#[test]
fn max_length_multibyte_text_is_not_truncated() {
    let rows: Vec<String> =
        (0..3000).map(|row| format!("{row:04},{}", "😀".repeat(1 + row % 5))).collect();
    let csv = format!("id,name\n{}\n", rows.join("\n"));
    assert_eq!(read_with_columns("id = 'varchar(4)', name = 'varchar(5)'", csv, "").unwrap(), rows);
}

#[test]
fn quoted_fields_parse_across_buffer_boundaries() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut value =
        || (0..rng.usize(1..9)).map(|_| ['"', ',', '\n', 'x'][rng.usize(..4)]).collect::<String>();
    let rows: Vec<(usize, String)> = (0..60_000).map(|id| (id, value())).collect();
    let csv: String = rows
        .iter()
        .map(|(id, text)| format!("{id},\"{}\"\r\n", text.replace('"', "\"\"")))
        .collect();
    let expected: Vec<String> = rows.iter().map(|(id, text)| format!("{id},{text}")).collect();
    assert!(
        read_with_columns("id = 'int', t = 'varchar(8)'", format!("id,t\r\n{csv}"), "").unwrap()
            == expected
    );
}

/// Reads `cells` as a column of type `ty` from a semicolon-separated file, and returns the values
/// joined by `|`.
fn read_column(ty: &str, cells: &[&str], sources: &str) -> Result<String, String> {
    let rows: String = cells.iter().zip(1..).map(|(cell, id)| format!("{id};{cell}\n")).collect();
    let lines =
        read_with_columns(&format!("id = 'int', v = '{ty}'"), format!("id;v\n{rows}"), sources)?;
    Ok(lines.iter().map(|line| &line[2..]).collect::<Vec<_>>().join("|"))
}

#[test]
fn number_format_is_inferred_per_column() {
    const MONEY: &str = "decimal(12,3)";
    let column_settings =
        "decimal_comma = false\n[tables.t.columns]\nv = { decimal_comma = true, null = ['-'] }";
    for (ty, cells, sources, expected) in [
        (MONEY, &["1.234", "0,5", "-1.234.567,8"][..], "", "1234.000|0.500|-1234567.800"),
        (MONEY, &["1.234", "0.5", "1,234"], "", "1.234|0.500|1234.000"),
        (MONEY, &["1\u{a0}234,5", "1,234"], "", "1234.500|1.234"),
        (
            MONEY,
            &["1'234.5", "12,34,567", "(5)", "5-", "−5"],
            "",
            "1234.500|1234567.000|-5.000|-5.000|-5.000",
        ),
        (MONEY, &["1.234"], "decimal_comma = false", "1.234"),
        (MONEY, &["1.234", "-"], column_settings, "1234.000|-"),
        ("bigint", &["1 000", "0", "8.4E+03", "1.23456789012E+11"], "", "1000|0|8400|123456789012"),
        ("bigint", &["1.2E+11"], "exponents = true", "120000000000"),
        ("double", &["1,5E+20"], "", "1.5e+20"),
    ] {
        assert_eq!(read_column(ty, cells, sources).as_deref(), Ok(expected));
    }
    for (ty, cells, cause) in [
        (
            MONEY,
            &["7", "1.234"][..],
            "line 3: column `v`: \"1.234\" may have a fraction or grouped",
        ),
        ("int", &["1.000"], "set `decimal_comma = false`"),
        ("int", &["1,000"], "set `decimal_comma = false`"),
        (MONEY, &["1.5", "1,5"], "line 3: column `v`: \"1,5\" has a decimal comma"),
        (MONEY, &["1,23,4"], "cannot be read as"),
        (MONEY, &["12 34"], "cannot be read as"),
        (MONEY, &["(-5)"], "cannot be read as"),
        (MONEY, &["$5"], "cannot be read as"),
        ("double", &["NaN"], "list it under `null`"),
        ("bigint", &["1.23457E+11"], "a spreadsheet has dropped"),
        ("varchar(20)", &["1,23457E+11"], "`exponents = true`"),
    ] {
        assert_fails(read_column(ty, cells, ""), cause);
    }
    // The format inferred from the first rows applies to all later rows.
    let late = [vec!["0,5"; 3000], vec!["0.5"]].concat();
    assert_fails(
        read_column(MONEY, &late, ""),
        "line 3002: column `v`: \"0.5\" cannot be read with",
    );
    assert_eq!(
        read_with_columns("a = 'double', b = 'int'", "a,b\n1.234,1\n", "").unwrap(),
        ["1.234,1"]
    );
}

#[test]
fn unambiguous_dates_are_parsed() {
    let days = [
        "1 Mar 1997",
        "March 1, 1997",
        "19970301",
        "01-MAR-1997",
        "01mar1997",
        "1997.03.01",
        "Saturday, March 1st, 1997",
        "1997-03-01T00:00:00+01:00",
        "Mar. 1 1997 12:00 AM",
    ];
    assert_eq!(read_column("date", &days, ""), Ok(vec!["1997-03-01"; days.len()].join("|")));
    let times = [
        "1997-03-01T14:05:00+01:00",
        "1997-03-01 13:05:00+00",
        "1997-03-01 13:05:00 UTC",
        "1 Mar 1997 1:05 PM",
        "Sat, 01 Mar 1997 07:35:00 -0530",
        "1997-03-02T01:05:00.000+12:00",
    ];
    let expected = vec!["1997-03-01 13:05:00"; times.len()].join("|");
    assert_eq!(read_column("timestamp", &times, ""), Ok(expected));
    assert_eq!(
        read_column("date", &["1.2.2004", "13.2.2004"], "").unwrap(),
        "2004-02-01|2004-02-13"
    );
    assert_eq!(
        read_column("date", &["1/2/2004", "2/13/2004"], "").unwrap(),
        "2004-01-02|2004-02-13"
    );
    for cells in [
        &["01.02.2004"][..],
        &["13/02/2004", "02/13/2004"],
        &["1-Mar-97"],
        &["35490"],
        &["10112012"],
        &["1997-03-01 13:05 EST"],
        &["1997-03-01 13:05 PM"],
    ] {
        assert_fails(read_column("timestamp", cells, ""), "set `date_format`");
    }
    assert_fails(read_column("date", &["30 Feb 1997"], ""), "is not a date that exists");
    assert_fails(read_column("date", &["1 Mar 1997 10:00"], ""), "would have to be rounded");
}

#[test]
fn total_row_requires_explicit_setting() {
    let read = |csv, sources| read_with_columns("firm = 'varchar(9)', sum = 'int'", csv, sources);
    let totalled = "firm,sum\nA,1\nB,2\nTOTAL:,3\n\n";
    assert_fails(read(totalled, ""), "line 4: the last row may be a total; set `total_row");
    assert_eq!(read(totalled, "total_row = true").unwrap(), ["A,1", "B,2"]);
    assert_eq!(read(totalled, "total_row = false").unwrap(), ["A,1", "B,2", "TOTAL:,3"]);
    for sources in ["", "total_row = true"] {
        assert_eq!(read("firm,sum\nTotal,1\nZ,2\n", sources).unwrap(), ["Total,1", "Z,2"]);
    }
}

#[test]
fn legacy_encoding_requires_explicit_setting() {
    let bytes = b"name\n\x8eofie\n";
    let name = "name = 'varchar(5)'";
    assert_fails(read_with_columns(name, bytes, ""), "set `encoding`");
    assert_fails(read_with_columns(name, bytes, "encoding = 'utf-8'"), "is not UTF-8");
    assert_fails(
        read_with_columns(name, bytes, "encoding = 'ansi'"),
        "\"ansi\" is not an encoding",
    );
    assert_eq!(read_with_columns(name, bytes, "encoding = 'windows-1250'").unwrap(), ["Žofie"]);
    assert_eq!(
        read_with_columns(name, "\u{feff}name\nŽofie", "encoding = 'cp1250'").unwrap(),
        ["Žofie"]
    );
    assert_fails(
        read_with_columns(name, b"name\nx\x8e\n", "encoding = 'shift_jis'"),
        "line 2: column `name`: \"x�\" is not in the `encoding`",
    );
    assert_fails(read_with_columns(name, b"PK\x03\x04\x14\0", ""), "it is a spreadsheet");
}

#[test]
fn header_is_detected_without_column_names() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (csv, names) in [
        (CANONICAL_CSV, "id|name|amount|due_day"),
        ("Loans, by day\n\nid;sum;note\n1;2,5;x\n2;3,5;y\n", "id|sum|note"),
        ("Loans,,\nExported,2024-01-01,\n,,\nid,sum,note\n1,2,x\n", "id|sum|note"),
        ("sep=;\na;b\nx;y\n", "a|b"),
        (",a,b\nx,y,z\n", "|a|b"),
        ("a, b\n", "a| b"),
        ("a\tb\nx, y\tz\n", "a|b"),
        ("Sales\ncountry,2020,2021\nPeru,1,2\n", "country|2020|2021"),
        ("name\n\"Smith, J\"\nx;y\nz\n", "name"),
    ] {
        std::fs::write(&file, csv).unwrap();
        let actual = Supply::file(file.path().into(), Settings::default()).source.names();
        assert_eq!(actual.unwrap().join("|"), names, "{csv}");
    }
}
