//! Restricted accounts, authentication plugins and connection poolers.

use super::connecting::run_with_home_files;
use super::{assert_fails, format_contract, get_shared_server, read_rows};
use strongroom_sdk::open_table;
use strongroom_tests::databases::{DatabaseProduct, PASSWORD, TestPooler};

#[test]
fn column_level_grants_suffice() {
    for product in [DatabaseProduct::Postgres, DatabaseProduct::Mariadb] {
        let Some(server) = get_shared_server(product) else { return };
        server.execute_sql(
            "CREATE TABLE staff (id int, salary int, town varchar(9));
             INSERT INTO staff VALUES (1, 900, 'Brno'), (2, 800, 'Linz');
             CREATE USER limited; GRANT SELECT (id, town), INSERT (salary) ON staff TO limited",
        );
        for location in [server.get_url(), server.get_odbc_url()] {
            let location = location.replace("reader", "limited");
            let columns = "id = 'int', town = 'varchar(9)'";
            assert_eq!(
                read_rows(&location, "staff", columns, "filter = 'id > 1'").unwrap(),
                ["2|Linz"]
            );
            let source = open_table(&location, "staff", Default::default()).unwrap().source;
            assert_eq!(source.names().unwrap(), ["id", "town"]);
            assert_fails(
                read_rows(&location, "staff", "salary = 'int'", ""),
                "no SELECT privilege on its column `salary`",
            );
        }
    }
}

#[test]
fn pgbouncer_in_transaction_mode_serves_repeated_runs_and_keeps_no_state() {
    let Some(server) = get_shared_server(DatabaseProduct::Postgres) else { return };
    let Some(pooler) = TestPooler::start(&server, "") else { return };
    server.execute_sql(
        "CREATE TYPE grade AS ENUM ('1', '2'); CREATE VIEW pooled AS SELECT '1'::grade AS n",
    );
    let describe_session = || {
        pooler.execute_sql(
            "SELECT pg_backend_pid(), (SELECT count(*) FROM pg_prepared_statements),
             current_setting('synchronize_seqscans'), current_setting('transaction_isolation'),
             current_setting('transaction_read_only')",
        )
    };
    let contract = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&contract, format_contract("n = 'int'")).unwrap();
    let initial_state = describe_session();
    for location in [server.get_url() + "?", server.get_odbc_url() + ";"] {
        let data = format!("--data=t={}table=pooled", pooler.redirect(&location));
        // Each process numbers its named statements from 0, so two would collide.
        for _ in 0..2 {
            let mut command = crate::create_command();
            command.args(["join", "--check", "--party=a", &data]).arg(contract.path());
            let output = command.output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            assert_eq!(describe_session(), initial_state);
        }
    }
}

#[test]
fn mariadb_ed25519_account_logs_in() {
    let Some(server) = get_shared_server(DatabaseProduct::Mariadb) else { return };
    if !server.install_ed25519_plugin() {
        return;
    }
    server.execute_sql(&format!(
        "CREATE USER signer IDENTIFIED VIA ed25519 USING PASSWORD('{PASSWORD}');
         CREATE VIEW signed AS SELECT 1 AS n; GRANT SELECT ON signed TO signer"
    ));
    let data = format!("--data=t={}?table=signed", server.get_url_for("signer", "127.0.0.1"));
    run_with_home_files(&[&data], &[], &[("MYSQL_PWD", PASSWORD)]).unwrap();
    for environment in [&[("MYSQL_PWD", "s3wrong")][..], &[]] {
        assert_fails(run_with_home_files(&[&data], &[], environment), "cannot connect");
    }
}
