//! Strongroom as a library: what the `strongroom` command does, without argument parsing or printing.
//!
//! Each operation takes an options struct and returns an outcome struct or an [`Error`], which has
//! an [`ErrorCategory`]. Long operations report [`ProgressEvent`]s to a callback. The same calls
//! serve contracts with and without a card. All calls block.
//!
//! | Command | Call |
//! |---|---|
//! | `run` | [`run_locally`] |
//! | `join`, `join --collect`, `contract revoke` | [`PartyClient`] |
//! | `join --check` | [`DataChecker`] |
//! | `contract new`, `check`, `sign` | [`contract`] |
//! | `audit` | [`audit`] |
//! | `report` | [`report`] |
//! | `keygen` | [`keys`] |
//! | `card` | [`card`] |
//! | `host serve` | [`host`], with `strongroom_host_driver::Service` |
//!
//! This crate does not build the card's images. Only operations that start an emulated card need
//! them, as [`card::CardImages`], and only those need QEMU.
//!
//! # Running a job on one machine
//!
//! [`run_locally`] acts as every party and as the host, with throwaway keys and the real protocols.
//!
//! ```
//! use std::fs;
//! use strongroom_sdk::{InputOptions, LocalRunOptions, OutputOptions, TableLocation, run_locally};
//!
//! let directory = tempfile::tempdir()?;
//! let path = |name: &str| directory.path().join(name);
//! fs::write(path("customers.csv"), "id\n1\n2\n3\n")?;
//! fs::write(path("accounts.csv"), "id\n2\n3\n4\n")?;
//! fs::write(
//!     path("overlap.toml"),
//!     r#"
//!     name = "overlap"
//!     parties = ["shop", "bank"]
//!     tables.customers = { from = ["shop"], columns = { id = "int not null" } }
//!     tables.accounts = { from = ["bank"], columns = { id = "int not null" } }
//!
//!     [outputs.overlap]
//!     to = ["shop"]
//!     release = "rows"
//!     sql = "SELECT COUNT(*) AS n FROM customers JOIN accounts USING (id)"
//!     "#,
//! )?;
//!
//! let tables = vec![
//!     TableLocation::new("customers", path("customers.csv")),
//!     TableLocation::new("accounts", path("accounts.csv")),
//! ];
//! let options = LocalRunOptions {
//!     contract_path: path("overlap.toml"),
//!     inputs: InputOptions { tables, ..InputOptions::default() },
//!     outputs: OutputOptions::new(path("out")),
//!     // To run on an emulated card, leave this out and set `card.launcher`.
//!     disable_card: true,
//!     ..LocalRunOptions::default()
//! };
//! let outcome = run_locally(&options, &|_event| ())?;
//! outcome.require_success()?;
//!
//! let csv = fs::read_to_string(&outcome.results.files[0].path)?;
//! assert_eq!(Vec::from_iter(csv.lines()), ["n", "2"]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Signing a contract and joining a run
//!
//! Each party does this on its own machine. The host needs every party's signature file first.
//!
//! ```no_run
//! use std::path::Path;
//! use std::time::Duration;
//! use strongroom_sdk::contract::sign_contract;
//! use strongroom_sdk::{
//!     ErrorCategory, HostOptions, InputOptions, JoinOptions, OutputOptions, PartyClient,
//!     ProgressEvent, TableLocation,
//! };
//!
//! let contract_path = Path::new("overlap.toml");
//! let key_path = Path::new("shop.key");
//! let signed = sign_contract(contract_path, key_path)?;
//! println!("send {} to the host's operator", signed.signature_path.display());
//!
//! let client = PartyClient::load(contract_path, key_path, HostOptions::new("192.0.2.1:7405"))?;
//! let tables = vec![TableLocation::new("customers", "customers.csv")];
//! let options = JoinOptions {
//!     inputs: InputOptions { tables, ..InputOptions::default() },
//!     outputs: OutputOptions::new("out"),
//!     peer_timeout: Duration::from_secs(900),
//! };
//! match client.join(&options, &|event: ProgressEvent| eprintln!("{event:?}")) {
//!     Ok(outcome) => {
//!         for file in &outcome.results.files {
//!             println!("{}: {} rows", file.path.display(), file.row_count);
//!         }
//!         outcome.require_success()?;
//!     }
//!     Err(error) if error.get_category() == ErrorCategory::Connection => eprintln!("retry later"),
//!     Err(error) => return Err(error.into()),
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Auditing a run
//!
//! ```no_run
//! use strongroom_sdk::audit::{AuditOptions, run_audit};
//!
//! let options = AuditOptions {
//!     contract_path: "overlap.toml".into(),
//!     log_path: Some("receipts.log".into()),
//!     result_directories: vec!["out/shop".into()],
//!     inputs: None,
//! };
//! for results in run_audit(&options, &mut |_step| ())?.results {
//!     println!("{} is from run {}", results.directory.display(), results.run);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod atomic_file;
pub mod audit;
pub mod card;
mod client;
pub mod contract;
mod databases;
mod error;
mod error_category;
pub mod host;
mod inputs;
pub mod keys;
pub mod local_job;
mod local_run;
mod outputs;
mod progress;
pub mod report;

pub use client::{
    DataCheckOutcome, DataChecker, HostOptions, InputSummary, JoinOptions, JoinOutcome,
    PartyClient, PartyIdentity,
};
pub use error::{CardFeature, Error};
pub use error_category::ErrorCategory;
pub use inputs::{InputOptions, TableLocation, open_table};
pub use local_run::{
    LocalCardOptions, LocalRunOptions, LocalRunOutcome, RunStatistics, run_locally,
};
pub use outputs::{JobResults, OutputOptions, ResultFile, ResultNote, StoredModelId};
pub use progress::{ProgressCallback, ProgressEvent};
pub use strongroom_party::Format;
pub use strongroom_party::session::RunStatus;
