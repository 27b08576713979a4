//! Simulated machines in network namespaces, which run a manual page's commands verbatim.

use crate::STRONGROOM;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use strongroom_tests::skip_test;
use strongroom_tests::workspace::{BackgroundProcess, send_signal, wait_until};
use tempfile::TempDir;

/// The log file of each server that a page starts, and the line that signals readiness.
const SERVERS: [(&str, &str); 4] = [
    ("card.log", "listening on"),
    ("host.log", "listening on"),
    ("work.log", "is waiting for jobs"),
    ("nats.log", "Server is ready"),
];

/// One namespace per machine. The first has no network. The second is the hub, 192.0.2.1. Each of
/// the others has a veth pair to the hub and no route to any other machine.
pub struct NetworkNamespaces {
    names: &'static [&'static str],
    root: TempDir,
}

fn run_ip(arguments: &str) -> Option<String> {
    let output = Command::new("ip").args(arguments.split(' ')).output().ok()?;
    output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
}

/// Returns the shell blocks in the section of `page` whose heading starts with `number`.
pub fn extract_step_commands(page: &str, number: u32) -> Vec<String> {
    let section = page.split("\n## ").find(|section| section.starts_with(&format!("{number}. ")));
    let blocks = section.unwrap().split("```sh\n").skip(1);
    blocks.map(|block| block.split_once("```").unwrap().0.into()).collect()
}

impl NetworkNamespaces {
    pub fn new(names: &'static [&'static str]) -> Option<NetworkNamespaces> {
        let root = tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir();
        let namespaces = NetworkNamespaces { names, root: root.unwrap() };
        let add_namespace =
            |name| run_ip(&format!("netns add {}", namespaces.get_namespace(name))).is_some();
        if !names.iter().copied().all(add_namespace) {
            skip_test("network namespaces need root and iproute2");
            return None;
        }
        let hub = namespaces.get_namespace(names[1]);
        for (name, number) in names[2..].iter().zip(2..) {
            let spoke = namespaces.get_namespace(name);
            for command in [
                format!("-n {hub} link add {name} type veth peer name wire netns {spoke}"),
                format!("-n {hub} address add 192.0.2.1 peer 192.0.2.{number} dev {name}"),
                format!("-n {spoke} address add 192.0.2.{number} peer 192.0.2.1 dev wire"),
                format!("-n {hub} link set {name} up"),
                format!("-n {spoke} link set wire up"),
                format!("-n {spoke} link set lo up"),
            ] {
                run_ip(&command).expect(&command);
            }
        }
        for directory in names.iter().chain(&["shared", "secure", "bin"]) {
            fs::create_dir(namespaces.get_path(directory)).unwrap();
        }
        fs::copy(STRONGROOM, namespaces.get_path("bin/strongroom")).unwrap();
        // The manual creates users. A private copy of /etc keeps them off the real system.
        let copied = Command::new("cp").args(["-a", "/etc"]).arg(namespaces.root.path()).status();
        assert!(copied.unwrap().success());
        Some(namespaces)
    }

    fn get_namespace(&self, machine: &str) -> String {
        format!("strongroom{}-{machine}", self.root.path().file_name().unwrap().display())
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn read_log(&self, machine: &str, log: &str) -> String {
        fs::read_to_string(self.get_path(machine).join(log)).unwrap_or_default()
    }

    /// Waits for `text` in a log.
    #[track_caller]
    pub fn wait_for_log(&self, machine: &str, log: &str, text: &str) {
        let result = wait_until(|| self.read_log(machine, log).contains(text).then_some(()));
        assert!(result.is_some(), "no {text:?} from {machine}:\n{}", self.read_log(machine, log));
    }

    pub fn spawn(&self, machine: &str, block: &str) -> BackgroundProcess {
        // `ip netns exec` creates a mount namespace, so this bind mount is private.
        let script = format!("mount --bind ../etc /etc\n{block}");
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &self.get_namespace(machine), "sh", "-ec", &script]);
        let path = format!("{}:{}", self.get_path("bin").display(), std::env::var("PATH").unwrap());
        command.env("PATH", path).env("ME", machine).current_dir(self.get_path(machine));
        command.env("SHARED", self.get_path("shared")).env("SECURE", self.get_path("secure"));
        let log_file = tempfile::NamedTempFile::new_in(&self.root).unwrap();
        BackgroundProcess::new(command, log_file.keep().unwrap().1)
    }

    /// Returns the machines that the comment on the first line of `block` names.
    fn get_target_machines<'a>(&self, block: &'a str) -> Vec<&'a str> {
        match block["# ".len()..].split([',', '\n']).next().unwrap() {
            "each party" | "each host" => self.names[2..].into(),
            "each worker" => self.names[3..].into(),
            machine => vec![machine],
        }
    }

    /// Runs each block on the machines that its first line names. Returns the combined output.
    pub fn run_blocks(&self, blocks: &[String]) -> String {
        let mut blocks = blocks.iter();
        let mut output_text = String::new();
        while let Some(block) = blocks.next() {
            let concurrent_count =
                if block.contains("at the same time the next two") { 2 } else { 0 };
            let concurrent = blocks.by_ref().take(concurrent_count);
            let concurrent: Vec<_> = concurrent
                .map(|block| self.spawn(self.get_target_machines(block)[0], block))
                .collect();
            self.get_target_machines(block)
                .iter()
                .for_each(|machine| output_text += &self.run_block(machine, block));
            output_text.extend(concurrent.into_iter().map(BackgroundProcess::expect_success));
        }
        output_text
    }

    /// Returns when the servers that the block starts are ready.
    pub fn run_block(&self, machine: &str, block: &str) -> String {
        let list_servers = || SERVERS.iter().filter(|(log, _)| block.contains(log));
        list_servers().for_each(|(log, _)| _ = fs::remove_file(self.get_path(machine).join(log)));
        let output_text = self.spawn(machine, block).expect_success();
        list_servers().for_each(|(log, ready)| self.wait_for_log(machine, log, ready));
        output_text
    }
}

impl Drop for NetworkNamespaces {
    /// Every process in these namespaces was started by this fixture.
    fn drop(&mut self) {
        for name in self.names.iter().map(|name| self.get_namespace(name)) {
            let processes = run_ip(&format!("netns pids {name}")).unwrap_or_default();
            processes.lines().for_each(|process| _ = send_signal("KILL", process.parse().unwrap()));
            run_ip(&format!("netns delete {name}"));
        }
    }
}
