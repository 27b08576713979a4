//! Interoperability of the certificates, the handshake and the records with OpenSSL.

use std::fs;
use std::io::Write;
use std::os::unix::net::UnixListener;
use std::process::{Command, Stdio};

use rsa::pkcs8::DecodePrivateKey;
use strongroom_crypto::authority::ManufacturerKey;
use strongroom_crypto::keys::{self, PartyKey};
use strongroom_crypto::tls::{self, TlsError, TlsServer, TlsSessionError};
use strongroom_protocol::link::PAGE_BYTES;
use tempfile::TempDir;

use crate::pipe::{SocketTransport, make_card, make_pipe};

/// A temporary directory with the card's chain as `firmware.pem`, `device.pem` and `factory.pem`.
struct OpensslFixture(TempDir);

impl OpensslFixture {
    /// `None` where OpenSSL is not installed, which CI does not allow.
    fn new() -> Option<Self> {
        if Command::new("openssl").arg("version").output().is_err() {
            assert!(!std::env::var("CI").is_ok_and(|ci| ci == "true"), "CI needs openssl");
            // Unlike `eprintln!`, this is shown when the test passes.
            std::io::stderr().write_all(b"skipped: openssl is not installed\n").unwrap();
            return None;
        }
        let fixture = Self(TempDir::new().unwrap());
        let (card, root) =
            (make_card(), ManufacturerKey::derive_ephemeral(&[1; 32]).issue_root_certificate());
        let [firmware, device] = card.chain();
        for (name, der) in [("firmware", firmware), ("device", device), ("factory", &root)] {
            fs::write(fixture.0.path().join(name), der).unwrap();
            fixture.run(&format!("x509 -inform der -in {name} -out {name}.pem"));
        }
        Some(fixture)
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new("openssl");
        command.current_dir(&self.0).args(arguments.split_whitespace());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn run(&self, arguments: &str) -> Vec<u8> {
        let output = self.command(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    /// Starts `s_client`, and returns it with the card's end of its connection.
    fn client(&self, arguments: &str) -> (std::process::Child, SocketTransport) {
        let listener = UnixListener::bind(self.0.path().join("card")).unwrap();
        let common = "s_client -unix card -quiet -CAfile factory.pem -verify_return_error";
        let client = self.command(&format!("{common} {arguments}")).spawn().unwrap();
        (client, SocketTransport(listener.accept().unwrap().0))
    }
}

#[test]
fn the_chain_verifies_and_names_the_firmware() {
    let Some(fixture) = OpensslFixture::new() else { return };
    let output = fixture.run(
        "verify -x509_strict -check_ss_sig -purpose sslserver -CAfile factory.pem \
         -untrusted device.pem firmware.pem",
    );
    assert_eq!(output, b"firmware.pem: OK\n");
    let fields = String::from_utf8(fixture.run("asn1parse -in firmware.pem")).unwrap();
    assert!(fields.contains(":2.25.330376141479840595349197697835785213950\n"), "{fields}");
    let attestation = format!(":302F0201010420{}0C08656D756C61746564\n", "02".repeat(32));
    assert!(fields.contains(&attestation), "{fields}");
}

#[test]
fn s_client_exchanges_pages_with_the_card_and_chacha20_is_preferred() {
    let aes = "TLS_AES_128_GCM_SHA256";
    let chacha = "TLS_CHACHA20_POLY1305_SHA256";
    exchange_pages(chacha, chacha);
    exchange_pages(aes, aes);
    exchange_pages(&format!("{aes}:{chacha}"), chacha);
}

fn exchange_pages(offered: &str, chosen: &str) {
    let Some(fixture) = OpensslFixture::new() else { return };
    fixture.run("req -x509 -newkey ed25519 -nodes -subj /CN=bank -keyout key.pem -out party.pem");
    let public = fixture.run("pkey -in key.pem -pubout -outform der");
    // Listing another group first makes the card send a HelloRetryRequest.
    let (mut client, mut transport) = fixture.client(&format!(
        "-cert party.pem -key key.pem -groups P-256:X25519 -brief -ciphersuites {offered}"
    ));
    let (mut session, party) =
        TlsServer::new(&make_card(), &[4; 32]).accept(&mut transport).unwrap();
    assert_eq!(party, Some(public));

    client.stdin.as_mut().unwrap().write_all(&[b'p'; PAGE_BYTES]).unwrap();
    assert_eq!(*session.read_page(&mut transport).unwrap(), [b'p'; PAGE_BYTES]);
    session.write_page(&mut transport, &[b'c'; PAGE_BYTES]).unwrap();
    session.close(&mut transport).unwrap();
    session.expect_close(&mut transport).unwrap();
    let output = client.wait_with_output().unwrap();
    assert_eq!(output.stdout, [b'c'; PAGE_BYTES]);
    let summary = String::from_utf8_lossy(&output.stderr);
    assert!(summary.contains(&format!("Ciphersuite: {chosen}")), "{summary}");
}

#[test]
fn s_client_without_a_certificate_verifies_the_chain_and_proves_no_key() {
    let Some(fixture) = OpensslFixture::new() else { return };
    let (client, mut transport) = fixture.client("-brief");
    let (mut session, party) =
        TlsServer::new(&make_card(), &[4; 32]).accept(&mut transport).unwrap();
    assert_eq!(party, None);
    session.close(&mut transport).unwrap();
    let output = client.wait_with_output().unwrap();
    let summary = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && summary.contains("Verification: OK"), "{summary}");
}

/// Returns the key that the card authenticated for `s_client`, and OpenSSL's encoding of the key in
/// `key.pem`.
fn get_authenticated_key(
    fixture: &OpensslFixture,
    arguments: &str,
) -> (Result<Option<Vec<u8>>, String>, Vec<u8>) {
    let (mut client, mut transport) =
        fixture.client(&format!("-cert party.pem -key key.pem {arguments}"));
    let accepted = TlsServer::new(&make_card(), &[4; 32]).accept(&mut transport);
    drop(transport);
    client.wait().unwrap();
    let party = accepted.map(|(_, party)| party).map_err(|error| error.to_string());
    (party, fixture.run("pkey -in key.pem -pubout -outform der"))
}

#[test]
fn s_client_proves_an_rsa_key_whoever_signed_its_certificate() {
    let request = "req -nodes -subj /CN=bank -keyout key.pem";
    for commands in [
        vec![format!("{request} -x509 -newkey rsa:2048 -out party.pem")],
        vec![format!(
            "{request} -x509 -newkey rsa:4096 -sigopt rsa_padding_mode:pss -out party.pem"
        )],
        vec![
            "req -x509 -nodes -subj /CN=ca -newkey ec -pkeyopt group:P-256 -keyout ca.key -out ca"
                .into(),
            format!("{request} -newkey rsa:2056 -out request"),
            "x509 -req -in request -CA ca -CAkey ca.key -out party.pem".into(),
        ],
    ] {
        let Some(fixture) = OpensslFixture::new() else { return };
        commands.iter().for_each(|command| drop(fixture.run(command)));
        let (party, public) = get_authenticated_key(&fixture, "");
        assert_eq!(party, Ok(Some(public)), "{commands:?}");
    }
}

#[test]
fn s_client_cannot_prove_a_short_rsa_key_or_an_ec_key() {
    for (key, expected) in [
        ("rsa:1024", Err(TlsError::KeyNotProven.to_string())),
        ("ec -pkeyopt group:P-256", Ok(None)),
    ] {
        let Some(fixture) = OpensslFixture::new() else { return };
        fixture.run(&format!(
            "req -x509 -newkey {key} -nodes -subj /CN=a -keyout key.pem -out party.pem"
        ));
        assert_eq!(get_authenticated_key(&fixture, "-cipher DEFAULT@SECLEVEL=0").0, expected);
    }
}

fn generate_rsa_key(fixture: &OpensslFixture) -> PartyKey {
    fixture.run("genpkey -algorithm rsa -pkeyopt bits:3072 -out key.pem");
    let pem = fs::read_to_string(fixture.0.path().join("key.pem")).unwrap();
    PartyKey::from_rsa(rsa::PrivateKey::from_pkcs8_pem(&pem).unwrap()).unwrap()
}

#[test]
fn a_party_proves_its_rsa_key() {
    let Some(fixture) = OpensslFixture::new() else { return };
    let key = generate_rsa_key(&fixture);
    let (mut party_end, mut card_end) = make_pipe();
    let accept =
        std::thread::spawn(move || TlsServer::new(&make_card(), &[4; 32]).accept(&mut card_end));
    tls::connect(&mut party_end, &key, &make_card().attestation(), &[5; 32]).unwrap();
    let public = fixture.run("pkey -in key.pem -pubout -outform der");
    assert_eq!(accept.join().unwrap().unwrap().1, Some(public));
}

#[test]
fn dgst_and_a_party_accept_each_others_rsa_signatures() {
    let Some(fixture) = OpensslFixture::new() else { return };
    let key = generate_rsa_key(&fixture);
    let signed = [*b"Strongroom party signature, v1.\0", keys::sha256(&[b"contract"])];
    fs::write(fixture.0.path().join("signed"), signed.as_flattened()).unwrap();
    fs::write(fixture.0.path().join("ours"), key.sign(b"contract")).unwrap();
    let dgst = |salt: u8, action| {
        let padding = format!("-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:{salt}");
        fixture.run(&format!("dgst -sha256 {padding} {action} signed"))
    };
    assert_eq!(dgst(32, "-prverify key.pem -signature ours"), b"Verified OK\n");
    let openssl_signature = dgst(32, "-sign key.pem");
    assert!(keys::verify(&key.public(), b"contract", &openssl_signature));
    assert!(!keys::verify(&key.public(), b"contract.", &openssl_signature));
    assert!(!keys::verify(&key.public(), b"contract", &dgst(20, "-sign key.pem")));
}

#[test]
fn clients_outside_the_profile_are_rejected() {
    for (arguments, reason) in [
        ("-tls1_2", "incompatible"),
        ("-ciphersuites TLS_AES_256_GCM_SHA384", "incompatible"),
        ("-groups P-256", "incompatible"),
    ] {
        let Some(fixture) = OpensslFixture::new() else { return };
        let (mut client, mut transport) = fixture.client(arguments);
        let error = TlsServer::new(&make_card(), &[4; 32]).accept(&mut transport).unwrap_err();
        assert!(error.to_string().contains(reason), "{arguments}: {error}");
        drop(transport);
        assert!(!client.wait().unwrap().success());
    }
}

#[test]
fn non_page_record_is_rejected() {
    let Some(fixture) = OpensslFixture::new() else { return };
    fixture.run("req -x509 -newkey ed25519 -nodes -subj /CN=bank -keyout key.pem -out party.pem");
    let (mut client, mut transport) = fixture.client("-cert party.pem -key key.pem -groups X25519");
    let (mut session, _) = TlsServer::new(&make_card(), &[4; 32]).accept(&mut transport).unwrap();
    // The same length and contents as a close, but of another type.
    client.stdin.as_mut().unwrap().write_all(&[1, 0]).unwrap();
    let error = session.expect_close(&mut transport).unwrap_err();
    assert!(matches!(error, TlsSessionError::Tls(TlsError::ProtocolViolation(_))), "{error}");
    drop(transport);
    client.wait().unwrap();
}

#[test]
fn handshake_with_too_many_records_is_rejected() {
    let Some(fixture) = OpensslFixture::new() else { return };
    fixture.run(&format!(
        "req -x509 -newkey ed25519 -nodes -subj /CN=bank -keyout key.pem -out party.pem \
         -addext nsComment={}",
        "x".repeat(4000)
    ));
    let (mut client, mut transport) =
        fixture.client("-cert party.pem -key key.pem -max_send_frag 512");
    let error = TlsServer::new(&make_card(), &[4; 32]).accept(&mut transport).unwrap_err();
    assert!(error.to_string().ends_with("too many records"), "{error}");
    drop(transport);
    client.wait().unwrap();
}
