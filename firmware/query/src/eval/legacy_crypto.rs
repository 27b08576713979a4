//! Decryption and MAC checks under a party's legacy key.

use super::{Operand, OperatorCall, hex};
use alloc::string::String;
use alloc::vec::Vec;
use strongroom_protocol::column::Column;
use strongroom_protocol::legacy::{
    BLOCK_BYTES, BlockDecryptor, DesBlock, KeySchedule, KeyedCall, KeyedFunction, MacVerifier,
    PlaintextEncoding,
};
use strongroom_protocol::message::DataError;

/// X9.9 keeps the first 32 bits of a MAC. Fewer could be guessed.
const MIN_MAC_BYTES: usize = 4;

pub(super) fn apply(call: OperatorCall, keyed: &KeyedCall, args: &[Operand]) -> Column {
    use KeyedFunction::{DecryptCbc, DecryptEcb};
    match (keyed.function, &keyed.schedule) {
        (DecryptEcb(plaintext) | DecryptCbc(plaintext), Some(KeySchedule::Cipher(key))) => {
            decrypt(call, &**key, plaintext, args)
        }
        (DecryptEcb(_) | DecryptCbc(_), _) => {
            call.map_rows_to_text(&mut |_, _| Err(DataError::KeyOutsideCard))
        }
        (_, Some(KeySchedule::Mac(key))) => verify_mac(call, &**key, args),
        _ => call.map_rows(&mut |_| Err(DataError::KeyOutsideCard)),
    }
}

fn decrypt(
    call: OperatorCall,
    key: &dyn BlockDecryptor,
    plaintext: PlaintextEncoding,
    args: &[Operand],
) -> Column {
    let mut bytes = Vec::new();
    call.map_rows_to_text(&mut |row, output| {
        let iv = args.get(1).map(|iv| {
            hex::decode(iv.get_text(row), &mut bytes)?;
            DesBlock::try_from(&bytes[..]).map_err(|_| DataError::InvalidHex)
        });
        hex::decode(args[0].get_text(row), &mut bytes)?;
        let (blocks, []) = bytes.as_chunks_mut() else { return Err(DataError::InvalidHex) };
        key.decrypt(iv.transpose()?.as_ref(), blocks);
        // Invalid padding and invalid UTF-8 are the same error, which limits its use as a padding
        // oracle.
        write_plaintext(&bytes, plaintext, output).ok_or(DataError::Undecryptable)
    })
}

fn write_plaintext(bytes: &[u8], plaintext: PlaintextEncoding, output: &mut String) -> Option<()> {
    let padding = match plaintext {
        PlaintextEncoding::Hex => {
            hex::encode(bytes, output);
            return Some(());
        }
        PlaintextEncoding::Zeros => bytes.iter().rev().take_while(|&&byte| byte == 0).count(),
        PlaintextEncoding::Pkcs5 => {
            let last: &DesBlock = bytes.last_chunk()?;
            let count = last[BLOCK_BYTES - 1];
            let padding = &last[BLOCK_BYTES.checked_sub(count.into())?..];
            if count == 0 || padding.iter().any(|&byte| byte != count) {
                return None;
            }
            padding.len()
        }
    };
    let text = str::from_utf8(&bytes[..bytes.len() - padding]).ok()?;
    (!text.contains('\0')).then(|| output.push_str(text))
}

fn verify_mac(call: OperatorCall, key: &dyn MacVerifier, args: &[Operand]) -> Column {
    let mut mac = Vec::new();
    call.map_rows(&mut |row| {
        hex::decode(args[1].get_text(row), &mut mac)?;
        if !(MIN_MAC_BYTES..=BLOCK_BYTES).contains(&mac.len()) {
            return Err(DataError::InvalidHex);
        }
        Ok(key.verify(args[0].get_text(row).as_bytes(), &mac).into())
    })
}
