//! What the host observes on the link to an emulated card, and the effect of corrupting it.

use crate::{list_boards, list_files, list_sampled_boards};
use std::sync::{Arc, Mutex};
use strongroom::CARD_IMAGES;
use strongroom_qemu::{Board, EnclosureError};
use strongroom_sdk::card::{CardLauncher, EmulatedCard, LaunchOptions};
use strongroom_sdk::{
    InputOptions, LocalCardOptions, LocalRunOptions, OutputOptions, TableLocation, run_locally,
};
use strongroom_tests::TextTable;
use strongroom_tests::fault_injection::{
    FaultInjectingLink, FrameCorruption, FrameDirection, InjectedFault, LinkCapture,
};

const CONTRACT: &str = r#"
name = "planted"
parties = ["a", "b"]
tables.people = { from = ["a"], columns = { id = "int not null", name = "varchar(20)" } }
tables.sums = { from = ["b"], columns = { id = "int not null", amount = "bigint" } }
outputs.first = { to = ["a"], release = "rows", sql = "SELECT name, amount FROM people JOIN sums USING (id)" }
outputs.second = { to = ["b"], release = "rows", sql = "SELECT COUNT(*) FROM people JOIN sums USING (id)" }
"#;

const CANARY_NAME: &str = "Zebulon Quixote";
const CANARY_AMOUNT: i64 = 0x1122_3344_5566_7788;

/// Runs the job as `strongroom run` does, with `fault` injected into the link. Returns the first
/// output, the files written, and the captured traffic.
fn run_with_fault(
    board: Board,
    fault: Option<InjectedFault>,
) -> (Result<TextTable, String>, Vec<String>, LinkCapture) {
    let directory = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| {
        std::fs::write(directory.path().join(name), text).unwrap();
        directory.path().join(name)
    };
    let people = write("people.csv", &format!("id,name\n1,{CANARY_NAME}\n2,Other\n"));
    let sums = write("sums.csv", &format!("id,amount\n1,{CANARY_AMOUNT}\n"));
    let launcher = FaultInjectingLauncher { fault, capture: Arc::default() };
    let tables = vec![TableLocation::new("people", people), TableLocation::new("sums", sums)];
    let options = LocalRunOptions {
        contract_path: write("contract.toml", CONTRACT),
        inputs: InputOptions { tables, ..InputOptions::default() },
        outputs: OutputOptions::new(directory.path().join("out")),
        card: LocalCardOptions {
            launcher: Some(&launcher),
            board: Some(board),
            ..LocalCardOptions::default()
        },
        ..LocalRunOptions::default()
    };
    let result = run_locally(&options, &|_| ()).and_then(|outcome| {
        outcome.require_success()?;
        Ok(TextTable::read(&outcome.results.files[0].path))
    });
    let capture = std::mem::take(&mut *launcher.capture.lock().unwrap());
    (result.map_err(|error| error.to_string()), list_files(&options.outputs.directory), capture)
}

struct FaultInjectingLauncher {
    fault: Option<InjectedFault>,
    capture: Arc<Mutex<LinkCapture>>,
}

impl CardLauncher for FaultInjectingLauncher {
    fn launch_card(&self, options: &LaunchOptions) -> Result<EmulatedCard, EnclosureError> {
        let card = CARD_IMAGES.launch_card(options)?;
        let capture = self.capture.clone();
        let link = FaultInjectingLink { link: card.link, fault: self.fault, capture };
        Ok(EmulatedCard { link: Box::new(link), ..card })
    }
}

#[test]
fn link_carries_no_plaintext_canary() {
    for board in list_boards() {
        let (result, files, capture) = run_with_fault(board, None);
        assert_eq!(result.unwrap().to_lines(), [format!("{CANARY_NAME},{CANARY_AMOUNT}")]);
        assert_eq!(files, ["a/first.csv", "a/receipt.bin", "b/receipt.bin", "b/second.csv"]);
        // Positive control: the search finds the header of a TLS record that holds a page.
        assert!(capture.contains(&[0x17, 3, 3, 0x20, 0x11]));
        let wide: Vec<u8> = CANARY_NAME.bytes().take(4).flat_map(|byte| [0, 0, byte]).collect();
        let digits = CANARY_AMOUNT.to_string();
        for canary in [
            &CANARY_NAME.as_bytes()[..7],
            &wide,
            &CANARY_AMOUNT.to_be_bytes(),
            &CANARY_AMOUNT.to_le_bytes(),
            digits.as_bytes(),
            b"planted",
        ] {
            assert!(!capture.contains(canary), "{canary:?} shows on {board}");
        }
    }
}

#[test]
fn corrupted_frame_fails_job_and_writes_no_file() {
    let (_, _, capture) = run_with_fault(Board::Bamboo, None);
    let mut rng = fastrand::Rng::with_seed(1);
    for board in list_sampled_boards() {
        for direction in [FrameDirection::ToCard, FrameDirection::FromCard] {
            let frame_count = capture.get_bodies(direction).len();
            // Frame 14 is input or stored output. The other follows the first party's last result.
            let frame_indices =
                if board == Board::Bamboo { vec![14, frame_count - 3] } else { vec![14] };
            for (frame, corruption) in frame_indices
                .into_iter()
                .flat_map(|frame| FrameCorruption::ALL.map(|corruption| (frame, corruption)))
            {
                let fault = InjectedFault {
                    direction,
                    frame_index: frame,
                    corruption,
                    byte_index: rng.usize(..),
                };
                let (result, files, _) = run_with_fault(board, Some(fault));
                assert!(result.is_err(), "{fault:?} on {board}");
                assert_eq!(files, [""; 0], "{fault:?} on {board}");
            }
        }
    }
}
