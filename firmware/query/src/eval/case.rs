//! Unicode's simple case mapping, which PostgreSQL uses under a libc locale. It maps each character
//! to one character regardless of context, so it preserves a text's length.

/// The digit 0 of each non-ASCII script (general category `Nd`) in Unicode 14. The other nine follow it.
const ZERO_DIGITS: [u32; 65] = [
    0x660, 0x6f0, 0x7c0, 0x966, 0x9e6, 0xa66, 0xae6, 0xb66, 0xbe6, 0xc66, 0xce6, 0xd66, 0xde6,
    0xe50, 0xed0, 0xf20, 0x1040, 0x1090, 0x17e0, 0x1810, 0x1946, 0x19d0, 0x1a80, 0x1a90, 0x1b50,
    0x1bb0, 0x1c40, 0x1c50, 0xa620, 0xa8d0, 0xa900, 0xa9d0, 0xa9f0, 0xaa50, 0xabf0, 0xff10,
    0x104a0, 0x10d30, 0x11066, 0x110f0, 0x11136, 0x111d0, 0x112f0, 0x11450, 0x114d0, 0x11650,
    0x116c0, 0x11730, 0x118e0, 0x11950, 0x11c50, 0x11d50, 0x11da0, 0x16a60, 0x16ac0, 0x16b50,
    0x1d7ce, 0x1d7d8, 0x1d7e2, 0x1d7ec, 0x1d7f6, 0x1e140, 0x1e2f0, 0x1e950, 0x1fbf0,
];

pub(super) fn to_uppercase(c: char) -> char {
    let mut full_mapping = c.to_uppercase();
    if full_mapping.len() == 1 {
        return full_mapping.next().unwrap_or(c);
    }
    // Of the characters whose full mapping expands, such as `ß`, only the Greek lower-case vowels
    // with an iota subscript have a simple mapping.
    let code = u32::from(c);
    let simple_mapping = match code {
        0x1f80..=0x1faf => code | 8,
        0x1fb3 | 0x1fc3 | 0x1ff3 => code + 9,
        _ => code,
    };
    char::from_u32(simple_mapping).unwrap_or(c)
}

/// Only the full mapping of `İ` expands, and it starts with the simple mapping.
pub(super) fn to_lowercase(c: char) -> char {
    c.to_lowercase().next().unwrap_or(c)
}

/// Whether `c` is a letter or a decimal digit. `char::is_alphanumeric` also accepts `²` and `½`.
pub(super) fn is_word_char(c: char) -> bool {
    if c.is_ascii() {
        return c.is_ascii_alphanumeric();
    }
    c.is_alphabetic() || ZERO_DIGITS.iter().any(|&zero| (zero..zero + 10).contains(&c.into()))
}
