//! A scan that the server or the driver ends early is an error, never a shorter table.

use super::{assert_fails, get_shared_server, read_rows};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};
use strongroom_tests::databases::{DatabaseProduct, TestPooler};

fn count_rows(location: &str, table: &str) -> Result<usize, String> {
    read_rows(location, table, "n = 'int'", "").map(|rows| rows.len())
}

#[test]
fn killed_mariadb_query_or_connection_fails_scan() {
    let Some(server) = get_shared_server(DatabaseProduct::Mariadb) else { return };
    server.execute_sql(
        "CREATE VIEW stalled AS SELECT seq AS n FROM seq_1_to_30000
         WHERE seq <> 20000 OR SLEEP(60) = 0",
    );
    let find_stalled_id = "SELECT id FROM information_schema.processlist \
                           WHERE state = 'User sleep' AND info LIKE '%stalled%'";
    for location in [server.get_url(), server.get_odbc_url()] {
        for target in ["QUERY", "CONNECTION"] {
            thread::scope(|scope| {
                let scan = scope.spawn(|| count_rows(&location, "stalled"));
                let deadline = Instant::now() + Duration::from_secs(50);
                let mut id = String::new();
                while id.is_empty() && !scan.is_finished() && Instant::now() < deadline {
                    thread::sleep(Duration::from_millis(30));
                    id = server.execute_sql(find_stalled_id);
                }
                assert!(!id.is_empty(), "{:?}", scan.is_finished().then(|| scan.join()));
                server.execute_sql(&format!("KILL {target} {id}"));
                let expected = if target == "QUERY" { "interrupted" } else { "table `stalled` in" };
                assert_fails(scan.join().unwrap(), expected);
            });
        }
    }
}

#[test]
fn canceled_postgresql_query_or_connection_fails_scan() {
    let Some(server) = get_shared_server(DatabaseProduct::Postgres) else { return };
    let Some(pooler) = TestPooler::start(&server, "") else { return };
    for (action, expected_message) in [("cancel", "canceling statement"), ("terminate", "table `")]
    {
        let view = format!("ended_by_{action}");
        server.execute_sql(&format!(
            "CREATE VIEW {view} AS SELECT n FROM generate_series(1, 30000) n
             WHERE CASE n WHEN 20000 THEN pg_{action}_backend(pg_backend_pid()) ELSE true END"
        ));
        for location in [server.get_url(), server.get_odbc_url()] {
            assert_fails(count_rows(&location, &view), expected_message);
            assert_fails(count_rows(&pooler.redirect(&location), &view), expected_message);
        }
    }
}

#[test]
fn odbc_row_error_within_block_fails_scan() {
    let directory = tempfile::tempdir().unwrap();
    let source = directory.path().join("mock.c");
    let library = directory.path().join("mock.so");
    std::fs::write(&source, include_str!("mock_driver.c")).unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-Wl,-Bsymbolic", "-o"]).args([&library, &source]);
    assert!(compiler.status().unwrap().success());
    let location = format!("odbc:Driver={};Server=localhost", library.display());
    let expected = Vec::from_iter((1..=6000).map(|value| value.to_string()));
    for table in ["complete", "warning", "granted"] {
        assert!(read_rows(&location, table, "n = 'int'", "").unwrap() == expected, "{table}");
    }
    assert_fails(count_rows(&location, "by_status"), "an error in a row");
    assert_fails(count_rows(&location, "by_diagnostic"), "HY008");
}
