//! `strongroom card`.

use crate::arguments::TimeoutArgs;
use crate::display::Console;
use crate::error::{CommandError, CommandResult};
use crate::{CARD_IMAGES, FIRMWARE};
use serde_json::json;
use std::fs;
use std::num::NonZero;
use std::path::PathBuf;
use strongroom_boot::image::FirmwareVersion;
use strongroom_crypto::identity::measure;
use strongroom_sdk::Error;
use strongroom_sdk::card::{
    Board, CardKeys, CardServerEvent, CardServerOptions, FirmwareSource, FlashOptions,
    UpgradeError, certify_successor, flash_card, init_card, inspect_card, serve_card,
    sign_firmware, tamper_card,
};

#[derive(clap::Subcommand)]
pub enum CardCommand {
    /// Make a card, as its factory: the card makes its device key, and the factory certifies it
    Init(InitArgs),
    /// Sign firmware, as a card's owner, for somebody else to flash
    Sign(SignArgs),
    /// Load firmware that the card's owner has signed, unless that would lose models or outputs
    Flash(FlashArgs),
    /// Boot a card, and print its keys and its firmware's measurement
    Info(InfoArgs),
    /// Keep a card powered for `host serve`
    Serve(CardServeArgs),
    /// Erase a card's secrets for good, even while it is being served
    Tamper {
        /// The card's directory
        card: PathBuf,
    },
}

impl CardCommand {
    pub fn execute(self, console: &mut Console) -> CommandResult {
        match self {
            Self::Init(args) => args.execute(console),
            Self::Sign(args) => args.execute(console),
            Self::Flash(args) => args.execute(console),
            Self::Info(args) => args.execute(console),
            Self::Serve(args) => args.execute(console),
            Self::Tamper { card } => {
                let device_key = hex::encode(tamper_card(&card)?.device_key);
                console.print_line(format!("device key {device_key} is erased for good"));
                Ok(())
            }
        }
    }
}

#[derive(clap::Args)]
pub struct InitArgs {
    /// The card's directory, which must not exist yet
    card: PathBuf,
    /// The factory's private key; the card's directory never holds it
    #[arg(long, value_name = "FILE")]
    factory_key: PathBuf,
    /// The public key of the owner, who alone can sign the card's firmware
    #[arg(long, value_name = "FILE")]
    owner: PathBuf,
}

impl InitArgs {
    fn execute(&self, console: &Console) -> CommandResult {
        let device_key =
            hex::encode(init_card(CARD_IMAGES, &self.card, &self.factory_key, &self.owner)?);
        console.print_line(format!("{}: a card with device key {device_key}", self.card.display()));
        console.print_line("It has no firmware yet; load some with `strongroom card flash`.");
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct SignArgs {
    /// The owner's private key
    #[arg(long, value_name = "FILE")]
    owner_key: PathBuf,
    /// From 1 up; a card that has booted this version never boots a lower one
    #[arg(long, value_name = "N")]
    version: NonZero<u64>,
    /// An ELF file to sign, in place of this build's firmware
    #[arg(long, value_name = "FILE")]
    firmware: Option<PathBuf>,
    /// Where the signed image goes
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

impl SignArgs {
    fn execute(&self, console: &Console) -> CommandResult {
        let firmware = match &self.firmware {
            Some(path) => fs::read(path).map_err(Error::map_read(path))?,
            None => FIRMWARE.into(),
        };
        let release = sign_firmware(&firmware, self.version.get(), &self.owner_key, &self.out)?;
        console.print_line(format!("{}: {}", self.out.display(), describe_firmware(&release)));
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct FlashArgs {
    /// The card's directory
    card: PathBuf,
    #[command(flatten)]
    source: FirmwareSourceArgs,
    /// The --state directory of the card's host, which is only read [default: `state` beside CARD]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// A trainer's receipt.bin from a run that resealed models for the new firmware; repeatable
    #[arg(long, value_name = "FILE")]
    reseal_receipt: Vec<PathBuf>,
    /// Flash even if models or uncollected outputs become permanently unreadable
    #[arg(long)]
    discard_sealed_data: bool,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct FirmwareSourceArgs {
    /// An image from `card sign`
    #[arg(long, value_name = "FILE")]
    image: Option<PathBuf>,
    /// The owner's private key, to sign this build's firmware as the card's next version
    #[arg(long, value_name = "FILE")]
    owner_key: Option<PathBuf>,
}

impl FlashArgs {
    fn execute(&self, console: &Console) -> CommandResult {
        let source = match (&self.source.image, &self.source.owner_key) {
            (Some(path), _) => FirmwareSource::SignedImage(path),
            (_, Some(path)) => FirmwareSource::SignWithOwnerKey(path),
            (None, None) => unreachable!("clap requires --image or --owner-key"),
        };
        let options = FlashOptions {
            host_state_directory: self.state.clone(),
            reseal_receipt_paths: self.reseal_receipt.clone(),
            discard_sealed_data: self.discard_sealed_data,
        };
        let (release, report) =
            flash_card(CARD_IMAGES, &self.card, source, &options).map_err(add_flash_help)?;
        console.print_line(format!(
            "{}: booted {}",
            self.card.display(),
            describe_firmware(&release)
        ));
        for (old_id, new_id) in &report.resealed_models {
            let old_id = hex::encode(old_id);
            console.print_line(format!("Model {old_id} is now {}.", hex::encode(new_id)));
        }
        for data in &report.discarded {
            console.print_line(format!("Discarded: {data}"));
        }
        Ok(())
    }
}

/// Appends the commands and flags that resolve an [`UpgradeError`].
fn add_flash_help(error: Error) -> CommandError {
    const DISCARD_HELP: &str = "The card is unchanged. To flash it anyway, and lose such data \
        permanently, add --discard-sealed-data. docs/guides/upgrading.md has the procedure.";
    let help = match &error {
        Error::Upgrade(UpgradeError::DataLoss(_)) => {
            "For outputs: serve the card, and have each recipient run `join --collect RUN`.\n\
             For a model: serve the card, have its trainers run a contract with `reseal_for`, and \
             give one's receipt.bin with --reseal-receipt. Delete the file of an obsolete model."
        }
        Error::Upgrade(UpgradeError::StateUnreadable { .. } | UpgradeError::StateMismatch(_)) => {
            "Give the --state directory of its `host serve` with --state DIR, as a user that can \
             read it."
        }
        Error::Upgrade(UpgradeError::UnknownLedger) => {
            "Use a `strongroom` that is at least as new as the card's firmware."
        }
        _ => return error.into(),
    };
    CommandError::new(error.get_category(), format!("{error}\n{help}\n{DISCARD_HELP}"))
}

#[derive(clap::Args)]
pub struct InfoArgs {
    /// The card's directory
    card: PathBuf,
    /// Write the firmware's certificate and the device's, in PEM
    #[arg(long, value_name = "FILE")]
    chain: Option<PathBuf>,
    /// Make --chain that of a signed image which the card has yet to boot, for `reseal_for`
    #[arg(long, value_name = "FILE", requires = "chain")]
    image: Option<PathBuf>,
    /// Print only the [card] section of a contract for this card and firmware
    #[arg(long, conflicts_with = "chain")]
    contract: bool,
}

impl InfoArgs {
    fn execute(&self, console: &mut Console) -> CommandResult {
        if let (Some(image_path), Some(chain_path)) = (&self.image, &self.chain) {
            let (keys, release) =
                certify_successor(CARD_IMAGES, &self.card, image_path, chain_path)?;
            console.print_line(format!(
                "{}: for {}",
                chain_path.display(),
                describe_firmware(&release)
            ));
            set_card_fields(&keys, Some(&release), console);
            return Ok(());
        }
        let info = inspect_card(CARD_IMAGES, &self.card)?;
        let keys = info.keys;
        let firmware = info.firmware;
        set_card_fields(&keys, info.certificate_chain.is_ok().then_some(&firmware), console);
        if self.contract {
            info.certificate_chain.map_err(Error::from)?;
            console.print_line("[card] # emulated");
            console.print_line(format!("factory_key = \"{}\"", hex::encode(keys.factory_key)));
            console.print_line(format!("device_key = \"{}\"", hex::encode(keys.device_key)));
            console.print_line(format!("firmware = \"{}\"", hex::encode(firmware.measurement)));
            console.print_line(format!("firmware_version = {}", firmware.version));
            return Ok(());
        }

        let print_row = |name: &str, value: &str| console.print_line(format!("{name:12} {value}"));
        print_row("enclosure", "emulated");
        print_row("device key", &hex::encode(keys.device_key));
        print_row("factory key", &hex::encode(keys.factory_key));
        print_row("owner key", &hex::encode(keys.owner_key));
        if info.is_unflashed() && self.chain.is_none() {
            print_row("firmware", "none yet");
            return Ok(());
        }
        if let Err(error) = info.certificate_chain {
            return Err(Error::from(error).into());
        }
        let origin = if is_this_build(&firmware) { "this build's" } else { "not this build's" };
        print_row("firmware", origin);
        print_row("version", &firmware.version.to_string());
        print_row("slot", &format!("{:?}", info.slot));
        print_row("measurement", &hex::encode(firmware.measurement));
        if let Some(path) = &self.chain {
            info.write_chain(path)?;
        }
        Ok(())
    }
}

/// The JSON keys match those of a contract's `[card]` section.
fn set_card_fields(keys: &CardKeys, firmware: Option<&FirmwareVersion>, console: &mut Console) {
    console.set_fields(json!({
        "enclosure": "emulated",
        "device_key": hex::encode(keys.device_key),
        "factory_key": hex::encode(keys.factory_key),
        "owner_key": hex::encode(keys.owner_key),
        "firmware": firmware.map(|firmware| hex::encode(firmware.measurement)),
        "firmware_version": firmware.map(|firmware| firmware.version),
        "this_build": firmware.map(is_this_build),
    }));
}

fn is_this_build(firmware: &FirmwareVersion) -> bool {
    firmware.measurement == measure(FIRMWARE)
}

fn describe_firmware(firmware: &FirmwareVersion) -> String {
    format!("version {}, measurement {}", firmware.version, hex::encode(firmware.measurement))
}

#[derive(clap::Args)]
pub struct CardServeArgs {
    /// The card's directory
    card: PathBuf,
    /// Where the host connects, which only this user and the socket's group may [default: CARD.sock]
    #[arg(long, value_name = "SOCKET")]
    socket: Option<PathBuf>,
    /// bamboo, with a PCI link, or ref405ep, a real 405 with a serial link
    #[arg(long, default_value_t)]
    board: Board,
    #[command(flatten)]
    timeout: TimeoutArgs,
}

impl CardServeArgs {
    fn execute(self, console: &Console) -> CommandResult {
        let options = CardServerOptions {
            card_path: self.card,
            socket_path: self.socket,
            board: self.board,
            idle_timeout: self.timeout.get_idle_timeout(),
        };
        let Err(error) = serve_card(CARD_IMAGES, &options, &mut |event| {
            console.print_line(match event {
                CardServerEvent::Listening(path) => format!("listening on {}", path.display()),
                CardServerEvent::Restarting(error) => format!("restarting the card: {error}"),
                CardServerEvent::HostTimedOut => "the host has stalled; cutting the power".into(),
                CardServerEvent::CardFailed(error) => error.to_string(),
            })
        });
        Err(error.into())
    }
}
