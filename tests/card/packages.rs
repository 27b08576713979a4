//! The .deb and the tarball, unpacked and run as an unprivileged user.

use crate::broker::NatsServer;
use crate::{STRONGROOM, list_files};
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use strongroom_tests::workspace::{BackgroundProcess, TestWorkspace};
use strongroom_tests::{TextTable, get_repository_root, skip_test};

const UNPRIVILEGED_USER_ID: u32 = 65534;
const UNITS: [&str; 3] =
    ["strongroom-card.service", "strongroom-host.service", "strongroom-worker.service"];

/// Runs `command`, asserts success, and returns its stdout and stderr.
#[track_caller]
fn capture_output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn is_installed(program: &str) -> bool {
    let is_installed = Command::new(program).arg("--version").output().is_ok();
    if !is_installed {
        skip_test(&format!("{program} is absent"));
    }
    is_installed
}

#[test]
fn both_packages_work_outside_the_checkout() {
    if !is_installed("dpkg-shlibdeps") {
        return;
    }
    let directory = tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir();
    let directory = directory.as_ref().unwrap().path();
    let mut package = Command::new(get_repository_root().join("scripts/package"));
    let package_paths =
        capture_output(package.args(["--binary", STRONGROOM, "--out", "."]).current_dir(directory));
    let find_package =
        |end| package_paths.lines().find(|line| line.ends_with(end)).expect(&package_paths);
    let deb = find_package(".deb");
    let tarball = find_package(".tar.gz");

    let read_field = |name| capture_output(Command::new("dpkg-deb").args(["--field", deb, name]));
    assert!(
        read_field("Depends").contains("libc6 (>= ") && !read_field("Depends").contains("qemu")
    );
    assert_eq!(read_field("Recommends").trim(), "qemu-system-ppc");
    assert_eq!(read_field("Version").trim(), env!("CARGO_PKG_VERSION"));

    capture_output(Command::new("dpkg-deb").args(["--extract", deb, "deb"]).current_dir(directory));
    capture_output(Command::new("tar").args(["-xpf", tarball]).current_dir(directory));
    for prefix in [&directory.join("deb/usr"), Path::new(tarball.trim_end_matches(".tar.gz"))] {
        let present = list_files(prefix);
        for file in [
            "lib/systemd/system/strongroom-card.service",
            "lib/systemd/system/strongroom-host.service",
            "lib/systemd/system/strongroom-worker.service",
            "lib/sysusers.d/strongroom.conf",
            "share/bash-completion/completions/strongroom",
            "share/fish/vendor_completions.d/strongroom.fish",
            "/_strongroom",
            "share/doc/strongroom/docs/getting-started/install.md",
            "share/doc/strongroom/examples/baskets/contract.toml",
            "share/doc/strongroom/examples/no-card/payments.csv",
        ] {
            assert!(present.iter().any(|path| path.ends_with(file)), "{file}");
        }
        assert_demo_runs(&prefix.join("bin/strongroom"));
    }
    assert_systemd_units_start(&directory.join("deb"));
}

fn assert_demo_runs(program: &Path) {
    let home = tempfile::tempdir().unwrap();
    let mut demo = Command::new(program);
    if home.path().metadata().unwrap().uid() == 0 {
        std::os::unix::fs::chown(&home, Some(UNPRIVILEGED_USER_ID), Some(UNPRIVILEGED_USER_ID))
            .unwrap();
        demo.uid(UNPRIVILEGED_USER_ID).gid(UNPRIVILEGED_USER_ID);
    }
    capture_output(
        demo.args(["demo", "--out", "demo"]).current_dir(&home).env("TMPDIR", home.path()),
    );
    let profit = home.path().join("demo/results/loans/profit.csv");
    assert_ne!(profit.metadata().unwrap().uid(), 0);
    assert!(TextTable::read(profit).get_number("with_model") > 0.0);
}

/// Starts each unit's `ExecStart` with its paths rebased under `root`, and connects to the card.
fn assert_systemd_units_start(root: &Path) {
    let workspace = TestWorkspace::new(STRONGROOM);
    workspace.run("card flash card --owner-key owner.key").unwrap();
    for directory in ["run/strongroom", "var/lib/strongroom-card"] {
        fs::create_dir_all(root.join(directory)).unwrap();
    }
    std::os::unix::fs::symlink(
        workspace.get_path("card"),
        root.join("var/lib/strongroom-card/card"),
    )
    .unwrap();
    let rebase_paths = |text: String| {
        let root = root.display();
        text.replace("=/", &format!("={root}/")).replace(" /", &format!(" {root}/"))
    };
    let start_unit = |name: &str, options: &str| {
        let unit = rebase_paths(
            fs::read_to_string(root.join("usr/lib/systemd/system").join(name)).unwrap(),
        );
        fs::write(workspace.get_path(name), &unit).unwrap();
        let start = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", &format!("exec {start}")]).envs(options.split_once('='));
        BackgroundProcess::new(command, workspace.get_path(&format!("{name}.log")))
    };
    let card = start_unit(UNITS[0], "");
    let host = start_unit(UNITS[1], "HOST_OPTIONS=--listen 127.0.0.1:0");
    card.wait_for_line("listening on ");
    let address = host.wait_for_line("listening on ");
    let connect_command =
        format!("s_client -connect {address} -CAfile card/factory.pem -verify_return_error");
    let openssl_output = workspace.run_openssl(&connect_command).unwrap();
    assert!(openssl_output.contains("Verification: OK"), "{openssl_output}");

    let Some(nats) = NatsServer::start_on_free_port(&workspace, "jetstream { store_dir: store }")
    else {
        return;
    };
    let worker = start_unit(UNITS[2], &format!("WORKER_OPTIONS=--broker {}", nats.address));
    worker.wait_for_line("connected to the broker");
    worker.wait_for_line("is waiting for jobs");

    if is_installed("systemd-analyze") {
        let mut verify = Command::new("systemd-analyze");
        // A misspelt setting is only a warning.
        let warnings =
            capture_output(verify.arg("verify").args(UNITS.map(|name| workspace.get_path(name))));
        assert!(!warnings.contains("strongroom"), "{warnings}");
    }
}
