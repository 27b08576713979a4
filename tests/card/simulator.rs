//! Injects a sample of the simulator's faults into the firmware, on a card with persistent state.

use crate::{STRONGROOM, list_sampled_boards};
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use strongroom::CARD_IMAGES;
use strongroom_protocol::attestation::Attestation;
use strongroom_qemu::{Board, StateDirectory};
use strongroom_sdk::card::EmulatedCard;
use strongroom_tests::simulator::{
    self, InjectionPoint, SimulatedFault, SimulatedHost, SimulatorScenario, serve_over_link,
};
use strongroom_tests::workspace::TestWorkspace;

struct QemuSimulatedCard {
    board: Board,
    directory: Arc<StateDirectory>,
    flash: PathBuf,
    /// The flash as it was before the last update.
    old_flash: Vec<u8>,
    card: Option<EmulatedCard>,
}

impl QemuSimulatedCard {
    fn new(workspace: &TestWorkspace, board: Board) -> QemuSimulatedCard {
        let path = workspace.get_path("card");
        let flash = path.join("flash");
        let update = "card flash card --owner-key owner.key";
        workspace.run(update).unwrap();
        let old_flash = fs::read(&flash).unwrap();
        workspace.run(update).unwrap();
        let directory = StateDirectory::open(&path).unwrap();
        let card = Some(EmulatedCard::boot(CARD_IMAGES, &directory, board).unwrap().0);
        QemuSimulatedCard { board, directory, flash, old_flash, card }
    }
}

impl simulator::SimulatedCard for QemuSimulatedCard {
    fn get_attestation(&self) -> Attestation {
        self.card.as_ref().unwrap().attestation
    }

    fn serve(&mut self, host: &mut SimulatedHost) {
        if host.is_flash_rolled_back() {
            self.card = None;
            let flash = fs::read(&self.flash).unwrap();
            fs::write(&self.flash, &self.old_flash).unwrap();
            let error = EmulatedCard::boot(CARD_IMAGES, &self.directory, self.board)
                .err()
                .expect("old flash booted");
            assert!(error.to_string().contains("rolled back"), "{error}");
            fs::write(&self.flash, flash).unwrap();
        } else {
            serve_over_link(&*self.card.as_ref().unwrap().link, host);
        }
        if host.is_powered_off() {
            self.card = None;
            host.record_ledger(&self.directory.read_ledger().unwrap());
        }
        self.card.get_or_insert_with(|| {
            EmulatedCard::boot(CARD_IMAGES, &self.directory, self.board).unwrap().0
        });
    }
}

#[test]
fn every_injected_fault_yields_correct_result_or_clean_error() {
    for (board, seed) in list_sampled_boards().into_iter().zip(0..) {
        let workspace = TestWorkspace::new(STRONGROOM);
        let mut card = QemuSimulatedCard::new(&workspace, board);
        let mut scenario = SimulatorScenario::new(&mut card, seed);
        // Key memory writes are not observable here. The serial link is too slow for every fault.
        let faults = SimulatedFault::ALL
            .iter()
            .filter(|fault| fault.get_injection_point() != InjectionPoint::LedgerWrite);
        for &fault in faults.step_by(if board == Board::default() { 1 } else { 6 }) {
            let outcome = (0..40).find_map(|_| scenario.inject_fault(fault));
            println!("{fault:?}: {:?}", outcome.expect("the fault was never injected"));
        }
        scenario.verify_log();
    }
}
