//! The file formats for source data and results.

use serde::Deserialize;
use std::fmt;
use std::path::Path;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Format {
    /// Delimited text, with any separator.
    #[default]
    Csv,
    Parquet,
    JsonLines,
}

impl Format {
    pub const ALL: [Format; 3] = [Format::Csv, Format::Parquet, Format::JsonLines];

    /// The name of the file that holds an output in this format.
    pub fn file_name(self, output: &str) -> String {
        format!("{output}.{self}")
    }

    /// Infers the format from the extension of `path`, ignoring a trailing `.gz`.
    pub fn from_path(path: &Path) -> Option<Format> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        match name.trim_end_matches(".gz").rsplit_once('.')?.1 {
            "pq" | "parq" => Some(Format::Parquet),
            "ndjson" | "json" => Some(Format::JsonLines),
            "tsv" => Some(Format::Csv),
            extension => extension.parse().ok(),
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Format::Csv => "csv",
            Format::Parquet => "parquet",
            Format::JsonLines => "jsonl",
        })
    }
}

impl FromStr for Format {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Format, Self::Err> {
        let format = Format::ALL.into_iter().find(|f| name.eq_ignore_ascii_case(&f.to_string()));
        format.ok_or("the format must be csv, parquet or jsonl")
    }
}

impl TryFrom<String> for Format {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Format, Self::Error> {
        name.parse()
    }
}
