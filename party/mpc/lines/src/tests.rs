//! Tests the mesh through the real relay, without a job.

use crate::mesh::Mesh;
use crate::multiplexer::{RelayWriter, create_transports};
use crate::{Error, MAX_MESSAGE_BYTES};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;
use strongroom_crypto::keys::PartyKey;
use strongroom_host_driver::{Activity, Party, exchange};
use strongroom_paillier::Lines;
use strongroom_party::dial::HostStatusReader;
use strongroom_party::{Contract, Signer, compile};
use strongroom_protocol::agreement::Agreement;
use strongroom_protocol::link::PAGE_BYTES;
use strongroom_wire::admission::AbortReason;
use strongroom_wire::relay_frame::RelayFrame;

const CONTRACT: &str = "
name = 'lines'
parties = ['a', 'b', 'c']
tables.t = { from = ['a'], columns = { x = 'int' } }
outputs.o = { to = ['b'], release = 'rows', sql = 'SELECT COUNT(*) FROM t' }
";

/// Calls `run_party` at each of three parties, and then closes their sessions.
fn run_three_parties(run_party: impl Fn(&mut Mesh) + Sync) {
    let contract = Contract::parse(CONTRACT).unwrap();
    let keys = [1, 2, 3].map(|seed| PartyKey::from_seed(&[seed; 32]));
    let terms =
        contract.create_terms(Default::default(), keys.iter().map(PartyKey::public).collect());
    let agreement = &Agreement { terms, plan: compile(&contract).unwrap() };
    let listener = HostStatusReader {
        parties: &contract.parties,
        idle_timeout: Duration::ZERO,
        wait_timeout: Duration::ZERO,
    };
    thread::scope(|scope| {
        let host_connections = keys.map(|key| {
            let (party_stream, host) = UnixStream::pair().unwrap();
            let writer = RelayWriter::new(party_stream.try_clone().unwrap().into());
            let run_party = &run_party;
            let (demultiplexer, transports) = create_transports(&writer, 3);
            scope.spawn(move || {
                listener.read_until_closed(
                    party_stream,
                    |bytes| demultiplexer.dispatch_frame(&bytes),
                    |_| (),
                )
            });
            let party = scope.spawn(move || {
                let mut mesh =
                    Mesh::open(&Signer::new(key, agreement.clone()).unwrap(), transports)?;
                run_party(&mut mesh);
                mesh.close().map(|()| mesh.party())
            });
            scope.spawn(move || match party.join() {
                Ok(Ok(party)) => assert!(writer.write_frame(RelayFrame::Done(party)).is_ok()),
                _ => writer.socket.shutdown(Shutdown::Both).unwrap(),
            });
            Party::new(host)
        });
        exchange(&host_connections, &Activity::default(), None).unwrap();
    });
}

fn create_message(from: u16, length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8 ^ from as u8).collect()
}

#[test]
fn messages_of_any_length_arrive_intact_and_in_order() {
    let lengths =
        [0, 1, PAGE_BYTES - 5, PAGE_BYTES - 4, PAGE_BYTES - 3, 2 * PAGE_BYTES - 4, 99_999];
    run_three_parties(|mesh| {
        let local_party = mesh.party();
        lengths.iter().for_each(|&n| {
            mesh.send((local_party + 1) % 3, &create_message(local_party, n)).unwrap()
        });
        let from = (local_party + 2) % 3;
        lengths
            .iter()
            .for_each(|&n| assert!(mesh.receive(from).unwrap() == create_message(from, n)));
    });
}

#[test]
fn backpressure_on_one_peer_does_not_block_others() {
    const LONG: usize = 20 << 20;
    run_three_parties(|mesh| match mesh.party() {
        0 => {
            for from in [2, 1] {
                assert!(mesh.receive(from).unwrap() == create_message(from, LONG));
            }
        }
        local_party => mesh.send(0, &create_message(local_party, LONG)).unwrap(),
    });
}

#[test]
fn oversized_message_is_rejected() {
    run_three_parties(|mesh| {
        assert!(mesh.send((mesh.party() + 1) % 3, &vec![0; MAX_MESSAGE_BYTES + 1]).is_err());
        assert!(matches!(mesh.failure, Some(Error::TooLong(_))));
    });
}

#[test]
fn receive_queue_is_bounded() {
    let (demultiplexer, _transports) =
        create_transports(&RelayWriter::new(UnixStream::pair().unwrap().0.into()), 2);
    let frame = RelayFrame::Record(1, &[0; PAGE_BYTES]).encode();
    let accepted_count = (0..10_000).take_while(|_| demultiplexer.dispatch_frame(&frame)).count();
    assert_eq!((accepted_count * PAGE_BYTES) >> 20, 8);
    assert!(!demultiplexer.dispatch_frame(&RelayFrame::Record(2, &[]).encode()));
}

#[test]
fn relay_reports_misaddressed_frames_and_job_timeout() {
    let protocol_violation = AbortReason::PartyProtocolViolation(1);
    for (frame, limit, cause) in [
        (RelayFrame::Record(1, &[]), None, protocol_violation),
        (RelayFrame::WindowUpdate(2), None, protocol_violation),
        (RelayFrame::Done(0), None, protocol_violation),
        (RelayFrame::Heartbeat, Some(Duration::ZERO), AbortReason::JobTimeout),
    ] {
        let [(_first, a), (second, b)] = [(); 2].map(|()| UnixStream::pair().unwrap());
        let writer = RelayWriter::new(second.into());
        assert!(writer.write_frame(frame).is_ok());
        assert_eq!(exchange(&[a, b].map(Party::new), &Activity::default(), limit), Err(cause));
    }
}
