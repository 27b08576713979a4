//! End-to-end jobs on the firmware under QEMU, through the `strongroom` command.

mod broker;
mod cli_fixture;
mod cluster;
mod command;
mod costs;
mod databases;
mod deployment;
mod doctor;
mod examples;
mod failures;
mod legacy;
mod link;
mod loan_risk;
mod models;
mod network_namespaces;
mod no_card;
mod noise_report;
mod packages;
mod parties;
mod pausing_proxy;
mod privacy;
mod provisioning;
mod queries;
mod randomized_response;
mod service;
mod simulator;
mod stored_models;
mod upgrade;

use std::process::Command;
use strongroom_qemu::{Board, Qemu};
use strongroom_tests::{CommandRun, TestJob, is_full_run};

const STRONGROOM: &str = env!("CARGO_BIN_EXE_strongroom");

fn list_boards() -> Vec<Board> {
    Qemu::default().get_test_boards().unwrap()
}

/// The boards of a test that takes minutes on `ref405ep`'s serial link: all of them under
/// `scripts/test --full`, and otherwise the default board.
fn list_sampled_boards() -> Vec<Board> {
    if is_full_run() { list_boards() } else { vec![Board::default()] }
}

fn create_command() -> Command {
    Command::new(STRONGROOM)
}

fn try_run_job(job: &TestJob, extra_arguments: &[&str]) -> CommandRun {
    CommandRun::execute(STRONGROOM, job, extra_arguments)
}

#[track_caller]
fn run_job(job: &TestJob, extra_arguments: &[&str]) -> CommandRun {
    try_run_job(job, extra_arguments).expect_success()
}

/// Returns the sorted relative paths of all files under `directory`.
fn list_files(directory: &std::path::Path) -> Vec<String> {
    let mut paths = Vec::new();
    for entry in std::fs::read_dir(directory).into_iter().flatten().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        match entry.file_type().unwrap().is_dir() {
            true => {
                paths.extend(list_files(&entry.path()).iter().map(|file| format!("{name}/{file}")))
            }
            false => paths.push(name),
        }
    }
    paths.sort();
    paths
}
