//! Filters are pushed down to the database, and never drop a matching row.

use super::{assert_fails, create_sqlite_file, get_shared_server, read_rows};
use fastrand::Rng;
use strongroom_tests::databases::DatabaseProduct;
use strongroom_tests::get_sample_size;

const INTS: &[&str] = &["0", "1", "-1", "7", "10", "9007199254740992", "9007199254740993"];
const AMOUNTS: &[&str] = &["0", "0.1", "-0.05", "7", "7.01", "19.99", "1234567890123.45"];
const DOUBLES: &[&str] = &["0", "0.1", "0.30000000000000004", "0.3", "-7.5", "1e300"];
const FLAGS: &[&str] = &["true", "false"];
const DAYS: &[&str] = &["'1969-12-31'", "'2020-01-01'", "'2020-01-02'", "'2020-10-01'"];
const TIMES: &[&str] = &[
    "'2020-01-01 00:00:00'",
    "'2020-01-01 00:00:00.5'",
    "'2020-01-01 05:00:00'",
    "'2019-12-31 20:00:00'",
];
const TEXTS: &[&str] =
    &["''", "'a'", "'A'", "'a '", "'ab'", "'B'", "'á'", "'007'", "'7'", "'10'", "'ÿ'"];

/// A column's name, its type in the contract, its values, and further literals to compare it with.
const COLUMNS: [(&str, &str, &[&str], &[&str]); 14] = [
    ("i", "bigint", INTS, &["6.5", "7.0", "1e1", "99999999999999999999"]),
    ("i_as_amount", "decimal(20,2)", INTS, AMOUNTS),
    ("i_as_text", "varchar(20)", INTS, TEXTS),
    ("text_as_i", "int", &["'7'", "'10'", "' 007'", "''", "'-1'"], INTS),
    (
        "amount",
        "decimal(16,2)",
        AMOUNTS,
        &["7.005", "0.1000000000000000001", "1234567890123.4500001"],
    ),
    ("x", "double", DOUBLES, &[]),
    ("single", "double", &["0.1", "0.3", "-7.5"], DOUBLES),
    ("flag", "boolean", FLAGS, &[]),
    ("day", "date", DAYS, &["TIMESTAMP '2020-01-01 05:00:00'", "'9999-12-31'"]),
    ("at", "timestamp", TIMES, DAYS),
    ("zoned", "timestamp", TIMES, &["'1900-01-01'", "'2100-01-01'", "DATE '2020-01-01'"]),
    ("word", "varchar(5)", TEXTS, &["'😀'", "'''; --'", "'\\'"]),
    ("padded", "varchar(5)", TEXTS, &["'😀'", "'Ž'"]),
    ("choice", "varchar(5)", &["'b'", "'a'", "'7'"], &["'1'", "'A'", "'zz'"]),
];

/// Returns SQL that creates and fills the table `mixed`, with an index on each column. `types` has
/// the database type of each of [`COLUMNS`].
fn build_table_sql(types: [&str; 14], irregular_values: &[(&str, &[&str])]) -> String {
    let mut rng = Rng::with_seed(1);
    let columns = COLUMNS.iter().zip(types).map(|((name, ..), ty)| format!(", {name} {ty}"));
    let mut sql = format!("CREATE TABLE mixed (id int{});", columns.collect::<String>());
    let mut generate_row = |id| {
        let values = COLUMNS.map(|(name, _, values, _)| {
            let irregular_values = irregular_values
                .iter()
                .filter(|irregular_values| irregular_values.0 == name)
                .flat_map(|irregular_values| irregular_values.1);
            *rng.choice(values.iter().chain(irregular_values).chain(&["NULL"]).collect::<Vec<_>>())
                .unwrap()
        });
        format!("({id}, {})", values.join(", "))
    };
    sql += &format!(
        "INSERT INTO mixed VALUES {};",
        Vec::from_iter((0..150).map(&mut generate_row)).join(", ")
    );
    sql + &COLUMNS.map(|(name, ..)| format!("CREATE INDEX by_{name} ON mixed ({name});")).concat()
}

fn generate_condition(rng: &mut Rng, depth: usize) -> String {
    let (name, ty, values, extra_literals) = COLUMNS[rng.usize(..COLUMNS.len())];
    let literals = match name {
        "i_as_text" | "text_as_i" => extra_literals.to_vec(),
        _ => [values, extra_literals].concat(),
    };
    let [a, b] = [(); 2].map(|()| literals[rng.usize(..literals.len())]);
    let operator = ["=", "<>", "<", "<=", ">", ">="][rng.usize(..6)];
    match rng.usize(..if depth == 0 { 10 } else { 18 }) {
        0..=2 => format!("{name} {operator} {a}"),
        3 => format!("{a} {operator} {name}"),
        4 => format!("{name} IN ({a}, {b}{})", if rng.u8(..5) == 0 { ", NULL" } else { "" }),
        5 => format!("{name} IS NULL"),
        6 => format!("{name} IS DISTINCT FROM {a}"),
        7 => format!("{name} BETWEEN {a} AND {b}"),
        8 if ty.starts_with("varchar") => {
            format!("{name} LIKE '{}'", ["a%", "a_", "A", "%7", "0%7", "ÿ%"][rng.usize(..6)])
        }
        8 => "flag".into(),
        9 => "id % 2 = 0".into(),
        10..=13 => format!("NOT ({})", generate_condition(rng, depth - 1)),
        word => {
            let word = ["AND", "OR"][word % 2];
            format!(
                "({}) {word} ({})",
                generate_condition(rng, depth - 1),
                generate_condition(rng, depth - 1)
            )
        }
    }
}

/// Compares each random filter's rows with those of an equivalent filter that cannot be pushed
/// down.
fn assert_pushdown_preserves_rows(location: &str, filter_count: usize) {
    let columns = COLUMNS.map(|(name, ty, ..)| format!(", {name} = '{ty}'")).concat();
    let read_filtered_rows = |filter: &str| {
        let rows = read_rows(
            location,
            "mixed",
            &format!("id = 'int'{columns}"),
            &format!("filter = {filter:?}"),
        );
        let mut rows = rows.unwrap_or_else(|error| panic!("{filter}: {error}"));
        rows.sort();
        rows
    };
    let mut rng = Rng::with_seed(2);
    let mut selective_count = 0;
    for round in 0..filter_count {
        let filter = generate_condition(&mut rng, round % 3);
        let expected = read_filtered_rows(&format!("({filter}) OR id % 1 = 1"));
        assert!(read_filtered_rows(&filter) == expected, "{location}: {filter}");
        selective_count += usize::from((1..150).contains(&expected.len()));
    }
    assert!(selective_count > filter_count / 2);
    let id_list = Vec::from_iter((0..3000).map(|id| (2 * id).to_string())).join(", ");
    assert_eq!(read_filtered_rows(&format!("id IN ({id_list})")).len(), 75);
}

#[test]
fn filter_pushdown_preserves_rows_in_sqlite() {
    let irregular_values: &[(&str, &[&str])] = &[
        ("i", &["'7'", "' 10'", "''", "7.0", "x'37'"]),
        ("amount", &["'7.010'", "'1e1'", "''"]),
        ("x", &["'0.1'", "7"]),
        ("flag", &["'yes'", "'f'", "''"]),
        ("day", &["'2020/01/01'", "'2020-1-2'", "'2020-01-01 00:00'", "''"]),
        (
            "at",
            &[
                "'2020-01-01T05:00'",
                "'2020-01-01'",
                "'2020-01-01 00:00:00.000'",
                "'2020-01-01 01:00:00+05:00'",
            ],
        ),
        ("word", &["7", "x'61'", "'Ž'", "' x'", "'😀'"]),
    ];
    for (encoding, ty) in [
        ("UTF-8", ""),
        ("UTF-8", "numeric"),
        ("UTF-8", "collate nocase"),
        ("UTF-16le", "collate rtrim"),
    ] {
        let irregular_values = if encoding == "UTF-8" {
            irregular_values
        } else {
            &[("word", &["'Ž'", "'😀'"][..])]
        };
        let (_directory, file) = create_sqlite_file(&format!(
            "PRAGMA encoding = '{encoding}'; {}",
            build_table_sql([ty; 14], irregular_values)
        ));
        assert_pushdown_preserves_rows(&file, 200);
    }
}

#[test]
fn filter_pushdown_preserves_rows_in_postgresql_and_odbc() {
    let Some(server) = get_shared_server(DatabaseProduct::Postgres) else { return };
    server.execute_sql(
        "CREATE TYPE choice AS ENUM ('b', 'a', '7');
         CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false)",
    );
    #[rustfmt::skip]
    server.execute_sql(&build_table_sql([
        "bigint", "bigint", "bigint", "text", "numeric", "float8", "float4", "boolean", "date",
        "timestamp", "timestamptz", "text COLLATE loose", "char(5)", "choice",
    ], &[]));
    assert_pushdown_preserves_rows(&server.get_url(), get_sample_size(200));
    assert_pushdown_preserves_rows(&server.get_odbc_url(), get_sample_size(100));
}

#[test]
fn filter_pushdown_preserves_rows_in_mariadb_and_odbc() {
    let Some(server) = get_shared_server(DatabaseProduct::Mariadb) else { return };
    #[rustfmt::skip]
    server.execute_sql(&build_table_sql([
        "bigint", "bigint", "bigint", "varchar(5)", "decimal(16,2)", "double", "float", "boolean",
        "date", "datetime(6)", "timestamp(6) NULL", "varchar(5) COLLATE utf8mb4_general_ci",
        "char(5) CHARACTER SET latin1", "enum('b', 'a', '7')",
    ], &[]));
    assert_pushdown_preserves_rows(&server.get_url(), get_sample_size(400));
    assert_pushdown_preserves_rows(&server.get_odbc_url(), get_sample_size(100));
}

#[test]
fn filter_compares_text_as_it_is_read() {
    let (Some(postgres), Some(mariadb)) =
        (get_shared_server(DatabaseProduct::Postgres), get_shared_server(DatabaseProduct::Mariadb))
    else {
        return;
    };
    for (server, index, column_type, values, contract_type, filter, expected) in [
        (
            &postgres,
            0,
            "inet",
            "('10.0.0.9'), ('10.0.0.10')",
            "varchar(18)",
            "v = '10.0.0.9'",
            "10.0.0.9",
        ),
        (
            &postgres,
            1,
            "inet",
            "('10.0.0.9'), ('9.0.0.1')",
            "varchar(18)",
            "v <= '10.0.0.9'",
            "10.0.0.9",
        ),
        (&postgres, 2, "bit(3)", "(B'011'), (B'100')", "varchar(3)", "v LIKE '0%'", "011"),
        (&postgres, 3, "bit(3)", "(B'011'), (NULL)", "varchar(3)", "v IS NULL", "-"),
        (&mariadb, 0, "int(5) zerofill", "(42), (7)", "varchar(5)", "v = '00042'", "00042"),
        (&mariadb, 1, "int(5) zerofill", "(42), (7)", "int", "v > 7", "42"),
        (&mariadb, 2, "bit(12)", "(2049), (1)", "int", "v = 2049", "2049"),
        (&mariadb, 3, "year", "(1997), (2001)", "int", "v > 97 AND v < 2000", "1997"),
        (&mariadb, 4, "inet6", "('::1'), ('1::')", "varchar(9)", "v > '2'", "::1"),
    ] {
        let table = format!("formatted{index}");
        server.execute_sql(&format!(
            "CREATE TABLE {table} (v {column_type}); INSERT INTO {table} VALUES {values}"
        ));
        for location in [server.get_url(), server.get_odbc_url()] {
            let columns = format!("v = '{contract_type}'");
            let rows = read_rows(&location, &table, &columns, &format!("filter = {filter:?}"));
            assert_eq!(rows.unwrap(), [expected], "{location}: {filter}");
        }
    }
}

/// The second row has a value that violates the contract, so the scan fails if it is fetched.
#[test]
fn filtered_row_is_not_fetched() {
    let (Some(postgres), Some(mariadb)) =
        (get_shared_server(DatabaseProduct::Postgres), get_shared_server(DatabaseProduct::Mariadb))
    else {
        return;
    };
    let table = "CREATE TABLE kept (bad text, n int, amount decimal(6,2), day date, flag boolean, word text);
        INSERT INTO kept VALUES ('1', 1, 1.5, '2020-01-01', true, 'yes'), ('x', 2, 2.5, '2021-01-01', false, 'no')";
    let columns = "bad = 'int', n = 'int', amount = 'decimal(6,2)', day = 'date', flag = 'boolean', word = 'varchar(3)'";
    let (_directory, file) = create_sqlite_file(table);
    postgres.execute_sql(table);
    mariadb.execute_sql(table);
    let portable_filters = [
        "n = 1",
        "n < 1.5",
        "NOT (n > 1 OR bad = 5)",
        "n IN (0, 1)",
        "amount <> 2.5",
        "day < '2020-06-01'",
    ];
    let native_filters =
        ["flag", "word = 'yes'", "word > 'p'", "word LIKE 'y%'", "word IS DISTINCT FROM 'no'"];
    for location in [
        file,
        postgres.get_url(),
        mariadb.get_url(),
        postgres.get_odbc_url(),
        mariadb.get_odbc_url(),
    ] {
        let read = |settings: &str| read_rows(&location, "kept", columns, settings);
        for filter in portable_filters
            .iter()
            .chain(native_filters.iter().filter(|_| !location.starts_with("odbc")))
        {
            let rows = read(&format!("filter = {filter:?}")).map(|rows| rows.len());
            assert_eq!(rows, Ok(1), "{location}: {filter}");
        }
        assert_fails(read("filter = 'n % 2 = 1'"), "row 2: column `bad`");
        // The `null` setting maps 2 to NULL on the client, so this filter must not be pushed down.
        assert_eq!(read("filter = 'n IS NULL'\nnull = ['2', 'x']").unwrap().len(), 1);
    }
}

#[test]
fn job_fetches_only_needed_rows_and_columns() {
    let Some(server) = get_shared_server(DatabaseProduct::Postgres) else { return };
    server.execute_sql("CREATE VIEW lazy AS SELECT n, 1 / (n - 3) AS m, 1 / (n - n) AS never FROM generate_series(1, 3) n");
    let tables = "tables.t = { from = ['a'], columns = { n = 'int', m = 'int', never = 'int' } }";
    let url = server.get_url() + "?table=lazy";
    for (sql, expected) in [("SUM(m) AS o FROM t WHERE n < 3", -1.0), ("COUNT(*) AS o FROM t", 3.0)]
    {
        let job = strongroom_tests::TestJob::new(format!("name = 'n'\nparties = ['a']\n{tables}"));
        let job = job.with_output("o", "a", &format!("SELECT {sql}")).with_file("t", url.as_ref());
        assert_eq!(crate::run_job(&job, &[]).read_table("a/o.csv").get_number("o"), expected);
    }
}
