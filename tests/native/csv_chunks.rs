//! CSV files that span several chunks: chunk boundaries must not affect the result.

use crate::assert_fails;
use crate::sources::make_echo_job;
use fastrand::Rng;
use strongroom_tests::TextTable;

/// Enough rows for several chunks.
const ROW_COUNT: usize = 60_000;

/// (Raw field, parsed value) pairs that a split at the wrong byte would corrupt.
const BOUNDARY_CASES: [(&str, &str); 6] = [
    ("Total", "Total"),
    ("\"a\nb\n\"", "a\nb\n"),
    ("\"\"\"\n\"\"\"", "\"\n\""),
    ("5\" tube", "5\" tube"),
    ("\u{feff}x", "\u{feff}x"),
    ("\"x,\r\ny\"", "x,\ny"),
];

fn make_records(values: &[(&str, &str)]) -> Vec<String> {
    values.iter().zip(1_000_000..).map(|((raw, _), id)| format!("{raw},{id}\n")).collect()
}

fn read_records(records: &[String], sources: &str) -> Result<TextTable, String> {
    let job = make_echo_job("name = 'varchar(8)', id = 'int not null'");
    let outcome = job
        .with_csv("t", format!("name,id\n{}", records.concat()))
        .with_sources(sources)
        .run_native()?;
    Ok(outcome.get_table("o").clone())
}

fn sample_cases(rng: &mut Rng) -> Vec<(&'static str, &'static str)> {
    (0..ROW_COUNT).map(|_| BOUNDARY_CASES[rng.usize(..BOUNDARY_CASES.len())]).collect()
}

#[test]
fn rows_are_read_once_across_chunk_boundaries() {
    let uniform = BOUNDARY_CASES.map(|value| vec![value; ROW_COUNT]);
    for mut values in uniform.into_iter().chain([sample_cases(&mut Rng::with_seed(1))]) {
        values.push(("last", "last"));
        let expected =
            values.iter().zip(1_000_000..).map(|((_, expected), id)| format!("{expected},{id}"));
        let mut expected = Vec::from_iter(expected);
        let mut actual = read_records(&make_records(&values), "").unwrap().to_lines();
        expected.sort();
        actual.sort();
        assert!(actual == expected, "{:?}", values[0]);
    }
}

#[test]
fn error_reports_first_invalid_line() {
    let mut rng = Rng::with_seed(2);
    for (bad, cause) in [
        ("x,y\n", "column `id`"),
        ("x,1,\n", "it has 3 fields, and the first row has 2"),
        ("\"x\"y,1\n", "a quotation that starts here ends within a field"),
    ] {
        let mut records = make_records(&sample_cases(&mut rng));
        let index = rng.usize(ROW_COUNT / 3..ROW_COUNT / 2);
        (records[index], records[ROW_COUNT - 1]) = (bad.into(), "x,\n".into());
        let line = 2 + records[..index].concat().matches('\n').count();
        assert_fails(read_records(&records, ""), &format!("line {line}: {cause}"));
    }
}

#[test]
fn total_row_is_detected_before_trailing_blank_chunks() {
    let mut records = make_records(&vec![("x", "x"); ROW_COUNT]);
    records.extend(["Total,7\n".into(), "\n".repeat(1 << 20)]);
    assert_fails(
        read_records(&records, ""),
        &format!("line {}: the last row may be a total", ROW_COUNT + 2),
    );
    assert_eq!(read_records(&records, "total_row = true").unwrap().to_lines().len(), ROW_COUNT);
    records.push("x,8\n".into());
    assert_eq!(read_records(&records, "total_row = true").unwrap().to_lines().len(), ROW_COUNT + 2);
}

#[test]
fn footer_is_found_wherever_chunk_boundary_falls() {
    // The header has 8 bytes and each record 18, so 256 KB ends within record 14,564.
    for row_count in 14_559..14_565 {
        let mut records = make_records(&vec![("\"xxxxxxx\"", ""); row_count]);
        records.push("\nTotal in,7\nTotal out,8\n\nNet total,15\n*** END OF EXPORT ***\n".into());
        let expected = format!("line {}: the last 4 rows may be totals", row_count + 3);
        assert_fails(read_records(&records, ""), &expected);
        assert_eq!(read_records(&records, "skip_footer = 4").unwrap().rows.len(), row_count);
    }
}

#[test]
fn escapes_are_decoded_across_chunk_boundaries() {
    let cases = [
        (r#""a\"b""#, "a\"b"),
        (r#""\\""#, "\\"),
        ("\"\\\"\n\\\\\"", "\"\n\\"),
        (r#"5\"x"#, r#"5\"x"#),
    ];
    let mut rng = Rng::with_seed(3);
    let values: Vec<_> = (0..ROW_COUNT).map(|_| cases[rng.usize(..cases.len())]).collect();
    let mut expected: Vec<_> =
        values.iter().zip(1_000_000..).map(|((_, value), id)| format!("{value},{id}")).collect();
    let mut actual = read_records(&make_records(&values), r"escape = '\'").unwrap().to_lines();
    expected.sort();
    actual.sort();
    assert!(actual == expected);
}
