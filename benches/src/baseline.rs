//! The baselines: native programs that Strongroom is compared with.
//!
//! Each prints its result as CSV. Python and Java baselines also print `seconds: N` on stderr,
//! which excludes the runtime's startup time.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;
use std::{env, fs};
use strongroom_tests::TextTable;
use tempfile::TempDir;

pub struct Baseline {
    name: &'static str,
    runtime: BaselineRuntime,
    is_single_core: bool,
}

enum BaselineRuntime {
    /// An executable's name, and the command that installs it.
    Program(&'static str, &'static str),
    /// `environment` is the virtual environment that has `package`, relative to `target/tools`.
    Python { package: &'static str, environment: &'static str, script: &'static str },
    /// `source` defines the class `Main`. `package` is the Debian package that provides `jar`.
    Java { jar: &'static str, package: &'static str, source: &'static str },
}

const fn define_python_baseline(
    name: &'static str,
    package: &'static str,
    script: &'static str,
) -> Baseline {
    Baseline {
        name,
        runtime: BaselineRuntime::Python { package, environment: "", script },
        is_single_core: true,
    }
}

pub const SQLITE: Baseline = Baseline {
    name: "SQLite",
    runtime: BaselineRuntime::Program("sqlite3", "apt-get install sqlite3"),
    is_single_core: true,
};
pub const DUCKDB: Baseline = Baseline {
    name: "DuckDB",
    runtime: BaselineRuntime::Program("duckdb", "pip install duckdb-cli"),
    is_single_core: false,
};
pub const DERBY: Baseline = Baseline {
    name: "Derby",
    runtime: BaselineRuntime::Java {
        jar: "derby",
        package: "libderby-java",
        source: include_str!("../baselines/Derby.java"),
    },
    is_single_core: false,
};
pub const WEKA: Baseline = Baseline {
    name: "Weka",
    runtime: BaselineRuntime::Java {
        jar: "weka",
        package: "weka",
        source: include_str!("../baselines/Weka.java"),
    },
    is_single_core: true,
};
pub const SPU: Baseline = Baseline {
    name: "SecretFlow spu",
    runtime: BaselineRuntime::Python {
        package: "spu",
        environment: "spu",
        script: include_str!("../baselines/intersect.py"),
    },
    is_single_core: false,
};
pub const SCIKIT_LEARN: Baseline = define_python_baseline(
    "scikit-learn",
    "scikit-learn pandas",
    include_str!("../baselines/learn.py"),
);
pub const PYFIM: Baseline =
    define_python_baseline("pyfim", "pyfim pandas", include_str!("../baselines/mine.py"));
pub const SEQ2PAT: Baseline =
    define_python_baseline("Seq2Pat", "seq2pat pandas", include_str!("../baselines/mine.py"));

/// A baseline that is installed and ready to run.
pub struct InstalledBaseline {
    /// The baseline's name and version.
    pub title: String,
    pub program: PathBuf,
    arguments: Vec<String>,
    is_single_core: bool,
    directory: TempDir,
}

/// Returns the stdout of `command`, or `None` if it cannot start or fails.
fn capture_stdout(command: &mut Command) -> Option<String> {
    let output = command.output().ok().filter(|output| output.status.success())?;
    String::from_utf8(output.stdout).ok()
}

/// Returns the candidates for `target/tools`, where `scripts/setup` installs the baselines.
fn list_tool_directories() -> impl Iterator<Item = PathBuf> {
    let package =
        env::var_os("CARGO_MANIFEST_DIR").map(|directory| Path::new(&directory).join("../target"));
    let program = env::current_exe().unwrap_or_default();
    let target =
        program.ancestors().find(|directory| directory.ends_with("target")).map(PathBuf::from);
    package.into_iter().chain(target).map(|target| target.join("tools"))
}

/// Returns the first executable called `name` that succeeds with `version_arguments`, and the
/// version that it prints.
fn find_program(
    environment: &str,
    name: &str,
    version_arguments: &[&str],
) -> Option<(PathBuf, String)> {
    let installed =
        list_tool_directories().map(|tools| tools.join(environment).join("bin").join(name));
    installed.chain([name.into()]).find_map(|program| {
        let result = capture_stdout(Command::new(&program).args(version_arguments))?;
        Some((program, result.split_whitespace().next()?.trim_start_matches('v').into()))
    })
}

/// Returns the highest CPU in this process's affinity mask.
fn get_last_allowed_core() -> String {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let allowed = status.lines().find(|line| line.starts_with("Cpus_allowed_list"));
    allowed
        .and_then(|line| line.rsplit(['\t', ',', '-']).next())
        .expect("Cpus_allowed_list is present")
        .into()
}

impl Baseline {
    pub fn find(&self) -> Option<InstalledBaseline> {
        let directory = tempfile::tempdir().unwrap();
        let write = |name, text| fs::write(directory.path().join(name), text).unwrap();
        let ((program, version), arguments) = match self.runtime {
            BaselineRuntime::Program(name, _) => (find_program("", name, &["-version"])?, vec![]),
            BaselineRuntime::Python { package, environment, script } => {
                write("baseline.py", script);
                let versions = format!(
                    "from importlib.metadata import version; print(*map(version, {package:?}.split()))"
                );
                (
                    find_program(environment, "python3", &["-c", &versions])?,
                    vec!["baseline.py".into()],
                )
            }
            BaselineRuntime::Java { jar, source, .. } => {
                let (version, path) = find_jar(jar)?;
                write("Main.java", source);
                let mut compile = Command::new("javac");
                let compiled = compile.args(["-cp", &path, "Main.java"]).current_dir(&directory);
                let compiled = compiled.output().ok()?;
                assert!(compiled.status.success(), "{}", String::from_utf8_lossy(&compiled.stderr));
                (("java".into(), version), vec!["-cp".into(), format!("{path}:."), "Main".into()])
            }
        };
        let title = format!("{} {version}", self.name);
        Some(InstalledBaseline {
            title,
            program,
            arguments,
            is_single_core: self.is_single_core,
            directory,
        })
    }

    pub fn format_install_hint(&self) -> String {
        let command = match self.runtime {
            BaselineRuntime::Program(_, command) => command.into(),
            BaselineRuntime::Python { package, .. } => format!("pip install {package}"),
            BaselineRuntime::Java { package, .. } => {
                format!("apt-get install default-jdk-headless {package}")
            }
        };
        format!("{} is not installed: run `scripts/setup --bench`, or `{command}`", self.name)
    }
}

/// The version and path of one of Debian's Java libraries.
fn find_jar(name: &str) -> Option<(String, String)> {
    fs::read_dir("/usr/share/java").ok()?.flatten().find_map(|entry| {
        let file = entry.file_name().into_string().ok()?;
        let version = file.strip_prefix(name)?.strip_prefix('-')?.strip_suffix(".jar")?;
        Some((version.into(), entry.path().to_str()?.into()))
    })
}

impl InstalledBaseline {
    /// Runs the baseline. Returns its time in seconds and its result.
    pub fn run(&self, arguments: &[String]) -> (f64, TextTable) {
        let mut command =
            Command::new(if self.is_single_core { "taskset".as_ref() } else { &*self.program });
        if self.is_single_core {
            command.args(["--cpu-list", &get_last_allowed_core()]).arg(&self.program);
        }
        command.args(&self.arguments).args(arguments).current_dir(&self.directory);
        let started = Instant::now();
        let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let elapsed = started.elapsed();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{} failed: {stderr}", self.title);
        let reported_seconds =
            stderr.lines().find_map(|line| line.strip_prefix("seconds: ")?.parse().ok());
        let result = TextTable::from_csv(&String::from_utf8_lossy(&output.stdout));
        (reported_seconds.unwrap_or(elapsed.as_secs_f64()), result)
    }
}
