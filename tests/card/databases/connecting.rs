//! TLS, passwords and timeouts of database connections.

use super::{assert_fails, create_sqlite_file, format_contract, get_shared_server, read_rows};
use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use strongroom_tests::databases::{
    DatabaseProduct, PASSWORD, TestDatabase, TestPooler, run_openssl,
};

const SINGLE_ROW_VIEW: &str = "CREATE OR REPLACE VIEW one AS SELECT 1 AS n";

fn read_single_row(location: &str, table: &str) -> Result<(), String> {
    read_rows(location, table, "n = 'int'", "").map(|rows| assert_eq!(rows, ["1"]))
}

/// Runs a job with `HOME` set to a directory that holds `files`, each a name, text and mode.
/// Returns the command's output as the error if it fails.
pub fn run_with_home_files(
    arguments: &[&str],
    files: &[(&str, &str, u32)],
    env: &[(&str, &str)],
) -> Result<(), String> {
    let home = tempfile::tempdir().unwrap();
    for (name, text, mode) in
        [files, &[("contract.toml", &format_contract("n = 'int'"), 0o600)]].concat()
    {
        fs::write(home.path().join(name), text).unwrap();
        fs::set_permissions(home.path().join(name), fs::Permissions::from_mode(mode)).unwrap();
    }
    let mut command = crate::create_command();
    command.args(["run", "contract.toml", "--out", "out"]).args(arguments).current_dir(&home);
    for name in
        ["PGPASSWORD", "PGPASSFILE", "PGSSLMODE", "PGSSLROOTCERT", "MYSQL_PWD", "ODBC_PASSWORD"]
    {
        command.env_remove(name);
    }
    let output = command
        .env("HOME", home.path())
        .env("ODBCINI", home.path().join(".odbc.ini"))
        .envs(env.iter().copied())
        .output()
        .unwrap();
    let output_text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(!output_text.contains("s3"), "{output_text}");
    if !output.status.success() {
        return Err(output_text);
    }
    assert_eq!(
        strongroom_tests::TextTable::read(home.path().join("out/a/o.csv")).to_lines(),
        ["1"]
    );
    Ok(())
}

#[test]
fn tls_verifies_ca_and_host_name() {
    let secure = [
        "SELECT ssl::int AS n FROM pg_stat_ssl WHERE pid = pg_backend_pid()",
        "SELECT variable_value <> '' AS n FROM information_schema.session_status WHERE variable_name = 'Ssl_cipher'",
    ];
    for (product, mode, roots) in [
        (DatabaseProduct::Postgres, "sslmode", "sslrootcert"),
        (DatabaseProduct::Mariadb, "ssl-mode", "ssl-ca"),
    ] {
        let Some(server) = get_shared_server(product) else { return };
        server.execute_sql(&format!("CREATE VIEW secure AS {}", secure[product as usize]));
        let format_url =
            |host, options: &str| format!("{}?{options}", server.get_url_for("reader", host));
        let format_ca_option = |ca| format!("{roots}={}", server.get_path(ca));
        read_single_row(&format_url("localhost", &format_ca_option("ca.pem")), "secure").unwrap();
        for (host, options, expected_message) in [
            ("localhost", format_ca_option("other.pem"), "UnknownIssuer"),
            ("localhost", format!("{mode}=require"), roots),
            ("127.0.0.1", format_ca_option("ca.pem"), "not valid for name"),
            (
                "127.0.0.1",
                format!("{mode}=verify-ca&{}", format_ca_option("ca.pem")),
                "not valid for name",
            ),
            ("localhost", format_ca_option("server.key"), "has no CA's certificate"),
            ("localhost", format!("{mode}=prefer"), "never left to the server's choice"),
            // This address reaches the same server, but is not recognized as loopback.
            ("127.1", String::new(), "cannot connect"),
        ] {
            assert_fails(read_single_row(&format_url(host, &options), "secure"), expected_message);
        }
        let plaintext_rows =
            read_rows(&format_url("127.1", &format!("{mode}=disable")), "secure", "n = 'int'", "");
        assert_eq!(plaintext_rows.unwrap(), ["0"]);
        let data =
            format!("t={}", format_url("localhost", &format!("{mode}=require&table=secure")));
        run_with_home_files(
            &["--data", &data],
            &[],
            &[("SSL_CERT_FILE", &server.get_path("ca.pem"))],
        )
        .unwrap();
        let data = format!("t={}", format_url("localhost", "table=secure"));
        let ca = server.get_path("ca.pem");
        let my_cnf = format!("[client]\nssl_mode = VERIFY_IDENTITY\nssl-ca = {ca}");
        let tls_environment = [("PGSSLMODE", "verify-full"), ("PGSSLROOTCERT", &ca)];
        run_with_home_files(&["--data", &data], &[(".my.cnf", &my_cnf, 0o600)], &tls_environment)
            .unwrap();

        let Some(plaintext_server) = TestDatabase::start(product, false) else { return };
        plaintext_server.execute_sql(SINGLE_ROW_VIEW);
        let url = format!(
            "{}?{}",
            plaintext_server.get_url_for("reader", "localhost"),
            format_ca_option("ca.pem")
        );
        assert_fails(read_single_row(&url, "one"), "the server offers no TLS");
        let socket = match product {
            DatabaseProduct::Postgres => {
                format!("{}?host={}", plaintext_server.get_url(), plaintext_server.get_path(""))
            }
            DatabaseProduct::Mariadb => {
                format!("mysql://reader@/bank?socket={}", plaintext_server.get_path("socket"))
            }
        };
        read_single_row(&socket, "one").unwrap();
    }
}

/// Creates `NAME.pem` and a readable `NAME.key` in the directory of `server`. Like most self-signed
/// certificates, it is marked as a CA unless `arguments` say otherwise.
fn create_self_signed_certificate(server: &TestDatabase, name: &str, arguments: &str) {
    let common = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    let arguments = format!("{common} -keyout {name}.key -out {name}.pem {arguments}");
    run_openssl(server.directory.path(), &arguments);
    let mode = fs::Permissions::from_mode(0o644);
    fs::set_permissions(server.get_path(&format!("{name}.key")), mode).unwrap();
}

#[test]
fn self_signed_postgresql_certificate_is_pinned() {
    let Some(server) = get_shared_server(DatabaseProduct::Postgres) else { return };
    server.execute_sql("CREATE VIEW pinned AS SELECT 1 AS n");
    for (name, arguments) in [
        ("common", "-subj /CN=localhost"),
        ("impostor", "-subj /CN=localhost"),
        ("alternative", "-subj /CN=localhost -addext subjectAltName=IP:127.0.0.1"),
    ] {
        create_self_signed_certificate(&server, name, arguments);
    }
    let expire = "x509 -in common.pem -signkey common.key -days -1 -out expired.pem";
    run_openssl(server.directory.path(), expire);
    for (certificate, key, host, trusted, expected_message) in [
        ("common", "common", "localhost", "common", None),
        ("common", "common", "127.0.0.1", "common", Some("not valid for name")),
        ("alternative", "alternative", "127.0.0.1", "alternative", None),
        ("alternative", "alternative", "localhost", "alternative", Some("not valid for name")),
        ("impostor", "impostor", "localhost", "common", Some("peer certificate")),
        ("expired", "common", "localhost", "expired", Some("Expired")),
    ] {
        // The pooler terminates TLS, and starts much faster than a server.
        let settings = format!(
            "client_tls_sslmode = allow\nclient_tls_cert_file = {certificate}.pem\n\
             client_tls_key_file = {key}.key"
        );
        let Some(pooler) = TestPooler::start(&server, &settings) else { return };
        let url = pooler.redirect(&server.get_url_for("reader", host));
        let url = format!("{url}?sslrootcert={}.pem", server.get_path(trusted));
        match expected_message {
            None => read_single_row(&url, "pinned").unwrap(),
            Some(message) => assert_fails(read_single_row(&url, "pinned"), message),
        }
    }
}

#[test]
fn self_signed_mariadb_certificate_must_not_be_ca() {
    let Some(server) = TestDatabase::start(DatabaseProduct::Mariadb, true) else { return };
    let url = server.get_url_for("reader", "localhost");
    let read_with_certificate = |extra_arguments: &str| {
        let name = "-subj /CN=localhost -addext subjectAltName=DNS:localhost";
        create_self_signed_certificate(&server, "server", &format!("{name} {extra_arguments}"));
        server.execute_sql(&format!("FLUSH SSL; {SINGLE_ROW_VIEW}"));
        read_single_row(&format!("{url}?ssl-ca={}", server.get_path("server.pem")), "one")
    };
    assert_fails(read_with_certificate(""), "reissue it with `basicConstraints=CA:FALSE`");
    read_with_certificate("-addext basicConstraints=CA:FALSE").unwrap();
}

/// The host `127.1` is not recognized as loopback, and reaches only this test's own sockets.
#[test]
fn remote_odbc_connection_without_verified_tls_is_refused_before_connecting() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    let data_sources = format!(
        "[remote]\nDriver=PostgreSQL Unicode\nServername=127.1\nPort={port}\nSSLmode=disable\n\
         [verified]\nDriver=PostgreSQL Unicode\nServername=127.1\nSSLmode=verify-full\n\
         [local]\nDriver=PostgreSQL Unicode\nServername=localhost\n"
    );
    for (attributes, environment) in [
        ("Driver=PostgreSQL Unicode;Server=127.1", None),
        ("Driver=PostgreSQL Unicode;Server=localhost,127.1", None),
        ("Driver=PostgreSQL Unicode;Server=localhost;Servername=127.1", None),
        ("Driver=PostgreSQL Unicode;Server=127.1;SSLmode=require", None),
        ("Driver=PostgreSQL Unicode;Server=127.1;SSLVERIFY=1", None),
        ("Driver=PostgreSQL Unicode;pqopt={host=127.1}", None),
        ("Driver=PostgreSQL Unicode", Some(("PGHOST", "127.1"))),
        ("Driver=MariaDB Unicode;Server=127.1;SSLmode=verify-full", None),
        ("Driver=Unknown;Database=alias", None),
        ("remote", None),
        ("verified;SSLmode=prefer", None),
        ("local;Server=127.1", None),
    ] {
        let data = format!("--data=t=odbc:{attributes};Port={port};Database=b;connect_timeout=1");
        let files = [(".odbc.ini", &data_sources[..], 0o600)];
        let outcome = run_with_home_files(&[&data], &files, environment.as_slice());
        assert_fails(outcome, "`check_tls=false` to connect without this check");
        assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

#[test]
fn remote_odbc_connection_needs_verified_tls_or_explicit_choice() {
    for product in [DatabaseProduct::Postgres, DatabaseProduct::Mariadb] {
        let Some(server) = get_shared_server(product) else { return };
        server.execute_sql("CREATE VIEW remote AS SELECT 1 AS n");
        let read_remotely = |attributes: &str| {
            let location = server.get_odbc_url().replace("127.0.0.1", "127.1");
            read_single_row(&format!("{location};{attributes}"), "remote")
        };
        assert_fails(read_remotely(""), "no attribute shows that the connection has verified TLS");
        read_remotely("check_tls=false").unwrap();
        let ca = server.get_path("ca.pem");
        if product == DatabaseProduct::Postgres {
            read_remotely("SSLmode=disable").unwrap();
            read_remotely(&format!("SSLmode=verify-ca;pqopt={{sslrootcert={ca}}}")).unwrap();
        } else {
            // The driver connects, and finds that the certificate is for another name.
            assert_fails(read_remotely(&format!("SSLVERIFY=1;SSLCA={ca}")), "SSL error");
        }
    }
}

#[test]
fn passwords_come_from_environment_or_client_config_files() {
    let (Some(postgres), Some(mariadb)) =
        (get_shared_server(DatabaseProduct::Postgres), get_shared_server(DatabaseProduct::Mariadb))
    else {
        return;
    };
    let [pg, my] = [&postgres, &mariadb].map(|server| {
        server.execute_sql(SINGLE_ROW_VIEW);
        format!("--data=t={}?table=one", server.get_url_for("guarded", "127.0.0.1"))
    });
    let port = postgres.port;
    let odbc = "--data=t=odbc:bank;table=one".to_string();
    let pgpass =
        format!("*:1:*:*:other\r\n127.0.0.1:{port}:*:guarded:{}\r\n", PASSWORD.replace(':', "\\:"));
    let my_cnf =
        format!("[client]\npassword = \"{PASSWORD}\" # ours\n[mysqldump]\npassword = other\n");
    let dsn = format!(
        "[bank]\nDriver=PostgreSQL Unicode\nServername=127.0.0.1\nPort={port}\nDatabase=bank\nUsername=guarded\n"
    );
    let dsn_only = [(".odbc.ini", &dsn[..], 0o600)];
    for (data, variable, file, text, files) in [
        (&pg, "PGPASSWORD", ".pgpass", pgpass.clone(), &[][..]),
        (&my, "MYSQL_PWD", ".my.cnf", my_cnf, &[]),
        (&odbc, "ODBC_PASSWORD", ".odbc.ini", format!("{dsn}Password={PASSWORD}\n"), &dsn_only),
    ] {
        run_with_home_files(&[data], files, &[(variable, PASSWORD)]).unwrap();
        run_with_home_files(&[data], &[(file, &text, 0o600)], &[]).unwrap();
        assert_fails(
            run_with_home_files(&[data], files, &[(variable, "s3wrong")]),
            "cannot connect",
        );
    }
    assert_fails(run_with_home_files(&[&pg], &[], &[]), "put it in PGPASSWORD");
    assert_fails(run_with_home_files(&[&pg], &[(".pgpass", &pgpass, 0o644)], &[]), "chmod 600");
}

#[test]
fn password_in_url_is_rejected_and_never_printed() {
    for url in [
        "postgres://me:s3cret@127.0.0.1:1/bank",
        "postgres://me:1/s3#c?r@t@127.0.0.1:1/bank",
        "mysql://127.0.0.1:1/bank?password=s3cret",
        "jdbc:sqlserver://me:s3cret@127.0.0.1:1",
        "odbc:DSN=absent; Pwd = {s3;cret}",
        "host=127.0.0.1 password=s3cret",
    ] {
        for data in [format!("t={url}"), format!("absent={url}"), url.into()] {
            assert_fails(run_with_home_files(&["--data", &data], &[], &[]), "Put it in PGPASSWORD");
        }
        for sources in [
            "url = 'URL'",
            "[tables.t]\nurl = 'URL",
            "uri = 'URL'",
            "tables.t = 'URL'",
            "tables.t.path = 'URL'",
        ] {
            let sources = sources.replace("URL", url);
            assert_fails(
                run_with_home_files(&["--sources=s.toml"], &[("s.toml", &sources, 0o600)], &[]),
                "",
            );
        }
    }
    let sources = [("s.toml", "password = 's3cret'", 0o600)];
    assert_fails(
        run_with_home_files(&["--sources=s.toml"], &sources, &[]),
        "unknown field `password`",
    );
}

/// `run_with_home_files` asserts that the output does not contain the password.
#[test]
fn misplaced_password_is_never_printed() {
    for secret in [
        "postgres://me:s3cret@127.0.0.1:1/bank",
        "postgres://me:s3cret@127.0.0.1:1/bank?directory=.",
        "postgres:/me:s3cret@127.0.0.1:1/bank",
        "me:s3cret@127.0.0.1:1/bank",
        "odbc:DSN=absent;PWD=s3cret",
        "PGPASSWORD=s3cret",
    ] {
        let assignment = format!("t={secret}");
        let unknown_flag = format!("--data:{assignment}");
        for arguments in [
            &[secret][..],
            &[&assignment],
            &[&unknown_flag],
            &["--json", secret],
            &["--data", "t", secret],
            &["--sources", secret],
            &["--format", secret],
            &["--param", secret, "--data", "t=absent.csv"],
        ] {
            assert_fails(run_with_home_files(arguments, &[], &[]), "");
        }
        for subcommand in [&[][..], &["run"], &["contract", "new"], &["contract", "check"]] {
            let output = crate::create_command().args(subcommand).arg(secret).output().unwrap();
            let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            assert!(text.contains("Put it in PGPASSWORD") && !text.contains("s3"), "{text}");
        }
    }
    for line in ["pass = 's3cret'", "password: s3cret", "'password' = 's3cret'", "url = 'me:s3cret"]
    {
        let outcome = run_with_home_files(&["--sources=s.toml"], &[("s.toml", line, 0o600)], &[]);
        assert_fails(outcome, "line 1, column");
    }
    // A sources file in place of the contract.
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "url = 'postgres://me:s3cret@127.0.0.1:1/bank'").unwrap();
    let output = crate::create_command().args(["contract", "check"]).arg(file.path()).output();
    let text = String::from_utf8(output.unwrap().stderr).unwrap();
    assert!(text.contains("unknown field `url`") && !text.contains("s3cret"), "{text}");
}

#[test]
fn unresponsive_server_and_invalid_url_are_reported() {
    let unresponsive = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = unresponsive.local_addr().unwrap();
    for scheme in ["postgresql", "mysql"] {
        let url = format!("{scheme}://me@{address}/bank");
        assert_fails(read_single_row(&format!("{url}?connect_timeout=1"), "t"), "no answer in 1s");
        assert_fails(read_single_row(&format!("{scheme}://me@/bank"), "t"), "names no host");
        assert_fails(read_single_row(&format!("{url}?tabel=t"), "t"), "no option `tabel`");
    }
    let odbc = format!(
        "odbc:Driver=PostgreSQL Unicode;Server=127.0.0.1;Port={};Database=b",
        address.port()
    );
    assert_fails(read_single_row(&format!("{odbc};connect_timeout=2"), "t"), "timeout expired");
    assert_fails(read_single_row(&format!("oracle://{address}"), "t"), "starts with postgres://");
    assert_fails(read_single_row("odbc:no-such-source", "t"), "Data source name not found");
}

#[test]
fn url_path_is_relative_to_sources_file() {
    let (directory, _) = create_sqlite_file("CREATE TABLE other (n); INSERT INTO other VALUES (1)");
    let sources = directory.path().join("sources.toml");
    fs::write(&sources, "url = 'sqlite:bank.db'\ntables.t.table = 'other'").unwrap();
    run_with_home_files(&["--sources", sources.to_str().unwrap()], &[], &[]).unwrap();
}
