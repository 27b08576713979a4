//! A signed image: a header, and then the firmware's ELF file, unchanged.

use strongroom_crypto::authority::FirmwareSigningKey;
use strongroom_crypto::identity::measure;
use strongroom_protocol::wire::enclosure::{FIRMWARE_ADDRESS, SLOT_BYTES};

use crate::fixed_layout::{read_field, write_fields};

pub const HEADER_BYTES: usize = SIGNED_BYTES + 64;
pub const MAX_FIRMWARE_BYTES: usize = SLOT_BYTES - HEADER_BYTES;

const SIGNED_BYTES: usize = 64;
const MAGIC: [u8; 16] = *b"Strongroom image";
const FORMAT_VERSION: u32 = 1;

/// A 32-bit, big-endian ELF file starts with these bytes, and has its entry point at this offset.
const ELF_MAGIC: &[u8] = b"\x7FELF\x01\x02";
const ELF_ENTRY_OFFSET: usize = 24;

/// Identifies one firmware release.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FirmwareVersion {
    /// The anti-rollback version, from 1. It is 0 on a card that has never booted firmware.
    pub version: u64,
    pub measurement: [u8; 32],
}

/// Why a card will not boot an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImageError {
    #[error("it is not a signed image in a known format; `card sign` makes one")]
    Format,
    #[error("it is not signed by the card's owner, whose key `card info` shows")]
    NotSigned,
    #[error("the card has run version {installed}, so other firmware needs a higher version")]
    Rollback { installed: u64 },
    #[error("it is truncated, or has changed since it was signed; get a new copy")]
    Corrupt,
    #[error("it is not an ELF file linked for the card, of at most {MAX_FIRMWARE_BYTES} bytes")]
    NotFirmware,
}

/// The header of a signed image. It is untrusted until [`verify`] succeeds.
#[derive(Clone, Copy, Debug)]
pub struct ImageHeader {
    pub firmware_version: FirmwareVersion,
    length: u32,
    signature: [u8; 64],
}

/// An image that has passed [`verify`].
#[derive(Clone, Copy, Debug)]
pub struct VerifiedImage<'a> {
    firmware_version: FirmwareVersion,
    firmware: &'a [u8],
    entry: usize,
}

impl ImageHeader {
    pub fn sign(
        owner: &FirmwareSigningKey,
        version: u64,
        firmware: &[u8],
    ) -> Result<Self, ImageError> {
        find_entry_point(firmware).ok_or(ImageError::NotFirmware)?;
        let firmware_version = FirmwareVersion { version, measurement: measure(firmware) };
        let mut header =
            Self { firmware_version, length: firmware.len() as u32, signature: [0; _] };
        header.signature = owner.sign(&header.to_bytes()[..SIGNED_BYTES]);
        Ok(header)
    }

    pub fn to_bytes(&self) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; _];
        write_fields(
            &mut bytes,
            &[
                &MAGIC,
                &FORMAT_VERSION.to_be_bytes(),
                &self.length.to_be_bytes(),
                &self.firmware_version.version.to_be_bytes(),
                &self.firmware_version.measurement,
                &self.signature,
            ],
        );
        bytes
    }

    /// Parses the header at the start of `image`, without checking its signature.
    pub fn parse(mut image: &[u8]) -> Option<Self> {
        let rest = &mut image;
        let is_known_format =
            read_field(rest)? == MAGIC && read_field(rest)? == FORMAT_VERSION.to_be_bytes();
        let length = u32::from_be_bytes(read_field(rest)?);
        let firmware_version = FirmwareVersion {
            version: u64::from_be_bytes(read_field(rest)?),
            measurement: read_field(rest)?,
        };
        let header = Self { firmware_version, length, signature: read_field(rest)? };
        (is_known_format && length as usize <= MAX_FIRMWARE_BYTES).then_some(header)
    }

    /// Returns the size of the header and the firmware, which is at most `SLOT_BYTES`.
    pub fn image_bytes(&self) -> usize {
        HEADER_BYTES + self.length as usize
    }
}

/// Verifies the image at the start of `bytes`. It must be signed by the key `owner`, and either
/// equal `installed` or have a higher version.
///
/// The signature covers the measurement, so one pass over the firmware both verifies and measures it.
pub fn verify<'a>(
    bytes: &'a [u8],
    owner: &[u8; 32],
    installed: &FirmwareVersion,
) -> Result<VerifiedImage<'a>, ImageError> {
    let header = ImageHeader::parse(bytes).ok_or(ImageError::Format)?;
    if !FirmwareSigningKey::verify(owner, &bytes[..SIGNED_BYTES], &header.signature) {
        return Err(ImageError::NotSigned);
    }
    let firmware_version = header.firmware_version;
    if firmware_version.version <= installed.version && firmware_version != *installed {
        return Err(ImageError::Rollback { installed: installed.version });
    }
    let firmware = bytes.get(HEADER_BYTES..header.image_bytes()).ok_or(ImageError::Corrupt)?;
    if measure(firmware) != firmware_version.measurement {
        return Err(ImageError::Corrupt);
    }
    let entry = find_entry_point(firmware).ok_or(ImageError::NotFirmware)?;
    Ok(VerifiedImage { firmware_version, firmware, entry })
}

impl<'a> VerifiedImage<'a> {
    pub fn firmware_version(&self) -> FirmwareVersion {
        self.firmware_version
    }

    /// The ELF file, of at most [`MAX_FIRMWARE_BYTES`].
    pub fn firmware(&self) -> &'a [u8] {
        self.firmware
    }

    /// The entry point. It is inside the file when that is loaded at [`FIRMWARE_ADDRESS`].
    pub fn entry(&self) -> usize {
        self.entry
    }
}

fn find_entry_point(firmware: &[u8]) -> Option<usize> {
    let entry = u32::from_be_bytes(*firmware.get(ELF_ENTRY_OFFSET..)?.first_chunk()?) as usize;
    let is_entry_in_file = entry.checked_sub(FIRMWARE_ADDRESS)? < firmware.len();
    let fits = firmware.len() <= MAX_FIRMWARE_BYTES;
    (firmware.starts_with(ELF_MAGIC) && is_entry_in_file && fits).then_some(entry)
}
