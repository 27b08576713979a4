//! A temporary working directory for `strongroom` commands, and background processes.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// The timeout of every wait. It is long enough for a heavily loaded machine.
const WAIT_TIMEOUT: Duration = Duration::from_secs(180);

/// A temporary directory with the key pairs `factory` and `owner`, and an unflashed card in `card`.
pub struct TestWorkspace {
    program: String,
    directory: TempDir,
}

/// A child process, which is killed on drop.
pub struct BackgroundProcess {
    child: Child,
    log_path: PathBuf,
}

impl TestWorkspace {
    /// `program` is the path of the `strongroom` executable.
    pub fn new(program: &str) -> TestWorkspace {
        let workspace =
            TestWorkspace { program: program.into(), directory: TempDir::new().unwrap() };
        workspace.run("keygen factory").unwrap();
        workspace.run("keygen owner").unwrap();
        workspace.run("card init card --factory-key factory.key --owner owner.pub").unwrap();
        workspace
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn capture_output(&self, mut command: Command, arguments: &str) -> Result<String, String> {
        let output = command
            .args(arguments.split_whitespace())
            .current_dir(&self.directory)
            .output()
            .unwrap();
        let decode = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(decode(output.stdout)) } else { Err(decode(output.stderr)) }
    }

    pub fn run(&self, arguments: &str) -> Result<String, String> {
        self.capture_output(Command::new(&self.program), arguments)
    }

    pub fn run_openssl(&self, arguments: &str) -> Result<String, String> {
        self.capture_output(Command::new("openssl"), arguments)
    }

    #[track_caller]
    pub fn assert_fails(&self, arguments: &str, expected_message: &str) {
        let error = self.run(arguments).unwrap_err();
        assert!(error.contains(expected_message), "{arguments}: {error}");
    }

    pub fn spawn(&self, arguments: &str) -> BackgroundProcess {
        let mut command = Command::new(&self.program);
        command.args(arguments.split_whitespace()).current_dir(&self.directory);
        BackgroundProcess::new(
            command,
            tempfile::NamedTempFile::new_in(&self.directory).unwrap().keep().unwrap().1,
        )
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.get_path(name)).unwrap()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.get_path(name), bytes).unwrap();
    }
}

impl BackgroundProcess {
    pub fn new(mut command: Command, log_path: PathBuf) -> BackgroundProcess {
        let file = File::create(&log_path).unwrap();
        command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file);
        BackgroundProcess { child: command.spawn().unwrap(), log_path }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Returns the process's stdout and stderr so far.
    pub fn read_log(&self) -> String {
        fs::read_to_string(&self.log_path).unwrap()
    }

    /// Waits for a log line that contains `text`, and returns the rest of that line.
    #[track_caller]
    pub fn wait_for_line(&self, text: &str) -> String {
        let find_line_suffix =
            || Some(self.read_log().split_once(text)?.1.split_once('\n')?.0.to_string());
        wait_until(find_line_suffix)
            .unwrap_or_else(|| panic!("no {text:?} in:\n{}", self.read_log()))
    }

    #[track_caller]
    fn wait_for_exit(&mut self) -> bool {
        let status = wait_until(|| self.child.try_wait().unwrap());
        status.unwrap_or_else(|| panic!("still running:\n{}", self.read_log())).success()
    }

    #[track_caller]
    pub fn expect_success(mut self) -> String {
        assert!(self.wait_for_exit(), "{}", self.read_log());
        self.read_log()
    }

    #[track_caller]
    pub fn expect_failure(mut self, expected_message: &str) {
        assert!(
            !self.wait_for_exit() && self.read_log().contains(expected_message),
            "no {expected_message:?} in:\n{}",
            self.read_log()
        );
    }
}

impl Drop for BackgroundProcess {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

/// Calls `poll` until it returns `Some`. Returns `None` after `WAIT_TIMEOUT`.
pub fn wait_until<T>(mut poll: impl FnMut() -> Option<T>) -> Option<T> {
    let started = Instant::now();
    loop {
        match poll() {
            None if started.elapsed() < WAIT_TIMEOUT => sleep(Duration::from_millis(20)),
            result => return result,
        }
    }
}

/// Sends the signal `name` to `process_id`. Returns whether the process existed.
#[must_use]
pub fn send_signal(name: &str, process_id: u32) -> bool {
    let kill = format!("kill -{name} {process_id}");
    Command::new("sh").args(["-c", &kill]).output().unwrap().status.success()
}
