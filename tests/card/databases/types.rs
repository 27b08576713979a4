//! Each database type converts exactly, or is rejected.

use super::{assert_fails, create_sqlite_file, get_shared_server, read_rows};
use strongroom_tests::databases::{DatabaseProduct, TestDatabase};

/// The database type, the SQL value, the contract type, and the expected value or, after `!`, the
/// expected error.
type ConversionCase<'a> = (&'a str, &'a str, &'a str, &'a str);

const WIDE_DECIMAL: &str = "1234567890123456789012345678.0123456789";

/// Cases for both PostgreSQL and MariaDB.
const COMMON_CASES: &[ConversionCase] = &[
    ("smallint", "-32768", "int", "-32768"),
    ("bigint", "-9223372036854775807", "bigint", "-9223372036854775807"),
    ("bigint", "3000000000", "int", "!too large"),
    ("int", "NULL", "int", "-"),
    ("int", "NULL", "int not null", "!has no value"),
    ("int", "7", "varchar(3)", "7"),
    ("decimal(38,10)", WIDE_DECIMAL, "decimal(38,10)", WIDE_DECIMAL),
    ("decimal(9,4)", "-0.05", "decimal(4,2)", "-0.05"),
    ("decimal(9,4)", "12.505", "decimal(6,2)", "!would have to be rounded"),
    ("decimal(60,0)", "1e50", "decimal(38,0)", "!too large"),
    ("double precision", "0.30000000000000004", "double", "0.30000000000000004"),
    ("double precision", "0.30000000000000004", "decimal(6,2)", "!would have to be rounded"),
    ("float4", "0.1", "double", "0.1"),
    ("float4", "1234.5677", "double", "1234.5677"),
    ("float4", "16777215", "int", "16777215"),
    ("float4", "16777217", "int", "!32-bit float"),
    ("float4", "1234567.89", "decimal(9,2)", "!32-bit float"),
    ("double precision", "9007199254740991", "bigint", "9007199254740991"),
    ("double precision", "9007199254740993", "bigint", "!64-bit float"),
    ("double precision", "620000000000000129", "varchar(20)", "!64-bit float"),
    ("boolean", "true", "boolean", "true"),
    ("boolean", "false", "int", "0"),
    ("smallint", "2", "boolean", "!cannot be read as boolean"),
    ("date", "'1000-01-01'", "date", "1000-01-01"),
    ("date", "'9999-12-31'", "timestamp", "9999-12-31 00:00:00"),
    ("char(6)", "'ab'", "varchar(2)", "ab"),
    ("varchar(6)", "'ab '", "varchar(3)", "ab "),
    ("varchar(6)", "''", "varchar(3)", ""),
    ("text", "'Žofie😀'", "varchar(6)", "Žofie😀"),
    ("text", "'Žofie😀'", "varchar(5)", "!longer than the contract's varchar(5)"),
    ("text", "repeat('x', 20000)", "varchar(10000)", "!longer than"),
    ("text", "concat(repeat('0', 200), 'x')", "int", "!"),
    ("text", "' 12.50'", "decimal(4,2)", "12.50"),
    ("text", "'2020-01-01 00:30:00+02:00'", "timestamp", "2019-12-31 22:30:00"),
    ("text", "'a\nb'", "varchar(3)", "a\nb"),
    ("time", "'13:05:59'", "varchar(8)", "13:05:59"),
];

const UUID: &str = "123e4567-e89b-12d3-a456-426614174000";

fn build_setup_sql(cases: &[ConversionCase]) -> String {
    let create_table = |(index, (ty, value, ..)): (usize, &ConversionCase)| {
        format!("CREATE TABLE case{index} (v {ty}); INSERT INTO case{index} VALUES ({value});")
    };
    cases.iter().enumerate().map(create_table).collect()
}

fn assert_conversions(location: &str, cases: &[ConversionCase]) {
    for (index, case @ (.., ty, expected)) in cases.iter().enumerate() {
        let outcome = read_rows(location, &format!("case{index}"), &format!("v = '{ty}'"), "");
        match (expected.strip_prefix('!'), outcome) {
            (Some(expected_message), Err(error)) => {
                for fragment in
                    [&format!("table `case{index}` in "), ", row 1: column `v`", expected_message]
                {
                    assert!(error.contains(fragment), "{case:?}: {error}");
                }
            }
            (_, outcome) => {
                assert_eq!(outcome, Ok(vec![expected.to_string()]), "{location} {case:?}")
            }
        }
    }
}

#[test]
fn postgresql_types_convert_exactly_natively_and_through_odbc() {
    let Some(server) = get_shared_server(DatabaseProduct::Postgres) else { return };
    let uuid = format!("'{UUID}'");
    let long = "😀".repeat(10000);
    let specific_cases = [
        ("numeric", "'NaN'", "decimal(6,2)", "!\"NaN\""),
        ("float8", "'NaN'", "double", "!\"NaN\""),
        ("float8", "'-Infinity'", "double", "!"),
        ("date", "'infinity'", "date", "!\"infinity\""),
        ("date", "'0044-03-15 BC'", "date", "!"),
        ("timestamp", "'-infinity'", "timestamp", "!\"-infinity\""),
        ("timestamp", "'1969-12-31 23:59:59.000001'", "timestamp", "1969-12-31 23:59:59.000001"),
        ("timestamp", "'2020-01-01 10:00'", "date", "!would have to be rounded"),
        ("timestamptz", "'2020-01-01 00:30+02'", "timestamp", "2019-12-31 22:30:00"),
        ("uuid", &uuid, "varchar(36)", UUID),
        ("boolean", "true", "varchar(5)", "true"),
        ("timestamp", "'2020-01-01 10:00:00.5'", "varchar(30)", "2020-01-01 10:00:00.5"),
        ("mood", "'glad'", "varchar(4)", "glad"),
        ("cents", "12.5", "decimal(4,2)", "12.50"),
        ("text", "repeat('😀', 10000)", "varchar(10000)", &long),
        ("money", "1234567890123456.78", "decimal(18,2)", "1234567890123456.78"),
    ];
    let cases = [COMMON_CASES, &specific_cases].concat();
    server.execute_sql("CREATE TYPE mood AS ENUM ('glad'); CREATE DOMAIN cents AS numeric(9,2)");
    server.execute_sql(&build_setup_sql(&cases));
    assert_conversions(&server.get_url(), &cases);
    assert_conversions(&server.get_odbc_url(), &cases);
}

/// Asserts that each route reads each of `values`, a type and a literal, as the text that the
/// product's own client prints.
fn assert_text_matches_client(server: &TestDatabase, values: &[(&str, &str)]) {
    let join = |format_item: &dyn Fn(usize, &str, &str) -> String| {
        let items =
            values.iter().enumerate().map(|(index, (ty, value))| format_item(index, ty, value));
        items.collect::<Vec<_>>().join(", ")
    };
    let printed = server.execute_sql(&format!(
        "CREATE TABLE printed ({}); INSERT INTO printed VALUES ({}); SELECT * FROM printed;
         INSERT INTO printed (v0) VALUES (NULL)",
        join(&|index, ty, _| format!("v{index} {ty}")),
        join(&|_, _, value| value.into()),
    ));
    let expected = [printed.trim_end().replace('\t', "|"), vec!["-"; values.len()].join("|")];
    let columns = join(&|index, _, _| format!("v{index} = 'varchar(60)'"));
    for location in [server.get_url(), server.get_odbc_url()] {
        assert_eq!(read_rows(&location, "printed", &columns, "").unwrap(), expected, "{location}");
    }
}

#[test]
fn postgresql_text_matches_psql_on_every_route() {
    let Some(server) = get_shared_server(DatabaseProduct::Postgres) else { return };
    server.execute_sql(
        "CREATE DOMAIN address AS inet; CREATE DOMAIN client_address AS address;
         CREATE TYPE pair AS (a int, b inet)",
    );
    #[rustfmt::skip]
    assert_text_matches_client(&server, &[
        ("inet", "'192.0.2.1'"), ("inet", "'192.0.2.1/24'"), ("inet", "'2001:db8::1'"),
        ("cidr", "'192.0.2.1/32'"), ("client_address", "'192.0.2.1'"), ("inet[]", "'{192.0.2.1}'"),
        ("macaddr", "'08-00-2B-01-02-03'"), ("bit(1)", "B'1'"), ("bit(4)", "B'0101'"),
        ("varbit", "B'001'"), ("bytea", "'ab'"), ("time", "'13:05:59.25'"), ("time", "'24:00'"),
        ("timetz", "'13:05+02'"), ("interval", "'1 day 1.5 s'"), ("oid", "4000000000"),
        ("\"char\"", "'x'"), ("name", "'ab'"), ("jsonb", "'{\"a\":1}'"), ("pair", "ROW(NULL, NULL)"),
        ("xml", "'<?xml version=\"1.0\"?><a/>'"), ("int4range", "'[1,2]'"), ("point", "'(0.1,2)'"),
        ("numeric(6,3)", "1.5"),
    ]);
}

#[test]
fn mariadb_text_matches_client_on_every_route() {
    let Some(server) = get_shared_server(DatabaseProduct::Mariadb) else { return };
    let labels = Vec::from_iter((0..200).map(|index| format!("'label{index}'"))).join(", ");
    #[rustfmt::skip]
    assert_text_matches_client(&server, &[
        ("int(5) zerofill", "42"), ("bigint zerofill", "42"), ("decimal(6,2) zerofill", "1.5"),
        ("decimal(6,3)", "1.5"), ("time(3)", "'-100:05:59.5'"), ("year", "1997"),
        ("inet6", "'2001:DB8:0::1'"), ("inet4", "'192.0.2.1'"), ("set('a', 'b')", "'b,a'"),
        ("json", "'{\"a\": 1}'"), ("varbinary(4)", "'ab'"), ("binary(2)", "'ab'"),
        ("blob", "'Ž'"), (&format!("enum({labels})"), "'label7'"),
    ]);
}

#[test]
fn float_column_is_read_across_odbc_blocks() {
    let expected = Vec::from_iter((1..=10_000).map(|number| format!("{number}.1")));
    for (product, series) in [
        (DatabaseProduct::Postgres, "generate_series(1, 10000) seq"),
        (DatabaseProduct::Mariadb, "seq_1_to_10000"),
    ] {
        let Some(server) = get_shared_server(product) else { return };
        server.execute_sql(&format!(
            "CREATE TABLE singles (v float4); INSERT INTO singles SELECT seq + 0.1 FROM {series}"
        ));
        assert!(
            read_rows(&server.get_odbc_url(), "singles", "v = 'double'", "").unwrap() == expected
        );
    }
}

#[test]
fn mariadb_types_convert_exactly_natively_and_through_odbc() {
    let Some(server) = get_shared_server(DatabaseProduct::Mariadb) else { return };
    let uuid = format!("'{UUID}'");
    let specific_cases = [
        ("date", "'0000-00-00'", "date", "!\"0000-00-00\" is not a date that exists"),
        ("datetime", "'0000-00-00'", "timestamp", "!\"0000-00-00\" is not a date that exists"),
        ("datetime", "'2020-02-00'", "timestamp", "!\"2020-02-00\" is not a date that exists"),
        ("bigint unsigned", "18446744073709551615", "decimal(20,0)", "18446744073709551615"),
        ("bigint unsigned", "18446744073709551615", "bigint", "!too large"),
        ("tinyint unsigned", "255", "int", "255"),
        ("mediumint", "-5", "int", "-5"),
        ("bit(1)", "1", "boolean", "true"),
        ("bit(12)", "2049", "int", "2049"),
        ("bit(12)", "2049", "varchar(4)", "2049"),
        ("bit(64)", "18446744073709551615", "decimal(20,0)", "18446744073709551615"),
        ("int(5) zerofill", "42", "int", "42"),
        ("tinyint(3) zerofill", "1", "boolean", "true"),
        ("decimal(6,2) zerofill", "1.5", "decimal(3,2)", "1.50"),
        ("float(7,2) zerofill", "1234.56", "decimal(6,2)", "1234.56"),
        ("datetime(6)", "'2020-01-01 10:00:00.5'", "varchar(30)", "2020-01-01 10:00:00.5"),
        ("datetime(6)", "'2020-01-01 10:00:00'", "varchar(30)", "2020-01-01 10:00:00"),
        ("year", "1997", "int", "1997"),
        ("datetime(6)", "'1969-12-31 23:59:59.000001'", "timestamp", "1969-12-31 23:59:59.000001"),
        // The server's time zone is UTC+9.
        ("timestamp", "'2020-01-01 07:30'", "timestamp", "2019-12-31 22:30:00"),
        ("uuid", &uuid, "varchar(36)", UUID),
        ("enum('sad', 'glad')", "'glad'", "varchar(4)", "glad"),
        ("varchar(5) character set latin2", "'Žofie'", "varchar(5)", "Žofie"),
        ("varbinary(2)", "x'8e00'", "varchar(5)", "!not UTF-8"),
    ];
    let cases = [&specific_cases, COMMON_CASES].concat();
    server.execute_sql(&build_setup_sql(&cases));
    for location in [server.get_url(), server.get_odbc_url()] {
        assert_conversions(&location, &cases);
        for table in ["case0", "case1"] {
            let rows = read_rows(&location, table, "v = 'date'", "null = ['0000-00-00']");
            assert_eq!(rows.unwrap(), ["-"]);
        }
    }
}

#[test]
fn sqlite_values_convert_exactly_for_any_declared_type() {
    let cases = [
        ("int", "9223372036854775807", "bigint", "9223372036854775807"),
        ("int", "1.5", "int", "!would have to be rounded"),
        ("int", "'n/a'", "int", "!cannot be read as int"),
        ("int", "''", "int", "-"),
        ("decimal", "12", "decimal(4,2)", "12.00"),
        ("decimal", "9007199254740993", "decimal(20,2)", "9007199254740993.00"),
        ("decimal", "-19.99", "decimal(4,2)", "-19.99"),
        ("decimal", "0.1 + 0.2", "decimal(4,2)", "!would have to be rounded"),
        ("decimal", "100.01", "decimal(4,2)", "!too large"),
        ("real", "9007199254740993", "bigint", "!64-bit float"),
        ("real", "900719925474099.3", "decimal(20,2)", "!64-bit float"),
        ("real", "9e999", "double", "!"),
        ("text", &format!("'{WIDE_DECIMAL}'"), "decimal(38,10)", WIDE_DECIMAL),
        ("boolean", "1", "boolean", "true"),
        ("date", "'1997-03-01'", "date", "1997-03-01"),
        ("datetime", "'1997-03-01T13:05:59.25Z'", "timestamp", "1997-03-01 13:05:59.25"),
        ("datetime", "'1997-03-01 00:30:00+02:00'", "timestamp", "1997-02-28 22:30:00"),
        ("text", "''", "varchar(1)", ""),
    ];
    let (_directory, file) = create_sqlite_file(&build_setup_sql(&cases));
    assert_conversions(&file, &cases);
    let (_directory, file) =
        create_sqlite_file("CREATE TABLE t (v); INSERT INTO t VALUES (970301), (971301)");
    assert_fails(
        read_rows(&file, "t", "v = 'date'", "date_format = '%y%m%d'\ncentury = 1900"),
        "row 2",
    );
}
