//! Tables in real SQLite, PostgreSQL and MariaDB databases, and behind ODBC.

mod accounts;
mod connecting;
mod filters;
mod interruptions;
mod snapshots;
mod types;

use crate::run_job;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};
use strongroom_party::source::Sources;
use strongroom_party::{Contract, compile};
use strongroom_protocol::text;
use strongroom_protocol::types::Value;
use strongroom_sdk::open_table;
use strongroom_tests::databases::{DatabaseProduct, TestDatabase};
use strongroom_tests::find_shared_dataset;
use strongroom_tests::sqlite::SqliteOracle;
use strongroom_tests::workloads::build_loan_risk_job;
use tempfile::TempDir;

/// Returns a server shared by the running tests. Each test uses its own tables.
fn get_shared_server(product: DatabaseProduct) -> Option<Arc<TestDatabase>> {
    static RUNNING: [Mutex<Weak<TestDatabase>>; 2] = [const { Mutex::new(Weak::new()) }; 2];
    let mut running = RUNNING[product as usize].lock().unwrap_or_else(|poison| poison.into_inner());
    let server = running.upgrade().or_else(|| TestDatabase::start(product, true).map(Arc::new))?;
    *running = Arc::downgrade(&server);
    Some(server)
}

/// Runs `sql` to create `bank.db` in a temporary directory. Returns the directory and the path.
fn create_sqlite_file(sql: &str) -> (TempDir, String) {
    let directory = tempfile::tempdir().unwrap();
    let database = SqliteOracle::default();
    let path = directory.path().join("bank.db").to_str().unwrap().to_string();
    database.0.execute_batch(&format!("{sql}; VACUUM INTO '{path}'")).unwrap();
    (directory, path)
}

fn format_contract(columns: &str) -> String {
    format!(
        "name = 'n'\nparties = ['a']\ntables.t = {{ from = ['a'], columns = {{ {columns} }} }}\n\
         outputs.o = {{ to = ['a'], release = 'rows', sql = 'SELECT * FROM t' }}\n"
    )
}

/// Reads `table` at `location` as the contract's `columns`. `settings` is the table's section of a
/// sources file.
fn read_rows(
    location: &str,
    table: &str,
    columns: &str,
    settings: &str,
) -> Result<Vec<String>, String> {
    let plan = compile(&Contract::parse(&format_contract(columns)).unwrap()).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut sources = Sources::default();
    std::fs::write(&file, format!("[tables.t]\n{settings}")).unwrap();
    sources.load(file.path(), &plan).unwrap();
    let reader =
        open_table(location, table, sources.get_settings("t", "a")).map_err(|e| e.to_string())?;
    let table = &plan.tables[0];
    let mut lines = Vec::new();
    let projected = table.get_attributes().iter().map(|attr| attr.id).collect();
    let read = reader.read(table, &projected, &[], &mut |batch| {
        for row in 0..batch.rows {
            let values = batch.columns.iter().zip(&table.fields).map(|(column, field)| {
                let mut formatted = String::new();
                match column.value(row) {
                    Value::Int(value) => text::format(value, field.ty, &mut formatted),
                    Value::Text(text) => formatted = text,
                    Value::Null => formatted = "-".into(),
                }
                formatted
            });
            lines.push(values.collect::<Vec<_>>().join("|"));
        }
        Ok(())
    });
    read.map(|()| lines).map_err(|error| error.to_string())
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: Result<T, String>, expected_message: &str) {
    let error = outcome.unwrap_err();
    assert!(error.contains(expected_message), "{error}");
}

#[test]
fn loan_risk_from_databases_matches_csv_files() {
    let (Some(directory), Some(loans), Some(bank)) = (
        find_shared_dataset("berka"),
        get_shared_server(DatabaseProduct::Postgres),
        get_shared_server(DatabaseProduct::Mariadb),
    ) else {
        return;
    };
    let mut from_files = build_loan_risk_job(&directory);
    from_files.seed = Some(1);
    let loan = "loan_id int, account_id int, date int, amount int, duration int, \
                payments numeric(9,2), status char(1)";
    loans.load_table("loan", loan, from_files.get_path("loan"), ';');
    loans.execute_sql(
        "ALTER TABLE loan ALTER date TYPE date USING to_date('19' || date, 'YYYYMMDD')",
    );
    let mut job = from_files.clone().with_file("loan", Path::new(&loans.get_url()));
    for (table, columns) in [
        ("account", "account_id int, district_id int, frequency text, date date"),
        ("disp", "disp_id int, client_id int, account_id int, type enum('OWNER', 'DISPONENT')"),
        ("client", "client_id int, birth_number char(6), district_id int"),
        ("card", "card_id int, disp_id int, type varchar(7), issued char(15)"),
        (
            "trans",
            "id int, account_id int, date date, a text, b text, c text, balance decimal(9,2)",
        ),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = std::fs::read_to_string(from_files.get_path(table)).unwrap();
        std::fs::write(&file, text.replace('\r', "")).unwrap();
        bank.load_table(table, columns, file.path(), ';');
        job.files.retain(|(input_name, _)| input_name != table);
    }
    let issued = "columns.issued = { date_format = '%y%m%d %H:%M:%S', century = 1900 }";
    let job = job.with_sources(&format!("url = '{}'\n[tables.card]\n{issued}", bank.get_url()));
    let expected = from_files.run_native().unwrap();
    let run_output = run_job(&job, &[]);
    assert_eq!(run_output.read_table("loans/decisions.csv").rows.len(), 354);
    for (name, table) in &expected.outputs[0] {
        assert_eq!(&run_output.read_table(&format!("loans/{name}.csv")), table, "{name}");
    }
}

#[test]
fn identifiers_with_special_characters_are_resolved() {
    let (Some(postgres), Some(mariadb)) =
        (get_shared_server(DatabaseProduct::Postgres), get_shared_server(DatabaseProduct::Mariadb))
    else {
        return;
    };
    let tables = r#"CREATE TABLE "o'd.d; ""x""" ("Ž ? :a $1 ""b""" int, unused int);
        INSERT INTO "o'd.d; ""x""" VALUES (1, 0), (2, 0);
        CREATE VIEW "SHOUTED" AS SELECT 7 AS "THE ID";"#;
    let (_directory, file) = create_sqlite_file(tables);
    let other = "CREATE SCHEMA other; CREATE VIEW other.named AS SELECT 8 AS the_id;";
    postgres.execute_sql(&format!("{tables}{other}"));
    mariadb.execute_sql(&format!("SET sql_mode = 'ANSI_QUOTES'; {tables}{other}"));
    for location in [
        file.clone(),
        postgres.get_url(),
        postgres.get_odbc_url(),
        mariadb.get_url(),
        mariadb.get_odbc_url(),
    ] {
        let settings = r#"table = '''"o'd.d; ""x"""'''
            columns.n = 'Ž ? :a $1 "b"'
            filter = 'n > 1'"#;
        assert_eq!(read_rows(&location, "t", "n = 'int'", settings).unwrap(), ["2"], "{location}");
        assert_eq!(read_rows(&location, "shouted", "the_id = 'int'", "").unwrap(), ["7"]);
        let source = open_table(&location, "shouted", Default::default()).unwrap().source;
        assert_eq!(source.names().unwrap(), ["THE ID"]);
        assert_fails(read_rows(&location, "absent", "n = 'int'", ""), "no such table or view");
        assert_fails(read_rows(&location, "shouted", "n = 'int'", ""), "has no column `n`");
    }
    for (location, table, expected) in [
        (format!("sqlite:{file}?table=shouted"), "t", "7"),
        (postgres.get_url() + "?table=other.named", "t", "8"),
        (postgres.get_url() + "?schema=other", "named", "8"),
        (postgres.get_odbc_url() + ";Table=other.named", "t", "8"),
        (mariadb.get_url(), "other.named", "8"),
        (mariadb.get_odbc_url(), "other.named", "8"),
    ] {
        assert_eq!(read_rows(&location, table, "the_id = 'int'", "").unwrap(), [expected]);
    }
}

#[test]
fn scan_is_read_only_and_mid_scan_error_is_reported() {
    let (Some(postgres), Some(mariadb)) =
        (get_shared_server(DatabaseProduct::Postgres), get_shared_server(DatabaseProduct::Mariadb))
    else {
        return;
    };
    postgres.execute_sql(
        "CREATE SEQUENCE counter; CREATE VIEW writing AS SELECT nextval('counter') AS n;
         CREATE VIEW failing AS SELECT 1 / (n - 20000) AS n FROM generate_series(1, 30000) n",
    );
    mariadb.execute_sql(
        "CREATE SEQUENCE counter; CREATE VIEW writing AS SELECT nextval(counter) AS n;
         CREATE VIEW failing AS SELECT 9223372036854755807 + CAST(seq AS SIGNED) AS n FROM seq_1_to_30000",
    );
    for (location, write_error, scan_error) in [
        (postgres.get_url(), "read-only", "division by zero"),
        (postgres.get_odbc_url(), "read-only", "division by zero"),
        (mariadb.get_url(), "READ ONLY", "out of range"),
        (mariadb.get_odbc_url(), "READ ONLY", "out of range"),
    ] {
        assert_fails(read_rows(&location, "writing", "n = 'bigint'", ""), write_error);
        assert_fails(
            read_rows(&location, "failing", "n = 'bigint'", "").map(|rows| rows.len()),
            scan_error,
        );
    }
    let (directory, file) = create_sqlite_file("CREATE TABLE t (n); INSERT INTO t VALUES (1)");
    let before = std::fs::read(&file).unwrap();
    assert_eq!(read_rows(&file, "t", "n = 'int'", "").unwrap(), ["1"]);
    assert_fails(
        read_rows(&file.replace("bank", "absent"), "t", "n = 'int'", ""),
        "cannot read it",
    );
    assert_eq!(std::fs::read(&file).unwrap(), before);
    assert_eq!(crate::list_files(directory.path()), ["bank.db"]);
}
