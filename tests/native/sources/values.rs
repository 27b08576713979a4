//! CSV values that need a setting: currency symbols, escapes, and invalid or over-precise times.

use super::{read_column, read_with_columns};
use crate::assert_fails;

const MONEY: &str = "decimal(9,2)";

#[test]
fn currency_symbol_is_read_only_if_declared() {
    for (symbol, cells, expected) in [
        ("€", &["-700,00 €", "2.000,00\u{a0}€", "€5", "7"][..], "-700.00|2000.00|5.00|7.00"),
        (
            "$",
            &["$1,234.50", "-$5", "$-5", "($5.25)", "$ (5)", "$.50"],
            "1234.50|-5.00|-5.00|-5.25|-5.00|0.50",
        ),
        ("EUR", &["EUR 1.234,5", "2 EUR"], "1234.50|2.00"),
        ("Rs.", &["Rs.500", "Rs. 1,23,456.5"], "500.00|123456.50"),
        ("Kč", &["1 234,50 Kč"], "1234.50"),
    ] {
        let setting = format!("currency = \"{symbol}\"");
        assert_fails(read_column(MONEY, cells, ""), &format!("`{setting}`"));
        assert_eq!(read_column(MONEY, cells, &setting).as_deref(), Ok(expected));
    }
    let dollars = "tables.t.columns.v.currency = '$'";
    for (cell, cause) in [
        ("5 €", "symbol \"€\", and the column's `currency` is \"$\""),
        ("CA$5", "symbol \"CA$\""),
        ("$1,234", "may have a fraction or grouped thousands"),
        ("1$5", "cannot be read as"),
        ("$5k", "cannot be read as"),
    ] {
        assert_fails(read_column(MONEY, &["$1", cell], dollars), cause);
    }
    assert_eq!(read_column("varchar(4)", &["$5"], dollars).unwrap(), "$5");
    assert_fails(read_column(MONEY, &["-5"], "currency = '-'"), "cannot be a `currency`");
}

/// The expected values follow the rules of PostgreSQL's `COPY ... (FORMAT csv, ESCAPE '\')`.
#[test]
fn backslash_escapes_need_setting() {
    let read = |field: &str, sources| {
        read_with_columns("a = 'varchar(20)', b = 'int'", format!("a,b\n{field},1\n"), sources)
    };
    for (field, expected) in [
        (r#""cafe \"Blue\" ltd""#, r#"cafe "Blue" ltd"#),
        (r#""5\"""#, r#"5""#),
        (r#""x\",y""#, r#"x",y"#),
    ] {
        assert_fails(read(field, ""), r"set `escape = '\'`");
        assert_eq!(read(field, r"escape = '\'").unwrap(), [format!("{expected},1")]);
    }
    for (field, expected) in
        [(r#""C:\temp\\""#, r"C:\temp\"), (r"a\\b", r"a\\b"), (r#""a\, b""#, r"a\, b")]
    {
        assert_eq!(read(field, r"escape = '\'").unwrap(), [format!("{expected},1")]);
    }
    assert_eq!(read(r#""C:\""#, "").unwrap(), [r"C:\,1"]);
    assert_fails(read(r"Lee\, Kim", r"escape = '\'"), "a separator must be quoted");
}

#[test]
fn nonexistent_date_is_error_or_null() {
    for (valid, invalid, sources) in [
        ("19560304", "19551192", ""),
        ("19560304", "19700230", ""),
        ("19560304", "00000000", ""),
        ("1956-03-04", "0000-00-00", ""),
        ("1956-03-04", "1955-13-02", ""),
        ("4 Mar 1956", "31/02/1970", ""),
        ("19560304", "19551192", "date_format = '%Y%m%d'"),
        ("19560304", "19551302", "date_format = '%Y%m%d'"),
        ("04.03.56", "30.02.70", "date_format = '%d.%m.%y'\ncentury = 1900"),
        ("03/04/1956", "99/99/9999", "date_format = '%m/%d/%Y'"),
    ] {
        let cause = format!("{invalid:?} is not a date that exists; to read such values as NULL");
        assert_fails(read_column("date", &[valid, invalid], sources), &cause);
        let sources = format!("null_if_invalid = true\n{sources}");
        assert_eq!(read_column("date", &[valid, invalid], &sources).unwrap(), "1956-03-04|-");
        assert_fails(read_column("date not null", &[valid, invalid], &sources), "that may be NULL");
    }
}

#[test]
fn null_if_invalid_does_not_hide_wrong_date_format() {
    let sources = "null_if_invalid = true\ndate_format = '%d/%m/%Y'";
    for cell in ["03/25/2004", "2004-03-25", "soon"] {
        assert_fails(read_column("date", &[cell], sources), "does not match the `date_format`");
    }
    let cells = [vec!["25/03/2004"; 2000], vec!["03/25/2004"]].concat();
    assert_fails(read_column("date", &cells, "null_if_invalid = true"), "with the day first");
}

#[test]
fn nanoseconds_are_truncated_only_under_setting() {
    let cells = [
        "2026-01-01 00:00:00.123456789",
        "1969-12-31T23:59:59.9999999Z",
        "2026-01-01T01:00:00.0000019+01:00",
    ];
    assert_fails(read_column("timestamp", &cells, ""), "`truncate_nanoseconds = true`");
    assert_eq!(
        read_column("timestamp", &cells, "truncate_nanoseconds = true").unwrap(),
        "2026-01-01 00:00:00.123456|1969-12-31 23:59:59.999999|2026-01-01 00:00:00.000001"
    );
}
