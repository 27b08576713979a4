//! Layout of plain-text sections.

/// A title and the lines beneath it. A section without lines is omitted.
pub(super) type Section = (String, Vec<String>);

pub(super) fn join_with_commas(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

/// Returns "a", "a and b", or "a, b and c".
pub(super) fn join_with_and(items: &[String]) -> String {
    match items {
        [initial @ .., last] if !initial.is_empty() => format!("{} and {last}", initial.join(", ")),
        _ => items.concat(),
    }
}

/// Returns "1 row" or "2 rows".
pub(super) fn format_count(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(super) fn indent_lines(lines: Vec<String>) -> Vec<String> {
    lines.into_iter().map(|line| format!("  {line}")).collect()
}

/// Returns `title`, followed by `lines` indented beneath it.
pub(super) fn nest_lines(title: String, lines: Vec<String>) -> Vec<String> {
    [vec![title], indent_lines(lines)].concat()
}

pub(super) fn render_sections(sections: impl IntoIterator<Item = Section>) -> String {
    let render = |(title, lines)| {
        let lines = nest_lines(title, lines);
        lines.iter().map(|line| escape_controls(line)).collect::<Vec<_>>().join("\n")
    };
    let nonempty = sections.into_iter().filter(|(_, lines)| !lines.is_empty());
    nonempty.map(render).collect::<Vec<_>>().join("\n\n")
}

/// Escapes the characters with which a contract's author could add, erase or reorder lines on a
/// signer's terminal: control characters, line separators and bidirectional overrides.
pub(super) fn escape_controls(line: &str) -> String {
    let mut escaped = String::with_capacity(line.len());
    for character in line.chars() {
        let is_layout_control =
            matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if is_layout_control || (character.is_control() && character != '\t') {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}
