//! A native build of the card's logic, with a clock and key memory that tests control.

use crate::job::CardTarget;
use std::sync::{Arc, LazyLock};
use strongroom_crypto::authority::ManufacturerKey;
use strongroom_crypto::identity::{Identity, derive_device_public_key};
use strongroom_host_driver::link::create_in_process_link;
use strongroom_protocol::digest::digest;
use strongroom_protocol::wire::enclosure::{EnclosureServices, MAX_LEDGER_BYTES};

/// 2027-01-15 08:00 UTC.
pub const NOW: i64 = 1_800_000_000;

#[derive(Clone)]
pub struct NativeCard {
    pub identity: Arc<Identity>,
    pub now: i64,
    pub ledger: Vec<u8>,
    /// How many times the random source has been read.
    pub entropy_counter: u64,
}

impl Default for NativeCard {
    fn default() -> NativeCard {
        static IDENTITY: LazyLock<Arc<Identity>> =
            LazyLock::new(|| Arc::new(Identity::derive(&[1; 32], &[2; 32])));
        NativeCard { identity: IDENTITY.clone(), now: NOW, ledger: Vec::new(), entropy_counter: 0 }
    }
}

impl NativeCard {
    /// Creates worker card `worker_number`, with the default card's manufacturer and firmware.
    pub fn new_worker(worker_number: u8) -> NativeCard {
        NativeCard::from_factory(&[1; 32], &[2; 32], worker_number)
    }

    /// Creates a card certified by the throwaway manufacturer key derived from `factory_secret`.
    pub fn from_factory(
        factory_secret: &[u8; 32],
        firmware: &[u8; 32],
        worker_number: u8,
    ) -> NativeCard {
        let factory = ManufacturerKey::derive_ephemeral(factory_secret);
        let secret = &digest("worker", &worker_number);
        let certificate = factory.certify_device(&derive_device_public_key(secret));
        let identity = Identity::new(secret, &factory.public_key(), certificate, firmware, 1);
        NativeCard {
            identity: Arc::new(identity),
            entropy_counter: u64::from(worker_number) << 32,
            ..NativeCard::default()
        }
    }

    /// Serves one job on a thread while `run_job` executes. Closing the link simulates power loss.
    pub fn serve<T>(&mut self, memory: usize, run_job: impl FnOnce(CardTarget) -> T) -> T {
        let identity = self.identity.clone();
        let (link, mut host) = create_in_process_link();
        let attestation = &identity.attestation();
        std::thread::scope(|scope| {
            let card = std::thread::Builder::new().stack_size(16 << 20);
            card.spawn_scoped(scope, move || {
                strongroom_card::serve_job(&mut host, self, &identity, memory)
            })
            .unwrap();
            let link = link;
            run_job(CardTarget { link: &link, attestation, workers: &[] })
        })
    }
}

impl EnclosureServices for NativeCard {
    fn get_entropy(&mut self) -> [u8; 32] {
        self.entropy_counter += 1;
        digest("entropy", &self.entropy_counter)
    }

    fn get_time(&mut self) -> i64 {
        self.now
    }

    fn read_ledger(&mut self) -> Vec<u8> {
        self.ledger.clone()
    }

    fn write_ledger(&mut self, ledger: &[u8]) {
        assert!(ledger.len() <= MAX_LEDGER_BYTES);
        self.ledger = ledger.into();
    }
}
