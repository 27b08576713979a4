//! Normalises email addresses. Dots and `+tags` are preserved, because their significance depends
//! on the provider.

/// Extracts and validates the address in `text`, which must be trimmed and in lower case.
pub(super) fn normalise_email(text: String) -> Result<String, &'static str> {
    let display_form = text.strip_suffix('>').and_then(|text| text.split_once('<'));
    let address = display_form.map_or(&text[..], |(_, address)| address.trim());
    let address = address.strip_prefix("mailto:").unwrap_or(address);
    let (mailbox, domain) = address.split_once('@').ok_or("it has no @")?;
    let has_other_address =
        |(name, _): (&str, _)| name.contains('@') && name.trim_matches([' ', '"']) != address;
    if domain.contains('@') || display_form.is_some_and(has_other_address) {
        return Err("it has more than one @");
    }
    let has_only = |part: &str, punctuation: &str| {
        part.chars().all(|c| c.is_ascii_alphanumeric() || !c.is_ascii() || punctuation.contains(c))
    };
    if mailbox.is_empty() || !has_only(mailbox, ".!#$%&'*+-/=?^_`{|}~") {
        return Err("what is before the @ is no mailbox's name");
    }
    if !domain.contains('.') || domain.split('.').any(str::is_empty) || !has_only(domain, ".-") {
        return Err("what is after the @ is no domain");
    }
    Ok(if address.len() == text.len() { text } else { address.into() })
}
