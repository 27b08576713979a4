//! The checks that a card makes before a run, made here by each party.
//!
//! These are the first messages of every session, and none depends on any party's data. They bind
//! the sessions to one agreement and to one run of it.

use crate::mesh::Mesh;
use crate::{Error, generate_secret};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use strongroom_crypto::keys::verify;
use strongroom_party::{Signer, get_unix_time};
use strongroom_protocol::digest::{Hash, digest};
use strongroom_protocol::message::{decode, encode};
use strongroom_protocol::types::Value;

/// Incremented on any change to the messages between parties.
const VERSION: u16 = 1;

#[derive(Serialize, Deserialize)]
struct PeerHello {
    version: u16,
    /// The sender's signature on its agreement's id.
    signature: Vec<u8>,
    nonce: [u8; 32],
}

#[derive(Serialize, Deserialize)]
struct Confirmation {
    /// A digest of every party's `PeerHello`, as the sender received them. It covers all the
    /// nonces, so it is unique to this run.
    run_digest: Hash,
    parameters_digest: Hash,
    has_expired: bool,
}

/// Fails unless all parties signed the same agreement, received the same nonces and have the same
/// `parameters`. Each party validated its own parameters, so equality is sufficient.
///
/// Another party counts the run only after it has this party's confirmation. `is_run_requested` is
/// set before that is sent, and cleared if a confirmation makes every party reject the run.
pub fn confirm_run(
    mesh: &mut Mesh,
    signer: &Signer,
    parameters: &[Value],
    is_run_requested: &AtomicBool,
) -> Result<(), Error> {
    let terms = &signer.agreement.terms;
    let party_names = &signer.agreement.plan.parties;
    let agreement_id = signer.agreement.to_cover().id();
    let local_message = PeerHello {
        version: VERSION,
        signature: signer.signature.clone(),
        nonce: generate_secret()?,
    };
    let hellos = exchange_messages(mesh, &local_message, party_names)?;
    for ((hello, key), name) in hellos.iter().zip(&terms.party_keys).zip(party_names) {
        if hello.version != VERSION || !verify(key, &agreement_id, &hello.signature) {
            return Err(Error::OtherContract(name.clone()));
        }
    }

    let local_message = Confirmation {
        run_digest: digest("run", &hellos),
        parameters_digest: digest("parameters", &parameters),
        has_expired: get_unix_time() >= terms.expires,
    };
    is_run_requested.store(true, SeqCst);
    for (confirmation, name) in
        exchange_messages(mesh, &local_message, party_names)?.iter().zip(party_names)
    {
        let create_error = match confirmation {
            _ if confirmation.run_digest != local_message.run_digest => Error::OtherRun,
            _ if confirmation.has_expired => Error::Expired,
            _ if confirmation.parameters_digest != local_message.parameters_digest => {
                Error::Parameters
            }
            _ => continue,
        };
        is_run_requested.store(false, SeqCst);
        return Err(create_error(name.clone()));
    }
    Ok(())
}

fn exchange_messages<T: Serialize + DeserializeOwned>(
    mesh: &mut Mesh,
    local_message: &T,
    party_names: &[String],
) -> Result<Vec<T>, Error> {
    let decode_message = |(bytes, name): (Vec<u8>, &String)| {
        decode(&bytes).ok_or_else(|| Error::OtherContract(name.clone()))
    };
    mesh.all_gather(encode(local_message))?
        .into_iter()
        .zip(party_names)
        .map(decode_message)
        .collect()
}
