//! An owner with an altered client can choose its rows, and nothing more.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use strongroom_crypto::seal::{PageKey, SEALED_BYTES};
use strongroom_host_driver::Link;
use strongroom_party::audit::{InputMatch, compare_inputs};
use strongroom_party::{Contract, compile};
use strongroom_protocol::checksum::ChecksumMethod;
use strongroom_protocol::cluster::{Partitioning, STREAM_SPILL_ID};
use strongroom_protocol::column::Batch;
use strongroom_protocol::link::JobError;
use strongroom_protocol::types::{Type, Value};
use strongroom_protocol::wire::{FRAME_BYTES, HEADER_BYTES};
use strongroom_tests::TestJob;
use strongroom_tests::altered::{AlteredClient, AlteredRun, set_value};
use strongroom_tests::card::NativeCard;
use strongroom_tests::job::{CARD_MEMORY, CardTarget, memory_for_budget_kb, with_native_cards};

fn build_job(table: &str, csv: &str) -> TestJob {
    TestJob::new(format!("name = 'n'\nparties = ['a']\n[tables.t]\nfrom = ['a']\n{table}\n"))
        .with_csv("t", csv)
}

fn run_with_client(
    client: &AlteredClient,
    job: &TestJob,
    worker_count: u8,
) -> Result<AlteredRun, JobError> {
    let workers = &mut Vec::from_iter((1..=worker_count).map(NativeCard::new_worker));
    with_native_cards(CARD_MEMORY, workers, &mut |card| client.run(job, &card))
}

fn audit_inputs(mut run: AlteredRun) -> InputMatch {
    assert!(run.receipt.verify().is_some());
    compare_inputs(&run.receipt, &mut run.inputs).unwrap()
}

#[test]
fn value_outside_its_declared_type_is_rejected() {
    let decimal = |precision| Type::Decimal { precision, scale: 0 };
    for (ty, text) in [
        (decimal(4), "1"),
        (decimal(12), "1"),
        (decimal(38), "1"),
        (Type::Double, "1"),
        (Type::Date, "2027-01-01"),
        (Type::Timestamp, "2027-01-01 00:00"),
    ] {
        let job = build_job(&format!("columns.x = '{ty}'"), &format!("x\n{text}\n{text}\n"));
        let job = job.with_output("o", "a", "SELECT x FROM t ORDER BY x LIMIT 1");
        let (min, max) = ty.range();
        for (value, is_valid) in [(min - 1, false), (min, true), (max, true), (max + 1, false)] {
            let alter = |_, rows: &mut Batch| set_value(rows, (0, ty), 1, Value::Int(value));
            let expected = if is_valid { Ok(()) } else { Err(JobError::Protocol) };
            let client = AlteredClient::new(&alter);
            assert_eq!(run_with_client(&client, &job, 0).map(drop), expected, "{value} as {ty}");
            let client = AlteredClient::new(&alter);
            assert_eq!(run_with_client(&client, &job, 1).map(drop), expected, "{value} as {ty}");
            assert_eq!(*client.requests.lock().unwrap(), [Some(Partitioning::RoundRobin)]);
        }
    }
}

/// Has no outputs. Its table can be hash-partitioned on `id`.
fn build_keyed_job() -> TestJob {
    let rows: String = (0..20_000).map(|id| format!("{id},{}\n", id % 7)).collect();
    let table = "columns = { id = 'int not null', v = 'int' }\nmax_rows_per_key = { id = 1 }";
    build_job(table, &format!("id,v\n{rows}"))
}

/// Its three outputs scan one input. With workers, each requests a different partitioning.
fn build_rereading_job() -> TestJob {
    build_keyed_job()
        .with_output("direct", "a", "SELECT id, v FROM t")
        .with_output("dealt", "a", "SELECT id, v FROM t ORDER BY v, id LIMIT 1")
        .with_output("hashed", "a", "SELECT id, SUM(v) FROM t GROUP BY id")
}

#[test]
fn inconsistent_reads_of_one_input_are_rejected() {
    let job = build_rereading_job();
    for worker_count in [0, 2] {
        let honest = AlteredClient::new(&|_, _| ());
        let run = run_with_client(&honest, &job, worker_count).unwrap();
        assert_eq!(audit_inputs(run), InputMatch::CommittedAndRead);
        let requests = honest.requests.into_inner().unwrap();
        match worker_count {
            0 => assert_eq!(requests, [None, None, None]),
            _ => assert!(
                matches!(
                    requests[..],
                    [None, Some(Partitioning::RoundRobin), Some(Partitioning::Hash { .. })]
                ),
                "{requests:?}"
            ),
        }
        // Row 7 has the value 0, which is also what a NULL holds.
        for (altered_request, value) in [(0, Value::Int(1)), (1, Value::Null), (2, Value::Int(1))] {
            let alter = |request, rows: &mut Batch| {
                if request == altered_request {
                    set_value(rows, (1, Type::Int), 7, value.clone());
                }
            };
            let result = run_with_client(&AlteredClient::new(&alter), &job, worker_count);
            assert_eq!(result.err(), Some(JobError::Protocol), "request {altered_request}");
        }
    }
}

#[test]
fn audit_detects_an_input_that_differs_from_its_commitment() {
    let job = build_rereading_job();
    let alter = |_, rows: &mut Batch| set_value(rows, (1, Type::Int), 7, Value::Int(1));
    for worker_count in [0, 2] {
        let mut run = run_with_client(&AlteredClient::new(&alter), &job, worker_count).unwrap();
        let report = run.receipt.get_report().unwrap();
        let method = &report.input_checksums[0].method;
        let committed = run.inputs.compute_checksum(0, &report.checksum_key, method);
        let mut forged = run.receipt.clone();
        forged.report.as_mut().unwrap().value.input_checksums[0].value = committed.unwrap();
        assert!(forged.verify().is_none());
        forged.report = None;
        assert!(forged.verify().is_none());
        assert_eq!(audit_inputs(run), InputMatch::NotRead);
    }
}

/// A host that has the owner's stream keys, and changes a stream's first page after
/// `unaltered_read_count` reads through `link`.
struct CollusiveHost<'a> {
    link: &'a dyn Link,
    client: &'a AlteredClient<'a>,
    /// Streams before this index in `client.stream_keys` are neither counted nor changed.
    first_stream_index: usize,
    unaltered_read_count: usize,
    read_count: AtomicUsize,
}

impl Link for CollusiveHost<'_> {
    fn send(&self, frame: &[u8]) -> io::Result<()> {
        let mut frame = frame.to_vec();
        let keys = self.client.stream_keys.lock().unwrap().clone();
        if let Some(sealed) = frame[HEADER_BYTES..].first_chunk_mut::<SEALED_BYTES>() {
            for key in keys.iter().skip(self.first_stream_index).map(PageKey::new) {
                let mut page = *sealed;
                if key.open(STREAM_SPILL_ID, 0, &mut page).is_ok()
                    && self.read_count.fetch_add(1, Relaxed) >= self.unaltered_read_count
                {
                    page[7] ^= 1;
                    key.seal(STREAM_SPILL_ID, 0, &mut page);
                    *sealed = page;
                }
            }
        }
        self.link.send(&frame)
    }

    fn receive(&self, frame: &mut [u8; FRAME_BYTES]) -> io::Result<usize> {
        self.link.receive(frame)
    }

    fn close(&self) {
        self.link.close();
    }
}

#[test]
fn an_owner_and_the_host_cannot_change_a_stream_between_reads() {
    let sql = "SELECT x FROM t ORDER BY x LIMIT 1";
    // Two blocks, so that the worker's partition has rows.
    let csv = format!("x\n{}", "2\n".repeat(3000));
    let job =
        build_job("columns.x = 'int'", &csv).with_output("o", "a", sql).with_output("p", "a", sql);
    let client = &AlteredClient::new(&|_, _| ());
    with_native_cards(CARD_MEMORY, &mut [NativeCard::new_worker(1)], &mut |card| {
        let host = CollusiveHost {
            link: card.workers[0].0,
            client,
            first_stream_index: 0,
            unaltered_read_count: 1,
            read_count: 0.into(),
        };
        let workers = &[(&host as &dyn Link, card.workers[0].1)];
        let result = client.run(&job, &CardTarget { workers, ..card });
        assert_eq!((result.err(), host.read_count.into_inner()), (Some(JobError::Protocol), 2));
    });
}

/// Scans `t` and `u` once each. With workers, `t` is partitioned round-robin and `u` is broadcast.
fn build_broadcast_join_job() -> TestJob {
    let rows: String = (0..20_000).map(|id| format!("{id},{}\n", id % 7)).collect();
    let tables = "columns = { id = 'int not null', v = 'int' }\n\
        [tables.u]\nfrom = ['a']\ncolumns = { k = 'int', w = 'int' }";
    let sql = "SELECT SUM(id + w) FROM t JOIN u ON v = k";
    build_job(tables, &format!("id,v\n{rows}"))
        .with_csv("u", "k,w\n2,3\n4,5\n")
        .with_output("o", "a", sql)
}

#[test]
fn audit_repeats_the_partitioning_of_an_input_that_is_scanned_once() {
    let grouping_job =
        build_keyed_job().with_output("o", "a", "SELECT id, SUM(v) FROM t GROUP BY id");
    let mut partitionings = Vec::new();
    for job in [grouping_job, build_broadcast_join_job()] {
        let run = run_with_client(&AlteredClient::new(&|_, _| ()), &job, 2).unwrap();
        let checksums = run.receipt.get_report().unwrap().input_checksums.clone();
        assert_eq!(audit_inputs(run), InputMatch::CommittedAndRead);
        // Each input is requested exactly once.
        for (altered_request, checksum) in checksums.into_iter().enumerate() {
            let ChecksumMethod::PartitionPages { partitioning, .. } = checksum.method else {
                panic!("expected PartPages, found {:?}", checksum.method);
            };
            partitionings.push(partitioning);
            let alter = |request, rows: &mut Batch| {
                if request == altered_request {
                    set_value(rows, (1, Type::Int), 1, Value::Int(6));
                }
            };
            let run = run_with_client(&AlteredClient::new(&alter), &job, 2).unwrap();
            assert_eq!(audit_inputs(run), InputMatch::NotRead, "request {altered_request}");
        }
    }
    assert!(
        matches!(
            partitionings[..],
            [Partitioning::Hash { .. }, Partitioning::RoundRobin, Partitioning::Broadcast]
        ),
        "{partitionings:?}"
    );
}

#[test]
fn reads_of_one_partition_with_different_page_checksums_are_rejected() {
    let job = build_broadcast_join_job();
    for (unaltered_read_count, expected) in [(usize::MAX, None), (0, Some(JobError::Protocol))] {
        let client = &AlteredClient::new(&|_, _| ());
        with_native_cards(CARD_MEMORY, &mut [NativeCard::new_worker(1)], &mut |card| {
            // Streams 0 and 1 are the partitions of `t`. The coordinator reads `u` unaltered.
            let host = CollusiveHost {
                link: card.workers[0].0,
                client,
                first_stream_index: 2,
                unaltered_read_count,
                read_count: 0.into(),
            };
            let workers = &[(&host as &dyn Link, card.workers[0].1)];
            let result = client.run(&job, &CardTarget { workers, ..card });
            assert_eq!(result.err(), expected);
            assert_eq!(host.read_count.into_inner(), 1);
        });
        assert_eq!(
            *client.requests.lock().unwrap(),
            [Some(Partitioning::RoundRobin), Some(Partitioning::Broadcast)]
        );
    }
}

#[test]
fn pre_aggregated_training_rows_must_match_the_input() {
    let rows: String = (0..60_000).map(|x| format!("{x},{},{}\n", x % 7 == 0, x + 1)).collect();
    let table = "columns = { x = 'int', bad = 'boolean', cost = 'int' }\n[models.m]\n\
        kind = 'costing'\ntrain = 'SELECT cost, x, bad FROM t'\nlabel = 'bad'\ncost = 'cost'\nrounds = 2";
    let job = build_job(table, &format!("x,bad,cost\n{rows}"));
    let job = job.with_output("o", "a", "SELECT * FROM rules(m)");
    let run_with_count = |count| {
        let alter = |_, rows: &mut Batch| set_value(rows, (3, Type::Int), 5, Value::Int(count));
        let client = AlteredClient::new(&alter);
        let workers = &mut [NativeCard::new_worker(1)];
        let run = with_native_cards(memory_for_budget_kb(2000), workers, &mut |card| {
            client.run(&job, &card)
        });
        assert!(matches!(
            client.requests.lock().unwrap()[..],
            [Some(Partitioning::PreAggregated { .. })]
        ));
        run.map(audit_inputs)
    };
    assert_eq!(run_with_count(1), Ok(InputMatch::CommittedAndRead));
    assert_eq!(run_with_count(2), Ok(InputMatch::NotRead));
    assert_eq!(run_with_count(0), Err(JobError::Protocol));
    assert_eq!(run_with_count(-1), Err(JobError::Protocol));
}

#[test]
fn an_owner_cannot_forge_an_expression_that_a_guard_reads() {
    let sql = "SELECT CAST(id % 10 AS int) AS digit, owner FROM t";
    let job = build_job("columns = { id = 'bigint', owner = 'varchar(1)' }", "id,owner\n12,a\n");
    let get_digit = |job: &TestJob, ty| {
        let alter = |_, rows: &mut Batch| set_value(rows, (0, ty), 0, Value::Int(77));
        run_with_client(&AlteredClient::new(&alter), job, 0).unwrap().outputs[0]
            .1
            .get_number("digit")
    };
    let mut job = job.with_output("o", "a", sql);
    assert_eq!(get_digit(&job, Type::Int), 77.0);
    job.contract += "only_rows_of = ['owner']\n";
    assert_eq!(get_digit(&job, Type::BigInt), 7.0);
}

#[test]
fn owners_send_only_distinct_table_columns_to_guards() {
    let tables = "name = 'n'\nparties = ['a', 'b']\n[tables.t]\nfrom = ['a']\nmax_groups = 9\n\
        columns = { id = 'bigint', x = 'bigint', y = 'bigint' }\n";
    let output = |release: &str, sql: &str| {
        format!("[outputs.o]\nto = ['b']\nrelease = {release}\nsql = '{sql}'\n")
    };
    let min_group = "{ min_group = 5, of = 't.id' }";
    let model = "[models.m]\nkind = 'tree'\nlabel = 'big'\n\
        train = 'SELECT x > 0 AS positive, y > 9 AS big FROM t'\n";
    let sum = "SELECT x > 0, SUM(x + y) FROM t WHERE y > 0 GROUP BY 1";
    let check = "[checks]\nc = 'SELECT SUM(x + y) > 0 FROM t'\n";
    for (terms, is_raw) in [
        (output("'rows'", sum), false),
        (output(min_group, sum), true),
        (model.to_owned() + &output("'rows'", "SELECT * FROM rules(m)"), false),
        (model.to_owned() + &output(min_group, "SELECT * FROM rules(m)"), true),
        (check.to_owned() + &output("'rows'", "SELECT 1"), true),
    ] {
        let plan = compile(&Contract::parse(&format!("{tables}{terms}")).unwrap()).unwrap();
        let actual = plan.inputs.iter().all(|input| {
            let columns: Option<Vec<_>> = input.columns.iter().map(|e| e.as_column()).collect();
            input.grouping.is_none() && columns.is_some_and(|ids| ids.is_sorted_by(|a, b| a < b))
        });
        assert_eq!(actual, is_raw, "{terms}");
    }
}

#[test]
fn a_row_checksum_ignores_the_order_of_rows_and_nothing_else() {
    let table =
        "columns = { s = 'varchar(2)', t = 'varchar(2)', n = 'bigint', d = 'decimal(30,0)' }";
    let get_checksums = |rows: &str| {
        let job = build_job(table, &format!("s,t,n,d\n{rows}"));
        let job = job.with_output("o", "a", "SELECT * FROM t");
        let mut inputs = run_with_client(&AlteredClient::new(&|_, _| ()), &job, 0).unwrap().inputs;
        inputs.compute_checksum(0, &[1; 16], &ChecksumMethod::Rows).unwrap()
    };
    let expected = get_checksums("ab,c,0,1\nd,e,2,3\n");
    assert_eq!(get_checksums("d,e,2,3\nab,c,0,1\n"), expected);
    for rows in [
        "a,bc,0,1\nd,e,2,3\n",
        "ab,c,,1\nd,e,2,3\n",
        "ab,c,0,3\nd,e,2,1\n",
        "ab,e,0,1\nd,c,2,3\n",
        "ab,c,0,1\nd,e,2,3\nd,e,2,3\n",
    ] {
        assert_ne!(get_checksums(rows), expected, "{rows}");
    }
}
