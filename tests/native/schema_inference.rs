//! Contract templates inferred from data.

use crate::assert_fails;
use strongroom_party::ContractTemplate;
use strongroom_party::source::{Sources, Supply};
use strongroom_tests::{TestJob, TextTable};

fn infer_template(csv: &str, settings: &str) -> ContractTemplate {
    try_infer_template(TestJob::default().with_csv("t", csv), settings).unwrap()
}

/// Drafts a contract from table `t` of `job`.
pub fn try_infer_template(job: TestJob, settings: &str) -> Result<ContractTemplate, String> {
    let job = job.with_sources(settings);
    let mut sources = Sources::default();
    sources.load_for_draft(job.sources_path.as_ref().unwrap()).unwrap();
    let mut template = ContractTemplate::default();
    template
        .add_table(
            "t",
            "a",
            &Supply::file(job.get_path("t").into(), sources.get_settings("t", "a")),
        )
        .map_err(|error| error.to_string())?;
    Ok(template)
}

/// Runs `sql` over `csv`, using the contract inferred from it.
fn query_with_template(csv: &str, settings: &str, sql: &str) -> TextTable {
    let template = infer_template(csv, settings);
    let job =
        TestJob::new(template.render().unwrap()).with_output("o", "a", sql).with_csv("t", csv);
    let outcome = job.with_sources(&format!("{settings}\n{}", template.mappings)).run_native();
    outcome.unwrap_or_else(|error| panic!("{error}\n{csv}")).get_table("o").clone()
}

#[test]
fn infers_narrowest_unambiguous_type() {
    for (values, settings, ty, warning) in [
        ("0|1", "", "smallint not null", ""),
        ("1000|", "", "int", ""),
        ("123456789|-1", "", "bigint not null", ""),
        ("1.5|-120.25", "", "decimal(9,2) not null", ""),
        ("1234567.89", "", "decimal(18,2) not null", ""),
        ("1e-7|0.30000000000000004", "", "double not null", ""),
        ("007|12", "", "varchar(4) not null", "leading zero"),
        ("+447700900123", "", "varchar(32) not null", "a plus"),
        ("1234567890123456789", "", "varchar(32) not null", "digits"),
        ("12E3|7", "", "varchar(8) not null", "digits"),
        ("Y|n|", "", "boolean", ""),
        ("F|F", "", "varchar(4) not null", ""),
        ("2024-02-29|2024/3/1", "", "date not null", ""),
        ("2024-02-29|2024-02-29 10:00", "", "timestamp not null", ""),
        ("01/02/2024", "", "varchar(16) not null", "`date_format`"),
        ("01/02/2024", "date_format = '%d/%m/%Y'", "date not null", ""),
        ("1,234|5", "", "varchar(8) not null", "`decimal_comma = true`"),
        ("1,234|5", "decimal_comma = true", "decimal(9,3) not null", ""),
        ("1.234.567,89|0,5", "", "decimal(18,2) not null", ""),
        ("1,234.5|(7)", "", "decimal(9,1) not null", ""),
        ("1.234|5", "", "varchar(8) not null", "`decimal_comma = false`"),
        ("601 234 567", "", "varchar(16) not null", ""),
        ("1.23457E+11", "", "double not null", "a spreadsheet"),
        ("01/02/2024|13/02/2024", "", "date not null", ""),
        ("NA|5", "", "varchar(4) not null", "`null = [\"NA\"]`"),
        ("NA|5", "null = ['NA']", "smallint", ""),
        ("a@example.com", "", "varchar(32) not null", "normalise"),
        ("5,50 €|7 €", "", "varchar(8) not null", "`currency = \"€\"`"),
        ("5,50 €|7 €", "currency = '€'", "decimal(9,2) not null", ""),
        ("5 €|$7", "currency = '€'", "varchar(4) not null", "one currency"),
        ("2023-02-28|2023-02-30", "", "varchar(16) not null", "`null_if_invalid = true`"),
        ("2023-02-28|2023-02-30", "null_if_invalid = true", "date", ""),
        ("20010101|20019876|20019877", "null_if_invalid = true", "int not null", ""),
        ("2024-02-29 10:00:00.123456789", "", "varchar(64) not null", "nanosecond precision"),
        ("2024-02-29 10:00:00.123456789", "truncate_nanoseconds = true", "timestamp not null", ""),
        ("6.200000000000001e+17", "", "double not null", "if it holds ids"),
        ("|", "", "varchar(4)", "no values"),
    ] {
        let rows: String = values.split('|').map(|value| format!("1;{value}\n")).collect();
        let template = infer_template(&format!("k;v\n{rows};\n"), settings);
        let contract = template.render().unwrap();
        let warnings = template.warnings.concat();
        assert!(contract.contains(&format!("\nv = \"{ty}\"\n")), "{values}\n{contract}");
        assert!(
            warnings.contains(warning) && warnings.is_empty() == warning.is_empty(),
            "{values}: {warnings}"
        );
    }
}

#[test]
fn inferred_names_are_bare_identifiers_mapped_to_source_columns() {
    let csv = ",Due Day,Order,Částka (Kč),a.b,a/b,2024,名前,_party,\"x\"\"\\y\",Old\n0,1,2,3,4,5,6,7,8,9,10\n";
    let sql =
        "SELECT due_day, order_, castka_kc, a_b, a_b_2, column_2024, 名前, party, x_y, old FROM t";
    assert_eq!(query_with_template(csv, "", sql).to_lines(), ["1,2,3,4,5,6,7,8,9,10"]);
    let template = infer_template(csv, "tables.t.columns.chosen = 'old'");
    assert!(
        template.render().unwrap().contains("\nchosen = ")
            && !template.mappings.contains("due_day")
    );
    assert!(template.warnings[0].contains("column 1 is left out"));
}

#[test]
fn inferred_schema_round_trips_random_values() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..60 {
        let value = |kinds: [u8; 2], rng: &mut fastrand::Rng| {
            let max_digits = 1 + usize::from(kinds[1]) * 2;
            let mut digits =
                || (0..rng.usize(1..=max_digits)).map(|_| rng.digit(10)).collect::<String>();
            let a = digits();
            let b = digits();
            match if rng.u8(..8) == 0 { kinds[1] } else { kinds[0] } {
                0 | 1 => String::new(),
                2 => a,
                3 | 4 => format!("-1{a}"),
                5 | 6 => format!("1{a}.{b}"),
                7 => format!("20{:02}-02-{}", rng.u8(..), rng.u8(10..31)),
                8 => rng.bool().to_string(),
                9 => "é😀 \",".chars().cycle().take(a.len()).collect(),
                _ => format!("2024-01-01 10:{}:01", rng.u8(10..60)),
            }
        };
        let kinds = [(); 6].map(|()| [rng.u8(..11), rng.u8(..11)]);
        let mut writer = csv::Writer::from_writer(b"id,a,b,c,d,e,f\n".to_vec());
        for id in 0..rng.u8(1..12) {
            let row = [id.to_string()].into_iter().chain(kinds.map(|kinds| value(kinds, &mut rng)));
            writer.write_record(row).unwrap();
        }
        let csv = String::from_utf8(writer.into_inner().unwrap()).unwrap();
        let expected = TextTable::from_csv(&csv);
        let actual = query_with_template(&csv, "", "SELECT * FROM t");
        assert_eq!(expected.rows.len(), actual.rows.len());
        for (expected, actual) in expected.rows.iter().flatten().zip(actual.rows.iter().flatten()) {
            // Output pads a decimal to its column's scale, and a timestamp with its time of day.
            let normalise = |cell: &Option<String>| {
                let cell = cell.as_deref()?.trim_end_matches(" 00:00:00");
                Some(
                    if cell.contains('.') {
                        cell.trim_end_matches('0').trim_end_matches('.')
                    } else {
                        cell
                    }
                    .to_string(),
                )
            };
            assert_eq!(normalise(expected), normalise(actual), "{csv}");
        }
    }
}

#[test]
fn typed_text_is_not_inferred_as_number() {
    let file = tempfile::Builder::new().suffix(".jsonl").tempfile().unwrap();
    std::fs::write(&file, "{\"v\": \"1\"}\n{\"v\": \"30\"}\n").unwrap();
    let mut template = ContractTemplate::default();
    template.add_table("t", "a", &Supply::file(file.path().into(), Default::default())).unwrap();
    assert!(template.render().unwrap().contains("v = \"varchar(4) not null\""));
    assert!(
        template.warnings.concat().contains("as it is in its source"),
        "{:?}",
        template.warnings
    );
}

fn try_draft(text: &str, settings: &str) -> Result<String, String> {
    try_infer_template(TestJob::default().with_csv("t", text), settings)?.render()
}

#[test]
fn first_record_that_may_be_data_is_not_drafted_as_header() {
    for csv in [
        "ann@example.com\nbo@example.com\n",
        "ann@example.com\n",
        "ann@example.com,10\ncy@example.com,30\n",
        "Ann,12.50\nBo,3\n",
        "Ann,1985\nBo,1990\n",
        "Ann,2024-03-01\nBo,2024-03-02\n",
        "Ann,1 Mar 2024\nBo,2 Mar 2024\n",
        "Ann,+44 20 7946 0018\nBo,+44 20 7946 0019\n",
        "Ann,NA\nBo,5\nCy,7\n",
        "Ann,\nBo,5\nCy,7\n",
        "Bo,5\nAnn,pending\nCy,7\n",
        "Ann,Leeds\nBo,York\n",
        "Ann Price\nBo Lind\n",
        "ann\nbo77\ncy\n",
        "Ann,email\nBo,phone\n",
        "ann1\nann2\nann3\n",
        "Ann,c0ffee00-aaaa-4bbb-8ccc-dddddddddddd\n",
    ] {
        let error = try_draft(csv, "").expect_err(csv);
        assert!(error.contains("`header = false`"), "{csv}: {error}");
        let message = error.split_once(": ").unwrap().1.replace("cannot", "");
        assert!(!message.to_lowercase().contains("ann"), "{error}");
        let contract = try_draft(csv, "header = false").unwrap();
        assert!(contract.contains("\ncolumn_1 = ") && !contract.to_lowercase().contains("ann"));
        let table = query_with_template(csv, "header = false", "SELECT * FROM t");
        assert_eq!(table.rows.len(), csv.lines().count(), "{csv}");
    }
}

#[test]
fn evident_or_declared_header_is_drafted() {
    for (csv, settings, name) in [
        ("email\nann@example.com\n", "", "email"),
        ("First Name,Town\nAnn,Leeds\nBo,York\n", "", "town"),
        ("given,family\nAnn,Lee\nBo,Lind\n", "", "given"),
        ("Kunde;Betrag\nAnn;1,5\nBo;NA\n", "", "betrag"),
        ("Ref\nC001\nD002\n", "", "ref"),
        ("Land,2020,Q1\nPeru,1,2\n", "", "column_2020"),
        ("given,family,\nAnn,Lee\nBo,Lind\n", "", "given"),
        ("given,family\nAnn,Lee,\nBo,Lind,\n", "", "given"),
        ("fruit,colour\napple,red\npear,green\n", "header = true", "fruit"),
        (",2020,2021\nPeru,1,2\n", "header = true", "column_2021"),
    ] {
        let template = infer_template(csv, settings);
        assert!(template.render().unwrap().contains(&format!("\n{name} = ")), "{csv}");
        let table = query_with_template(csv, settings, "SELECT * FROM t");
        assert_eq!(table.rows.len(), csv.lines().count() - 1, "{csv}");
    }
}

#[test]
fn source_name_that_looks_like_data_stays_out_of_contract() {
    for (text, settings) in [
        ("id,ann@example.com\n1,2\n", "header = true"),
        ("{\"id\": 1, \"ann@example.com\": 2}\n", "format = 'jsonl'"),
    ] {
        assert!(!try_draft(text, settings).unwrap().contains("example"));
        let table = query_with_template(text, settings, "SELECT id, column_2 FROM t");
        assert_eq!(table.to_lines(), ["1,2"]);
    }
}

#[test]
fn repeated_and_unnamed_columns_are_mapped_by_position() {
    let csv = "Account,Bank,Account\n1,2,3\n";
    assert_eq!(infer_template(csv, "").mappings, "");
    let long_row = format!("1,{},3\n", "x".repeat(70_000));
    for (csv, settings, columns) in [
        (csv, "", "account, account_2"),
        ("Sum (€),b,Sum (€)\n1,2,3\n", "", "sum, sum_2"),
        ("a 2,a,a,a\n0,1,3,4\n", "", "a, a_3"),
        (&long_row, "header = false", "column_1, column_3"),
    ] {
        let table = query_with_template(csv, settings, &format!("SELECT {columns} FROM t"));
        assert_eq!(table.to_lines(), ["1,3"], "{columns}");
    }
}

#[test]
fn nested_json_column_is_left_out_with_note() {
    let template = infer_template(
        "{\"id\": 1, \"tags\": null}\n{\"id\": 2, \"tags\": [1]}\n",
        "format = 'jsonl'",
    );
    assert!(!template.render().unwrap().contains("tags"));
    assert!(template.warnings[0].contains("`tags` is left out, since it is an object or a list"));
}

#[test]
fn too_many_columns_are_rejected_before_rows_are_read() {
    let names: Vec<String> = (0..20_000).map(|index| format!("c{index:x}x")).collect();
    let csv = format!("{}\n\"never closed\n", names.join(","));
    assert_fails(try_draft(&csv, "header = true"), "20000 columns, and the limit is 1000");
}
