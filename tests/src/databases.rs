//! Real PostgreSQL and MariaDB servers and PgBouncer, each on loopback in a temporary directory.

use std::fs;
use std::io::{Seek, Write};
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// The password of the user `guarded`. The user `reader` has none.
pub const PASSWORD: &str = "s3:cr#et;pw";

/// The user and group id of the servers when tests run as root, which both products reject.
const UNPRIVILEGED_USER_ID: u32 = 65534;

/// Runs a server until stdin is closed, which happens even if the test process is killed.
const SUPERVISOR_SCRIPT: &str = r#"signal=$1; shift; "$@" & read -r _; kill -"$signal" $!; wait"#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DatabaseProduct {
    Postgres,
    Mariadb,
}

impl DatabaseProduct {
    /// Returns the directory of the server's executables, or `None` if it is not installed.
    pub fn find_program_directory(self) -> Option<PathBuf> {
        match self {
            DatabaseProduct::Postgres => {
                (fs::read_dir("/usr/lib/postgresql").into_iter().flatten())
                    .map(|version| version.unwrap().path().join("bin"))
                    .filter(|program_directory| program_directory.join("initdb").exists())
                    .max()
            }
            DatabaseProduct::Mariadb => {
                Some("/usr/sbin".into()).filter(|p: &PathBuf| p.join("mariadbd").exists())
            }
        }
    }
}

/// Has a database `bank`, and a certificate for `localhost` from the CA in `ca.pem`. Its time zone
/// is not UTC, and its default isolation level is READ COMMITTED.
pub struct TestDatabase {
    pub product: DatabaseProduct,
    pub port: u16,
    pub directory: TempDir,
    program_directory: PathBuf,
    child: Option<Child>,
}

#[track_caller]
fn expect_success(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Runs `openssl` with the whitespace-separated `arguments` in `directory`.
pub fn run_openssl(directory: &Path, arguments: &str) {
    let mut openssl = Command::new("openssl");
    openssl.args(arguments.split_whitespace()).current_dir(directory);
    expect_success(openssl.output().unwrap());
}

fn find_free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Creates `ca.pem`, `server.pem` with `server.key`, and `other.pem`, an unrelated CA.
fn create_certificates(directory: &Path) {
    let server = "-CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:localhost \
                  -addext basicConstraints=CA:FALSE";
    for (name, extra_arguments) in [("ca", ""), ("other", ""), ("server", server)] {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
             -keyout {name}.key -out {name}.pem {extra_arguments}"
        );
        run_openssl(directory, &arguments);
    }
    fs::set_permissions(directory.join("server.key"), fs::Permissions::from_mode(0o600)).unwrap();
}

impl TestDatabase {
    pub fn start(product: DatabaseProduct, use_tls: bool) -> Option<TestDatabase> {
        let Some(program_directory) = product.find_program_directory() else {
            crate::skip_test(&format!(
                "{product:?} is not installed; `scripts/setup --tests` installs it"
            ));
            return None;
        };
        let port = find_free_port();
        let directory = tempfile::tempdir().unwrap();
        create_certificates(directory.path());
        let mut server = TestDatabase { product, port, directory, program_directory, child: None };
        if server.is_running_as_root() {
            for name in ["", "server.key", "server.pem"] {
                chown(
                    server.get_path(name),
                    Some(UNPRIVILEGED_USER_ID),
                    Some(UNPRIVILEGED_USER_ID),
                )
                .unwrap();
            }
        }
        server.launch(use_tls);
        server.execute_sql(&match product {
            DatabaseProduct::Postgres => {
                format!("CREATE USER guarded SUPERUSER PASSWORD '{PASSWORD}'")
            }
            DatabaseProduct::Mariadb => format!(
                "CREATE USER reader@'%', guarded@'%' IDENTIFIED BY '{PASSWORD}';
                 GRANT SELECT ON *.* TO reader@'%', guarded@'%'"
            ),
        });
        Some(server)
    }

    fn is_running_as_root(&self) -> bool {
        fs::metadata(self.get_path("ca.pem")).unwrap().uid() == 0
    }

    pub fn get_path(&self, name: &str) -> String {
        self.directory.path().join(name).to_str().unwrap().into()
    }

    fn build_unprivileged_command(&self, program: impl AsRef<Path>, arguments: &str) -> Command {
        let mut command = Command::new(program.as_ref());
        command.args(arguments.split_whitespace()).current_dir(&self.directory);
        if self.is_running_as_root() {
            command.uid(UNPRIVILEGED_USER_ID).gid(UNPRIVILEGED_USER_ID);
        }
        command
    }

    /// Starts `program`, which receives `signal` when the returned child's stdin is closed.
    fn spawn_supervised(&self, signal: &str, program: &Path, arguments: &str, log: &str) -> Child {
        let mut shell = self.build_unprivileged_command("sh", "-c");
        shell.args([SUPERVISOR_SCRIPT, "sh", signal]).arg(program);
        shell.args(arguments.split_whitespace()).stdin(Stdio::piped()).stdout(Stdio::null());
        shell.stderr(fs::File::create(self.get_path(log)).unwrap()).spawn().unwrap()
    }

    fn launch(&mut self, use_tls: bool) {
        let port = self.port;
        let directory = self.get_path("");
        let (signal, program, arguments) = match self.product {
            DatabaseProduct::Postgres => {
                let arguments = "-D data -U reader -A trust -E UTF8 --locale=C --no-sync";
                expect_success(
                    self.build_unprivileged_command(
                        self.program_directory.join("initdb"),
                        arguments,
                    )
                    .output()
                    .unwrap(),
                );
                let rules = "local all all trust\nhost all guarded all scram-sha-256\nhost all all all trust\n";
                fs::write(self.get_path("data/pg_hba.conf"), rules).unwrap();
                let arguments = format!(
                    "-D data -h 127.0.0.1 -p {port} -k {directory} -F --timezone=Asia/Tokyo --ssl={use_tls} \
                     --ssl_cert_file={directory}server.pem --ssl_key_file={directory}server.key"
                );
                ("QUIT", "postgres", arguments)
            }
            DatabaseProduct::Mariadb => {
                let common = format!(
                    "--no-defaults --datadir={directory}data --innodb-log-file-size=16M \
                     --innodb-flush-log-at-trx-commit=0 --debug-no-sync --skip-name-resolve"
                );
                let install =
                    format!("{common} --skip-test-db --auth-root-authentication-method=normal");
                expect_success(
                    self.build_unprivileged_command("mariadb-install-db", &install)
                        .output()
                        .unwrap(),
                );
                let use_tls = use_tls.then(|| {
                    format!("--ssl-cert={directory}server.pem --ssl-key={directory}server.key")
                });
                let arguments = format!(
                    "{common} --bind-address=127.0.0.1 --port={port} --socket={directory}socket \
                     --default-time-zone=+09:00 --character-set-server=utf8mb4 \
                     --transaction-isolation=READ-COMMITTED --plugin-dir={directory} {}",
                    use_tls.unwrap_or_default()
                );
                ("KILL", "mariadbd", arguments)
            }
        };
        let program = self.program_directory.join(program);
        self.child = Some(self.spawn_supervised(signal, &program, &arguments, "log"));
        let started = Instant::now();
        while !self.run_client(port, false, "CREATE DATABASE bank").status.success() {
            let log = fs::read_to_string(self.get_path("log")).unwrap();
            assert!(started.elapsed() < Duration::from_secs(120), "{log}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    fn run_client(&self, port: u16, use_bank_database: bool, sql: &str) -> Output {
        let directory = self.get_path("");
        let (program, arguments, default_database) = match self.product {
            DatabaseProduct::Postgres => {
                let arguments =
                    format!("-XqAt -vON_ERROR_STOP=1 -h {directory} -p {port} -U reader");
                (self.program_directory.join("psql"), arguments, "postgres")
            }
            DatabaseProduct::Mariadb => {
                let arguments = "-BN -uroot --local-infile --default-character-set=utf8mb4";
                (
                    "mariadb".into(),
                    format!("--no-defaults -S {directory}socket {arguments}"),
                    "mysql",
                )
            }
        };
        let mut script = tempfile::tempfile().unwrap();
        script.write_all(sql.as_bytes()).and_then(|()| script.rewind()).unwrap();
        let mut client = Command::new(program);
        client.args(arguments.split_whitespace()).arg(if use_bank_database {
            "bank"
        } else {
            default_database
        });
        client.env("PGCLIENTENCODING", "UTF8").stdin(script).output().unwrap()
    }

    /// Runs `sql` in the database `bank` with the product's command-line client. Returns its
    /// stdout.
    #[track_caller]
    pub fn execute_sql(&self, sql: &str) -> String {
        expect_success(self.run_client(self.port, true, sql))
    }

    /// Loads MariaDB's `auth_ed25519` plugin. Skips the test and returns false if it is missing.
    pub fn install_ed25519_plugin(&self) -> bool {
        let name = "auth_ed25519.so";
        let directories =
            ["/usr/lib/mysql/plugin".into(), crate::get_repository_root().join("target/tools")];
        let Some(path) =
            directories.map(|path| path.join(name)).into_iter().find(|path| path.exists())
        else {
            crate::skip_test(&format!("{name} is missing; `scripts/setup --tests` installs it"));
            return false;
        };
        fs::copy(path, self.get_path(name)).unwrap();
        self.execute_sql(&format!("INSTALL SONAME '{name}'"));
        true
    }

    /// Creates `table` and loads the CSV `file`, which has a header. How empty fields load depends
    /// on the product.
    pub fn load_table(&self, table: &str, columns: &str, file: &Path, separator: char) {
        let file = file.display();
        let load_sql = match self.product {
            DatabaseProduct::Postgres => {
                format!("\\copy {table} FROM '{file}' CSV HEADER DELIMITER '{separator}'")
            }
            DatabaseProduct::Mariadb => format!(
                "LOAD DATA LOCAL INFILE '{file}' INTO TABLE {table} \
                 FIELDS TERMINATED BY '{separator}' OPTIONALLY ENCLOSED BY '\"' IGNORE 1 LINES"
            ),
        };
        self.execute_sql(&format!("CREATE TABLE {table} ({columns});\n{load_sql}"));
    }

    pub fn get_url_for(&self, user: &str, host: &str) -> String {
        let scheme = if self.product == DatabaseProduct::Postgres { "postgres" } else { "mariadb" };
        format!("{scheme}://{user}@{host}:{}/bank", self.port)
    }

    pub fn get_url(&self) -> String {
        self.get_url_for("reader", "127.0.0.1")
    }

    /// Returns a connection string for the same database through the product's ODBC driver.
    pub fn get_odbc_url(&self) -> String {
        let port = self.port;
        let driver =
            if self.product == DatabaseProduct::Postgres { "PostgreSQL" } else { "MariaDB" };
        format!(
            "odbc:Driver={{{driver} Unicode}};Server=127.0.0.1;Port={port};Database=bank;UID=reader"
        )
    }
}

impl Drop for TestDatabase {
    fn drop(&mut self) {
        // `wait` closes the child's stdin, which stops the server.
        drop(self.child.take().map(|mut child| child.wait()));
    }
}

/// PgBouncer in transaction mode, with one connection to a PostgreSQL server.
pub struct TestPooler<'a> {
    server: &'a TestDatabase,
    port: u16,
    child: Child,
}

impl<'a> TestPooler<'a> {
    /// `settings` has additional lines for `pgbouncer.ini`.
    pub fn start(server: &'a TestDatabase, settings: &str) -> Option<TestPooler<'a>> {
        let program = Path::new("/usr/sbin/pgbouncer");
        if !program.exists() {
            crate::skip_test("PgBouncer is not installed; `scripts/setup --tests` installs it");
            return None;
        }
        let port = find_free_port();
        let server_port = server.port;
        let directory = server.get_path("");
        let name = format!("pgbouncer-{port}");
        let configuration = format!(
            "[databases]\nbank = host=127.0.0.1 port={server_port} user=reader\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nauth_type = any\n\
             unix_socket_dir = {directory}\npool_mode = transaction\ndefault_pool_size = 1\n{settings}\n"
        );
        fs::write(server.get_path(&format!("{name}.ini")), configuration).unwrap();
        let log = format!("{name}.log");
        let child = server.spawn_supervised("KILL", program, &format!("{name}.ini"), &log);
        let pooler = TestPooler { server, port, child };
        let started = Instant::now();
        while !server.run_client(port, true, "SELECT 1").status.success() {
            let log = fs::read_to_string(server.get_path(&log)).unwrap();
            assert!(started.elapsed() < Duration::from_secs(30), "{log}");
            std::thread::sleep(Duration::from_millis(20));
        }
        Some(pooler)
    }

    /// Replaces the server's port in `location` with the pooler's.
    pub fn redirect(&self, location: &str) -> String {
        location.replace(&self.server.port.to_string(), &self.port.to_string())
    }

    /// Runs `sql` through the pooler. Returns the client's stdout.
    #[track_caller]
    pub fn execute_sql(&self, sql: &str) -> String {
        expect_success(self.server.run_client(self.port, true, sql))
    }
}

impl Drop for TestPooler<'_> {
    fn drop(&mut self) {
        drop(self.child.wait());
    }
}
