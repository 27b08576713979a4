//! A party's tables in one database are one snapshot, and a read leaves the database usable.

use super::{assert_fails, create_sqlite_file, get_shared_server, read_rows};
use crate::list_files;
use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;
use strongroom_sdk::{DataChecker, InputOptions, PartyIdentity, TableLocation};
use strongroom_tests::databases::{DatabaseProduct, TestPooler};
use strongroom_tests::sqlite::SqliteOracle;

const CONTRACT: &str = "name = 'n'\nparties = ['a']
    tables.a_first = { from = ['a'], columns = { n = 'int' } }
    tables.b_pipe = { from = ['a'], columns = { n = 'int' } }
    tables.c_last = { from = ['a'], columns = { n = 'int' } }
    [outputs.o]
    to = ['a']
    release = 'rows'
    sql = 'SELECT n FROM a_first UNION ALL SELECT n FROM b_pipe UNION ALL SELECT n FROM c_last'";

/// Creates the tables `PREFIX_first` and `PREFIX_last`, with one row each.
fn format_create_sql(prefix: &str) -> String {
    format!(
        "CREATE TABLE {prefix}_first (n int); CREATE TABLE {prefix}_last (n int); {}",
        format_insert_sql(prefix)
    )
}

fn format_insert_sql(prefix: &str) -> String {
    format!("INSERT INTO {prefix}_first VALUES (1); INSERT INTO {prefix}_last VALUES (1)")
}

/// Reads `PREFIX_first` and `PREFIX_last` at `location` as one party's tables, calls `write` between
/// the two scans, and returns both row counts.
fn count_rows_around(
    location: &str,
    prefix: &str,
    write: impl FnOnce() + Send,
) -> Result<[u64; 2], String> {
    let directory = tempfile::tempdir().unwrap();
    let contract_path = directory.path().join("contract.toml");
    let pipe_path = directory.path().join("pipe.csv");
    fs::write(&contract_path, CONTRACT).unwrap();
    assert!(Command::new("mkfifo").arg(&pipe_path).status().unwrap().success());
    let separator = if location.starts_with("odbc:") { ';' } else { '?' };
    let tables = vec![
        TableLocation::new("a_first", format!("{location}{separator}table={prefix}_first")),
        TableLocation::new("b_pipe", &pipe_path),
        TableLocation::new("c_last", format!("{location}{separator}table={prefix}_last")),
    ];
    let checker = DataChecker::load(&contract_path, PartyIdentity::Name("a")).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            // Opening blocks until the party has read the first table and opens the pipe.
            let mut pipe = fs::File::create(&pipe_path).unwrap();
            write();
            pipe.write_all(b"n\n1\n").ok();
        });
        let outcome = checker.check(&InputOptions { tables, ..InputOptions::default() }, None);
        // Unblocks the writer, if the party failed before it opened the pipe.
        std::mem::forget(fs::File::options().read(true).write(true).open(&pipe_path));
        let inputs = outcome.map_err(|error| error.to_string())?.inputs;
        let get_row_count =
            |table| inputs.iter().find(|input| input.table == table).unwrap().row_count;
        Ok(["a_first", "c_last"].map(get_row_count))
    })
}

/// Asserts that rows which `execute_sql` inserts between the scans are seen only by the next read.
fn assert_one_snapshot(location: &str, prefix: &str, execute_sql: impl Fn(&str) + Sync) {
    let insert_rows = || execute_sql(&format_insert_sql(prefix));
    assert_eq!(count_rows_around(location, prefix, insert_rows), Ok([1, 1]), "{location}");
    assert_eq!(count_rows_around(location, prefix, || ()), Ok([2, 2]), "{location}");
}

#[test]
fn postgresql_tables_are_one_snapshot_on_every_route() {
    let Some(server) = get_shared_server(DatabaseProduct::Postgres) else { return };
    let Some(pooler) = TestPooler::start(&server, "") else { return };
    let direct = [server.get_url(), server.get_odbc_url()];
    let pooled = direct.clone().map(|location| pooler.redirect(&location));
    for (index, location) in direct.iter().chain(&pooled).enumerate() {
        let prefix = format!("snapshot{index}");
        server.execute_sql(&format_create_sql(&prefix));
        assert_one_snapshot(location, &prefix, |sql| drop(server.execute_sql(sql)));

        // The snapshot would see a reloaded table as empty.
        server.execute_sql(&format!("CREATE TABLE {prefix}_staging (n int)"));
        for reload_sql in [
            format!("TRUNCATE {prefix}_last; INSERT INTO {prefix}_last VALUES (1)"),
            format!(
                "INSERT INTO {prefix}_staging VALUES (1); DROP TABLE {prefix}_last;
                 ALTER TABLE {prefix}_staging RENAME TO {prefix}_last"
            ),
        ] {
            let reload = || drop(server.execute_sql(&reload_sql));
            assert_fails(count_rows_around(location, &prefix, reload), "truncated, rewritten or");
        }
    }
}

#[test]
fn postgresql_scan_waits_for_reload_in_progress() {
    let Some(server) = get_shared_server(DatabaseProduct::Postgres) else { return };
    server.execute_sql("CREATE TABLE reloaded (n int)");
    // The reload commits once a reader is waiting for its lock.
    let reload_sql = "DO $$ BEGIN TRUNCATE reloaded; INSERT INTO reloaded VALUES (7);
        FOR attempt IN 1..3000 LOOP
            EXIT WHEN EXISTS (SELECT FROM pg_locks WHERE relation = 'reloaded'::regclass AND NOT granted);
            PERFORM pg_sleep(0.01);
        END LOOP; END $$";
    let find_lock_sql = "SELECT 1 FROM pg_locks WHERE relation = 'reloaded'::regclass \
                         AND mode = 'AccessExclusiveLock'";
    for location in [server.get_url(), server.get_odbc_url()] {
        thread::scope(|scope| {
            let reload = scope.spawn(|| server.execute_sql(reload_sql));
            while server.execute_sql(find_lock_sql).is_empty() && !reload.is_finished() {
                thread::sleep(Duration::from_millis(20));
            }
            assert_eq!(read_rows(&location, "reloaded", "n = 'int'", "").unwrap(), ["7"]);
        });
    }
}

#[test]
fn mariadb_tables_are_one_snapshot_on_every_route() {
    let Some(server) = get_shared_server(DatabaseProduct::Mariadb) else { return };
    for (index, location) in [server.get_url(), server.get_odbc_url()].iter().enumerate() {
        let prefix = format!("snapshot{index}");
        server.execute_sql(&format_create_sql(&prefix));
        assert_one_snapshot(location, &prefix, |sql| drop(server.execute_sql(sql)));
        let truncate = || drop(server.execute_sql(&format!("TRUNCATE {prefix}_last")));
        assert_fails(count_rows_around(location, &prefix, truncate), "definition has changed");
    }
}

/// Runs the SQLite shell's `commands` on `file`, in a process of its own as the owner would.
fn run_sqlite_shell(file: &str, commands: &[&str]) {
    let status = Command::new("sqlite3").arg(file).args(commands).stdout(Stdio::null()).status();
    assert!(status.unwrap().success());
}

/// Returns a WAL database that no process has open.
fn create_wal_file(sql: &str) -> (tempfile::TempDir, String) {
    let (directory, file) = create_sqlite_file(sql);
    run_sqlite_shell(&file, &["PRAGMA journal_mode = WAL"]);
    (directory, file)
}

#[test]
fn sqlite_tables_are_one_snapshot() {
    let (_directory, file) = create_wal_file(&format_create_sql("t"));
    assert_one_snapshot(&format!("sqlite:{file}"), "t", |sql| run_sqlite_shell(&file, &[sql]));

    // The owner has the database open, so a checkpoint respects the reader's locks.
    let (_directory, file) = create_wal_file(&format_create_sql("t"));
    let owner = SqliteOracle::default();
    owner.0.execute_batch(&format!("ATTACH '{file}' AS bank; SELECT * FROM t_last")).unwrap();
    let insert_and_checkpoint =
        |file: &str, sql: &str| run_sqlite_shell(file, &[sql, "PRAGMA wal_checkpoint"]);
    assert_one_snapshot(&format!("sqlite:{file}"), "t", |sql| insert_and_checkpoint(&file, sql));

    let (_directory, file) = create_wal_file(&format_create_sql("t"));
    let write = || insert_and_checkpoint(&file, &format_insert_sql("t"));
    assert_fails(count_rows_around(&format!("sqlite:{file}"), "t", write), "checkpointed it");
}

#[test]
fn sqlite_wal_read_has_all_committed_rows_and_creates_no_file() {
    let (directory, file) = create_wal_file("CREATE TABLE t (n); INSERT INTO t VALUES (1)");
    let assert_read = |expected_rows: &[&str], expected_files: &[&str]| {
        let read_data_files = || [&file, &format!("{file}-wal")].map(|path| fs::read(path).ok());
        let before = read_data_files();
        assert_eq!(read_rows(&file, "t", "n = 'int'", "").unwrap(), expected_rows);
        assert_eq!(list_files(directory.path()), expected_files);
        assert!(read_data_files() == before);
    };
    assert_read(&["1"], &["bank.db"]);
    // The second row is committed only to the WAL, as after a crash.
    run_sqlite_shell(&file, &[".dbconfig no_ckpt_on_close on", "INSERT INTO t VALUES (2)"]);
    assert_read(&["1", "2"], &["bank.db", "bank.db-shm", "bank.db-wal"]);
    // A backup often omits the WAL's index.
    fs::remove_file(format!("{file}-shm")).unwrap();
    assert_read(&["1", "2"], &["bank.db", "bank.db-wal"]);

    run_sqlite_shell(&file, &["INSERT INTO t VALUES (3)"]);
    let renamed = Path::new(&file).with_file_name("a%20b #?.db");
    fs::rename(&file, &renamed).unwrap();
    assert_eq!(read_rows(renamed.to_str().unwrap(), "t", "n = 'int'", "").unwrap().len(), 3);
}
