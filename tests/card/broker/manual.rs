//! Runs the commands of docs/guides/clusters.md verbatim, then kills a worker and the broker during
//! jobs.

use super::{CONTRACT, PARTIES, format_join_commands, is_nats_installed, write_data};
use crate::list_files;
use crate::network_namespaces::{NetworkNamespaces, extract_step_commands};
use std::fs;
use strongroom_tests::TextTable;
use strongroom_tests::workspace::{BackgroundProcess, send_signal, wait_until};

const MANUAL_PAGE: &str = include_str!("../../../docs/guides/clusters.md");
const MACHINES: [&str; 5] = ["maker", "broker", "operator", "worker1", "worker2"];
const HOSTS: [(&str, &str); 3] =
    [("operator", "host.log"), ("worker1", "work.log"), ("worker2", "work.log")];

/// A worker's host process, suspended with SIGSTOP during a task.
struct SuspendedWorker {
    machine: &'static str,
    process_id: u32,
    /// As in `job 0a1b2c3d: took stage 1, part 2`.
    log_line: String,
}

/// Parses the process id between `before` and `after` in `log`.
fn parse_process_id(log: &str, [before, after]: [&str; 2]) -> u32 {
    log.split_once(after).unwrap().0.rsplit_once(before).unwrap().1.parse().unwrap()
}

/// Suspends a worker that holds an unreported task. A host logs a task's completion before it
/// reports it, so a stopped host whose last log line is `took` has not reported.
fn suspend_busy_worker(namespaces: &NetworkNamespaces) -> SuspendedWorker {
    let try_suspend = |&(machine, log): &(&'static str, &str)| {
        let get_active_task = || {
            let log = namespaces.read_log(machine, log);
            log.lines().last().filter(|line| line.contains(": took ")).map(String::from)
        };
        get_active_task()?;
        let process_id =
            parse_process_id(&namespaces.read_log(machine, log), ["/", " is waiting for jobs"]);
        assert!(send_signal("STOP", process_id));
        let read_status = || fs::read_to_string(format!("/proc/{process_id}/status")).unwrap();
        wait_until(|| read_status().contains("(stopped)").then_some(())).unwrap();
        let suspended =
            get_active_task().map(|line| SuspendedWorker { machine, process_id, log_line: line });
        assert!(suspended.is_some() || send_signal("CONT", process_id));
        suspended
    };
    wait_until(|| HOSTS[1..].iter().find_map(try_suspend))
        .unwrap_or_else(|| panic!("{}", read_host_logs(namespaces)))
}

fn read_host_logs(namespaces: &NetworkNamespaces) -> String {
    HOSTS
        .map(|(machine, log)| format!("{machine}:\n{}", namespaces.read_log(machine, log)))
        .concat()
}

#[test]
fn job_survives_worker_kill_and_broker_restart() {
    let Some(namespaces) = is_nats_installed().then(|| NetworkNamespaces::new(&MACHINES)).flatten()
    else {
        return;
    };
    let steps: Vec<String> =
        (1..=3).flat_map(|number| extract_step_commands(MANUAL_PAGE, number)).collect();
    assert_eq!(steps.len(), MANUAL_PAGE.matches("```sh").count());
    namespaces.run_blocks(&steps);
    let find_block = |log| steps.iter().find(|block| block.contains(log)).unwrap();

    // Both parties are on the operator's machine.
    let expected = write_data(&namespaces.get_path("operator"), 100_000);
    let card = fs::read_to_string(namespaces.get_path("shared/card.toml")).unwrap();
    fs::write(namespaces.get_path("operator/job.toml"), [CONTRACT, &card].concat()).unwrap();
    for command in ["keygen PARTY", "contract sign job.toml --key PARTY.key"] {
        for (party, _) in PARTIES {
            namespaces
                .run_block("operator", &format!("strongroom {}", command.replace("PARTY", party)));
        }
    }
    namespaces.run_block("operator", "cp job.*.sig contracts");
    let join = |output_directory| {
        format_join_commands("127.0.0.1", output_directory)
            .map(|join| namespaces.spawn("operator", &format!("strongroom {join}")))
    };
    let assert_correct_result = |parties: [BackgroundProcess; 2],
                                 output_directory: &str,
                                 suspended: &SuspendedWorker| {
        let job = suspended.log_line.split_once(':').unwrap().0;
        namespaces.wait_for_log("operator", "host.log", &format!("{job}: deleted from the broker"));
        parties.into_iter().for_each(|party| drop(party.expect_success()));
        let segments =
            namespaces.get_path("operator").join(output_directory).join("shop/segments.csv");
        assert_eq!(TextTable::read(segments), expected);
        assert!(
            !list_files(&namespaces.get_path("broker/store"))
                .iter()
                .any(|file| file.ends_with(".blk"))
        );
    };

    let parties = join("first");
    let suspended = suspend_busy_worker(&namespaces);
    assert!(send_signal("KILL", suspended.process_id));
    assert_correct_result(parties, "first", &suspended);
    assert!(read_host_logs(&namespaces).contains(&format!("{}, redelivered", suspended.log_line)));
    namespaces.run_block(suspended.machine, find_block("work.log"));

    let parties = join("second");
    let suspended = suspend_busy_worker(&namespaces);
    assert!(send_signal(
        "KILL",
        parse_process_id(&namespaces.read_log("broker", "nats.log"), ["[", "]"])
    ));
    assert!(send_signal("CONT", suspended.process_id));
    HOSTS
        .iter()
        .for_each(|(machine, log)| namespaces.wait_for_log(machine, log, "lost the broker"));
    namespaces.run_block("broker", find_block("nats.log"));
    assert_correct_result(parties, "second", &suspended);

    let login = fs::read_to_string(namespaces.get_path("secure/broker.env")).unwrap();
    assert!(!read_host_logs(&namespaces).contains(login.trim().rsplit_once('=').unwrap().1));
}
