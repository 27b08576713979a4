//! `strongroom keygen`.

use crate::display::Console;
use crate::error::CommandResult;
use std::path::PathBuf;
use strongroom_sdk::Error;
use strongroom_sdk::keys::{KeyAlgorithm, create_disguise_secret, generate_key_pair};

#[derive(clap::Args)]
pub struct KeygenArgs {
    /// The files' path, without .key or .pub
    #[arg(required_unless_present = "disguise_secret")]
    name: Option<PathBuf>,
    /// Make a 3072-bit RSA key in place of an Ed25519 key; only a party can use one
    #[arg(long)]
    rsa: bool,
    /// Make the secret for randomized response in place of a key pair, in FILE or the default file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["name", "rsa"])]
    disguise_secret: Option<Option<PathBuf>>,
}

impl KeygenArgs {
    pub fn execute(self, console: &Console) -> CommandResult {
        let Some(base_path) = &self.name else {
            let path = create_disguise_secret(self.disguise_secret.flatten().as_deref())
                .map_err(Error::from)?;
            console.print_line(format!(
                "{}: the disguise secret; back it up, and use it wherever this data is sent from",
                path.display()
            ));
            return Ok(());
        };
        let algorithm = if self.rsa { KeyAlgorithm::Rsa3072 } else { KeyAlgorithm::Ed25519 };
        let files = generate_key_pair(base_path, algorithm)?;
        let private_path = files.private_key_path.display();
        let public_path = files.public_key_path.display();
        console.print_line(format!("{private_path}: the private key; keep it to yourself"));
        console.print_line(format!("{public_path}: the public key, {}", files.fingerprint));
        if let Some(key) = files.ed25519_public_key {
            console.print_line(format!(
                "as a factory's or an owner's key, `card info` shows it as {}",
                hex::encode(key)
            ));
        }
        Ok(())
    }
}
