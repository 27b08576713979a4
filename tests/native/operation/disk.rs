//! Space checks before a run, paths in I/O errors, and the choice of a temporary directory.

use super::fixture::{COUNT_OUTPUT, OperationFixture};
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, SystemTime};
use strongroom_disk::{WithPath, choose_temp_directory, require_free_space};
use strongroom_host_driver::{Archive, STALL_LIMIT, Service};
use strongroom_party::{Contract, Inputs, Receiver, Results, compile, estimate_host_storage};
use strongroom_protocol::agreement::{Agreement, COLLECTION_DAYS, DAY_SECONDS};
use strongroom_protocol::wire::{FRAME_BYTES, FrameHeader};
use strongroom_sdk::RunStatus;
use strongroom_sdk::host::ContractRegistry;
use strongroom_tests::TestJob;
use strongroom_tests::card::NativeCard;
use strongroom_tests::contract_fixture::JOIN_FIXTURE;
use strongroom_tests::job::memory_for_budget_kb;
use strongroom_tests::native_host::NativeHost;
use strongroom_wire::storage::compute_min_storage_bytes;
use tempfile::TempDir;

/// Starts the real host, with no `card serve` behind it. Returns its address and its log lines.
fn start_host(fixture: &OperationFixture) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let archive = Archive::open(&fixture.get_path("state")).unwrap();
    let card = Some((fixture.get_path("absent.sock"), archive));
    let contracts_directory = fixture.get_path("");
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || {
        let service = Service {
            card,
            covers: &|id| {
                ContractRegistry::new(&contracts_directory, &|_| ()).ok()?.find_header(id)
            },
            stall_limit: STALL_LIMIT,
            job_limit: STALL_LIMIT,
            agency: None,
            say: &|line| _ = sender.send(line.to_string()),
        };
        service.serve(&listener)
    });
    (address, lines)
}

#[test]
fn host_rejects_a_run_that_cannot_fit_before_it_powers_the_card() {
    let fixture = OperationFixture::new(Some(NativeCard::default()));
    let (address, host_lines) = start_host(&fixture);
    let expect_failure = |expected_message: &str| {
        for result in fixture.join_all(&address, "out", || ()) {
            let error = result.unwrap_err();
            assert!(error.to_string().contains(expected_message), "{error}");
            assert_eq!(error.get_run_status(), RunStatus::NotSpent);
        }
        host_lines.recv().unwrap()
    };
    let [expired, unsealed] = ["expired", "unsealed"].map(|name| {
        let directory = fixture.get_path("state/outputs").join(name);
        fs::create_dir(&directory).unwrap();
        directory
    });
    let age = Duration::from_secs(((COLLECTION_DAYS + 1) * DAY_SECONDS) as u64);
    File::create(expired.join("receipt")).unwrap().set_modified(SystemTime::now() - age).unwrap();

    // Each output is padded to about 800 GB.
    let format_output = |index| {
        format!(
            "outputs.o{index} = {{ to = ['a'], release = 'rows', max_rows = 500_000_000, \
             sql = 'SELECT CAST(id AS varchar(200)) AS x, CAST(-id AS varchar(200)) AS y FROM t' }}\n"
        )
    };
    fixture.write_and_sign(&(0..30).map(format_output).collect::<String>());
    let line = expect_failure("has too little space");
    let expected = format!("{}: No space left", fixture.get_path("state").display());
    assert!(line.contains(&expected) && line.ends_with("no run is spent"), "{line}");
    // The card may still resend the receipt of an unsealed run.
    assert!(!expired.exists() && unsealed.exists());

    fixture.write_and_sign(COUNT_OUTPUT);
    expect_failure("the card is not running");
    assert_eq!(fs::read(fixture.get_path("state/receipts.log")).unwrap(), b"");
}

/// Returns the largest total size of the spills that exist at one time in `trace`.
fn measure_peak_bytes(trace: &str) -> u64 {
    let mut page_counts = HashMap::new();
    let mut peak_pages = 0;
    for line in trace.lines() {
        match line.split(' ').collect::<Vec<_>>()[..] {
            [spill, "out", _, "page", _] => *page_counts.entry(spill).or_insert(0u64) += 1,
            [spill, "out", _, "discard"] => _ = page_counts.remove(spill),
            _ => continue,
        }
        peak_pages = peak_pages.max(page_counts.values().sum());
    }
    peak_pages * FRAME_BYTES as u64
}

#[test]
fn storage_estimate_is_a_close_lower_bound_on_the_cards_real_use() {
    const BUDGET_KB: usize = 2048;
    let format_rows = |row_count: usize| {
        let rows: String = (0..row_count).map(|id| format!("{id},n{id}\n")).collect();
        format!("id,note\n{rows}")
    };
    let columns = "columns = { id = 'bigint not null', note = 'varchar(40)' }";
    let tables = TestJob::new(format!(
        "name = 'n'\nparties = ['a', 'b']\n\
         tables.l = {{ from = ['a'], {columns} }}\ntables.r = {{ from = ['b'], {columns} }}\n\
         tables.small = {{ from = ['b'], {columns} }}\n\
         tables.pool = {{ from = ['a', 'b'], {columns} }}\n"
    ))
    .with_csv("l", format_rows(30_000))
    .with_csv("r", format_rows(30_000))
    .with_csv("small", format_rows(100))
    .with_csv("pool@a", format_rows(15_000))
    .with_csv("pool@b", format_rows(15_000));
    let model = "[models.m]\nkind = 'tree'\nlabel = 'y'\nkeep = true\n\
                 train = 'SELECT id, id > 9 AS y FROM small'\n";
    for (sql, terms, is_close) in [
        ("SELECT * FROM l", "", true),
        ("SELECT * FROM pool", "", true),
        ("SELECT MAX(l.note || r.note) FROM l JOIN r USING (id)", "", true),
        ("SELECT COUNT(r.id) FROM l LEFT JOIN r USING (note)", "", true),
        ("SELECT MAX(n) FROM (SELECT rank() OVER (ORDER BY note) AS n FROM l) w", "", true),
        ("SELECT * FROM small", "max_rows = 30000\n", true),
        ("SELECT MAX(l.note || s.note) FROM l JOIN small s USING (id)", "", true),
        ("SELECT COUNT(*) FROM l JOIN r ON l.id + length(l.note) = r.id", "", true),
        ("SELECT * FROM l ORDER BY id LIMIT 3", "", true),
        ("SELECT 1", model, true),
        // The number of groups depends on the data.
        ("SELECT note, COUNT(*) FROM l GROUP BY note", "", false),
    ] {
        let mut job = tables.clone().with_output("o", "a", sql);
        job.contract += terms;
        let contract = Contract::parse(&job.contract).unwrap();
        let terms = contract.create_terms(Default::default(), Vec::new());
        let agreement = Agreement { terms, plan: compile(&contract).unwrap() };
        let (_, readers) = job.open_inputs(&agreement.plan).unwrap();
        let estimates = [0, 1].map(|party| {
            let inputs =
                Inputs::prepare(&agreement.plan, &[], party, |table| &readers[&(party, table)]);
            estimate_host_storage(&agreement, &[], party, &inputs.unwrap().sizes)
        });
        let min_bytes = compute_min_storage_bytes(&estimates.each_ref(), (BUDGET_KB as u64) << 10);

        let model_directory = TempDir::new().unwrap();
        let options = strongroom_host_driver::Options {
            model_directory: Some(model_directory.path().into()),
            ..Default::default()
        };
        let (outcome, result) = NativeCard::default()
            .serve(memory_for_budget_kb(BUDGET_KB), |card| job.try_run_on(&card, options, |_| ()));
        result.unwrap();
        let peak_bytes = measure_peak_bytes(&outcome.trace);
        assert!(min_bytes <= peak_bytes, "{sql}: {min_bytes} > {peak_bytes}");
        assert_eq!(2 * min_bytes >= peak_bytes, is_close, "{sql}: {min_bytes} of {peak_bytes}");
    }
}

#[test]
fn host_deletes_the_outputs_of_a_run_that_cannot_be_sealed() {
    let host = &mut NativeHost::default();
    let agreement = &JOIN_FIXTURE.build_agreement(host.card.identity.attestation());
    // Reserved spill ids, for the manifests, follow the outputs.
    let job =
        host.serve_with_interceptor(JOIN_FIXTURE.create_run_sessions(agreement, 1), &|header| {
            match header {
                FrameHeader::RetainSpill { spill } if spill.0 == u32::MAX => None,
                _ => Some(header),
            }
        });
    assert!(job.trace.contains(" keep\n"));
    let mut runs = fs::read_dir(host.archive.directory().join("outputs")).unwrap();
    assert_eq!(fs::read_dir(runs.next().unwrap().unwrap().path()).unwrap().count(), 0);
}

#[test]
fn free_space_check_accepts_what_fits_and_leaves_no_file() {
    let directory = TempDir::new().unwrap();
    require_free_space(directory.path(), 1 << 20).unwrap();
    let error = require_free_space(directory.path(), 1 << 60).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::StorageFull);
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
}

#[test]
fn write_errors_name_the_directory() {
    let full_device = File::options().write(true).open("/dev/full").unwrap();
    let error = WithPath::new(full_device, "/spool").write_all(b"x").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::StorageFull);
    assert!(error.to_string().starts_with("/spool: No space left"), "{error}");

    let directory = TempDir::new().unwrap();
    let plan = JOIN_FIXTURE.build_agreement(Default::default()).plan;
    let mut results = Results::new(directory.path(), "a");
    results.begin(&plan.outputs[0]).unwrap();
    fs::write(directory.path().join("a"), "").unwrap();
    let error = Results::commit(vec![results]).unwrap_err().to_string();
    assert!(error.starts_with(directory.path().join("a/paid.csv").to_str().unwrap()), "{error}");
}

/// Returns the type of the file system of `path`, according to coreutils.
fn get_file_system_type(path: &Path) -> String {
    let output = Command::new("stat").args(["-f", "-c", "%T"]).arg(path).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().into()
}

#[test]
fn temporary_directory_is_backed_by_memory_only_if_configured() {
    let memory = PathBuf::from("/dev/shm");
    let candidates =
        ["/dev/shm", "/absent", env!("CARGO_TARGET_TMPDIR"), "/var/tmp", "/tmp"].map(PathBuf::from);
    let is_disk = |path: &&PathBuf| !["tmpfs", "ramfs", ""].contains(&&*get_file_system_type(path));
    let expected = candidates.iter().find(is_disk).unwrap_or(&candidates[4]);
    assert_eq!(choose_temp_directory(None, &candidates), *expected);
    assert_eq!(choose_temp_directory(Some(memory.clone()), &candidates), memory);
}
