//! Parties' certificates, keys and signatures, and sealed pages.

use crate::input::{UnstructuredExt, generate_random_seeds};
use crate::tls::{CARD, PARTY};
use crate::{FuzzTarget, run_with_heap_limit};
use arbitrary::Unstructured;
use strongroom_crypto::cipher::Gcm;
use strongroom_crypto::keys::{PartyPublicKey, verify};
use strongroom_crypto::seal::{PageKey, SEALED_BYTES};
use strongroom_crypto::tls::get_certificate_key;
use strongroom_protocol::link::{PAGE_BYTES, SpillId};

const MESSAGE: &[u8] = b"an agreement";

pub const CERTIFICATE: FuzzTarget = FuzzTarget {
    name: "certificate",
    run: |input| {
        let certificate = input.into();
        let Ok(key) = get_certificate_key(&certificate) else { return false };
        assert!(input.windows(key.len()).any(|bytes| bytes == key));
        assert!(
            get_certificate_key(&[input, &[0]].concat().into()).is_err(),
            "a certificate with trailing bytes was accepted"
        );
        true
    },
    seeds: |_| CARD.chain().map(Vec::from).into(),
};

/// A 2048-bit RSA public key with a pseudorandom modulus, and so no known private key.
fn create_rsa_public_key() -> Vec<u8> {
    let der_prefix =
        b"\x30\x82\x01\x22\x30\x0d\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x01\x05\x00\
        \x03\x82\x01\x0f\x00\x30\x82\x01\x0a\x02\x82\x01\x01\x00";
    [&der_prefix[..], &[0xff], &generate_random_seeds(1, 254)[0], b"\x01\x02\x03\x01\x00\x01"]
        .concat()
}

/// The input is a length-prefixed public key, then a signature.
pub const SIGNATURE: FuzzTarget = FuzzTarget {
    name: "signature",
    run: |input| {
        let mut input = Unstructured::new(input);
        let length = input.read_index(2048);
        let key = input.read_up_to(length);
        let signature = input.take_rest();
        let verified = run_with_heap_limit(64 << 10, || verify(key, MESSAGE, signature));
        assert_eq!(verified, key == PARTY.public() && signature == PARTY.sign(MESSAGE));
        verified
    },
    seeds: |_| {
        let seed = |(key, signature): (Vec<u8>, Vec<u8>)| {
            assert!(PartyPublicKey::parse(&key).is_ok());
            [&(key.len() as u16).to_be_bytes()[..], &key, &signature].concat()
        };
        [(PARTY.public(), PARTY.sign(MESSAGE)), (create_rsa_public_key(), vec![1; 256])]
            .map(seed)
            .into()
    },
};

/// The input is the spill id and page index at which a stored page is read, then bits to flip in
/// it. The same bytes are also opened as an AES-GCM record, which Strongroom's own client never
/// sends.
pub const SEALED: FuzzTarget = FuzzTarget {
    name: "sealed",
    run: |input| {
        assert_eq!(Gcm::new(&[1; 16]).open(&[2; 12], &[], &mut input.to_vec()), None);

        let mut input = Unstructured::new(input);
        let key = PageKey::new(&[1; 32]);
        let mut sealed = [9; SEALED_BYTES];
        key.seal(SpillId(0), 0, &mut sealed);
        let [spill, page_index] = [(); 2].map(|()| u32::from_be_bytes(input.read_array()));
        let index = input.read_index(SEALED_BYTES);
        let mut read = sealed;
        read[index..].iter_mut().zip(input.take_rest()).for_each(|(byte, bits)| *byte ^= bits);
        let is_authentic = (spill, page_index, read) == (0, 0, sealed);
        assert_eq!(key.open(SpillId(spill), page_index, &mut read).is_ok(), is_authentic);
        assert_eq!(read[..PAGE_BYTES] == [9; PAGE_BYTES], is_authentic);
        is_authentic
    },
    seeds: |_| [vec![vec![0; 20]], generate_random_seeds(1, 40)].concat(),
};
