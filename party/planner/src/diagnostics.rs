//! Loads user-written files (contracts, source settings, PEM), and formats errors in them.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use serde::de::DeserializeOwned;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

/// The size limit of a document, after decoding to UTF-8.
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum DocumentError {
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: std::io::Error },
    #[error("{}: {message}", path.display())]
    Invalid { path: PathBuf, message: String },
}

/// Reads `path` as text and calls `parse` on it. Errors name the file.
pub fn load_document<T>(
    path: &Path,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, DocumentError> {
    let mut text = String::new();
    std::fs::File::open(path)
        .and_then(|file| decode_to_utf8(file).take(MAX_FILE_BYTES + 1).read_to_string(&mut text))
        .map_err(|source| DocumentError::Read { path: path.into(), source })?;
    let parsed = match text.len() as u64 {
        ..=MAX_FILE_BYTES => parse(&text),
        _ => Err(format!("it is longer than the limit of {} MB", MAX_FILE_BYTES >> 20)),
    };
    parsed.map_err(|message| DocumentError::Invalid { path: path.into(), message })
}

/// Decodes UTF-8, or UTF-16 with a byte-order mark, to UTF-8 with no byte-order mark.
pub fn decode_to_utf8(file: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file)
}

pub fn parse_toml<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    toml::from_str(text).map_err(|error| error.to_string().trim_end().into())
}

/// Formats `message` with its line and column, followed by the source line with the byte range
/// `span` underlined. Only the first line of a multi-line span is shown.
pub fn render_snippet(text: &str, span: Range<usize>, message: &str) -> String {
    let (before, after) = text.split_at(text.floor_char_boundary(span.start));
    let line_number = before.split('\n').count();
    let prefix = before.rsplit('\n').next().unwrap_or("");
    let column = prefix.chars().count() + 1;
    let rest = after.split('\n').next().unwrap_or("");
    let (marked, suffix) = rest.split_at(rest.ceil_char_boundary(span.len()));

    // The text may come from another party, so no control character may reach the terminal.
    let [prefix, marked, suffix] =
        [prefix, marked, suffix].map(|segment| segment.replace(char::is_control, " "));
    let snippet = Snippet::source(format!("{prefix}{marked}{suffix}"))
        .line_start(line_number)
        .annotation(AnnotationKind::Primary.span(prefix.len()..prefix.len() + marked.len()));
    let rendered = Renderer::plain().render(&[Group::with_level(Level::ERROR).element(snippet)]);
    format!("line {line_number}, column {column}: {message}\n{}", rendered.trim_end())
}

/// Returns a suffix for an error about the name `unknown`: the closest of `candidates` by edit
/// distance, or else a list of them if there are at most 20.
pub fn suggest_name<'a>(unknown: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let candidates: Vec<&str> = candidates.into_iter().collect();
    let distance = |name: &str| strsim::osa_distance(&unknown.to_lowercase(), &name.to_lowercase());
    match candidates.iter().min_by_key(|name| distance(name)) {
        Some(name) if distance(name) <= 1 + unknown.len() / 4 => {
            format!("; did you mean `{name}`?")
        }
        Some(_) if candidates.len() <= 20 => format!("; choose from `{}`", candidates.join("`, `")),
        _ => String::new(),
    }
}

/// Parses the PEM blocks in `text`, ignoring indentation and blank lines.
pub fn parse_pem_blocks(text: &str) -> Result<Vec<pem::Pem>, pem::PemError> {
    // `pem` treats everything before a blank line as headers.
    let lines: Vec<&str> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    pem::parse_many(lines.join("\n"))
}
