//! A whole job over the second TLS suite, with `openssl s_client` carrying the party's pages.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::net::UnixListener;
use std::process::{Command, Stdio};
use strongroom_crypto::keys::PartyKey;
use strongroom_host_driver::{self as host, Options, Party};
use strongroom_party::source::{Settings, Supply};
use strongroom_party::{Contract, Inputs, compile};
use strongroom_protocol::block::BlockLayout;
use strongroom_protocol::link::PAGE_BYTES;
use strongroom_protocol::message::{self, CardMessage, RunInputs, SessionCommand, SessionHello};
use strongroom_protocol::receipt::Salted;
use strongroom_protocol::types::Value;
use strongroom_sdk::local_job::LocalJob;
use strongroom_tests::job::{CARD_MEMORY, with_native_card};
use strongroom_tests::{TestJob, skip_test};

const CONTRACT: &str = r#"
name = "sum"
parties = ["bank"]
tables.t = { from = ["bank"], columns = { n = "int" } }
"#;

const SEED: [u8; 32] = [7; 32];

/// What comes before an Ed25519 seed in PKCS #8.
const PKCS8: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

#[test]
fn a_party_with_only_aes_gcm_completes_a_job() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name| directory.path().join(name);
    let openssl = |arguments: &str| {
        let mut command = Command::new("openssl");
        command.current_dir(&directory).args(arguments.split_whitespace());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    };
    fs::write(path("key"), [PKCS8, &SEED].concat()).unwrap();
    let certify = "req -x509 -new -subj /CN=bank -key key -keyform der -out party.pem";
    let Ok(certified) = openssl(certify).output() else {
        return skip_test("openssl is not installed");
    };
    assert!(certified.status.success(), "{}", String::from_utf8_lossy(&certified.stderr));

    let job = TestJob::new(CONTRACT).with_output("o", "bank", "SELECT SUM(DISTINCT n) FROM t");
    let job = job.with_csv("t", "n\n40\n2\n40\n");
    let contract = Contract::parse(&job.contract).unwrap();
    let plan = compile(&contract).unwrap();
    let file = Supply::file(job.get_path("t").into(), Settings::default());
    let mut inputs = Inputs::prepare(&plan, &[], 0, |_| &file).unwrap();

    with_native_card(CARD_MEMORY, |card| {
        let key = PartyKey::from_seed(&SEED);
        let mut local_run = LocalJob::new(&contract, &plan, &[], card.attestation).unwrap();
        let (_, mut agreement) = local_run.signers.remove(0);
        agreement.terms.party_keys = vec![key.public()];
        let hello = SessionHello {
            signature: key.sign(&agreement.to_cover().id()),
            agreement: message::encode(&agreement),
            command: SessionCommand::Run(RunInputs {
                parameters: Vec::new(),
                legacy_keys: Vec::new(),
                sizes: inputs.sizes.clone(),
                input: Salted { salt: [0; 32], value: inputs.digest() },
                failure: None,
            }),
        };
        // The card requests the input once, so all of the party's messages can be written in
        // advance.
        let mut requests = File::create(path("said")).unwrap();
        message::write(&hello, |page| requests.write_all(page)).unwrap();
        message::write(&inputs.get_statuses(), |page| requests.write_all(page)).unwrap();
        let (rows, pages) = inputs.open(0).unwrap().unwrap();
        std::io::copy(&mut rows.take(u64::from(pages) * PAGE_BYTES as u64), &mut requests).unwrap();

        let listener = UnixListener::bind(path("card")).unwrap();
        let mut client = openssl(
            "s_client -unix card -quiet -cert party.pem -key key -keyform der -groups X25519 \
             -max_send_frag 8192 -ciphersuites TLS_AES_128_GCM_SHA256",
        );
        client.stdin(File::open(path("said")).unwrap());
        let mut client = client.stdout(File::create(path("heard")).unwrap()).spawn().unwrap();
        let party = Party::new(listener.accept().unwrap().0);
        host::relay(card.link, &[party], Options::default()).unwrap();
        client.wait().unwrap();
    });

    let mut responses = File::open(path("heard")).unwrap();
    let mut page = |buffer: &mut Vec<u8>| {
        (&mut responses).take(PAGE_BYTES as u64).read_to_end(buffer).map(drop)
    };
    assert_eq!(message::read(&mut page).unwrap(), Some(CardMessage::Started { run: 1 }));
    assert_eq!(message::read(&mut page).unwrap(), Some(CardMessage::SendInputStatuses));
    assert_eq!(message::read(&mut page).unwrap(), Some(CardMessage::SendInput { input: 0 }));
    let Some(CardMessage::ReleaseWithReport(release)) = message::read(&mut page).unwrap() else {
        panic!("the card released nothing");
    };
    let outputs = release.1.outputs.value;
    let layout =
        BlockLayout::new(&plan.outputs[0].query.get_attributes(), outputs[0].text_capacity);
    let mut block = Vec::new();
    page(&mut block).unwrap();
    assert_eq!(layout.decode(&block).unwrap().columns[0].value(0), Value::Int(42));
}
