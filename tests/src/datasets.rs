//! Loaders for the public data sets, in their publishers' layouts.

use std::fs::File;
use std::path::Path;

/// Reads the gzipped text file at `path`.
pub fn read_gzip(path: &Path) -> String {
    let text = File::open(path).map(flate2::read::GzDecoder::new).and_then(std::io::read_to_string);
    text.unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
}

/// Typed columns, and rows of text in which an empty cell is NULL.
#[derive(Clone)]
pub struct TestDataset {
    pub columns: Vec<(String, &'static str)>,
    pub rows: Vec<Vec<String>>,
}

impl TestDataset {
    /// Parses CSV with a header and no quoting. Every column gets the type `ty`.
    fn parse(text: &str, ty: &'static str) -> TestDataset {
        let mut lines = text.lines().map(|line| Vec::from_iter(line.split(',').map(String::from)));
        let header = lines.next().unwrap_or_default();
        TestDataset {
            columns: header.into_iter().map(|name| (name, ty)).collect(),
            rows: lines.collect(),
        }
    }

    pub fn get_header(&self) -> Vec<(&str, &str)> {
        self.columns.iter().map(|(name, ty)| (&name[..], *ty)).collect()
    }

    pub fn get_cells(&self) -> Vec<Vec<&str>> {
        self.rows.iter().map(|row| row.iter().map(|cell| &cell[..]).collect()).collect()
    }

    fn get_column_index(&self, name: &str) -> usize {
        self.columns.iter().position(|column| column.0 == name).expect(name)
    }

    /// Keeps the columns whose name and type satisfy `predicate`.
    pub fn select_columns(mut self, predicate: impl Fn(&str, &str) -> bool) -> TestDataset {
        let is_selected = Vec::from_iter(self.columns.iter().map(|(name, ty)| predicate(name, ty)));
        for row in &mut self.rows {
            let mut is_selected = is_selected.iter();
            row.retain(|_| is_selected.next() == Some(&true));
        }
        self.columns.retain(|(name, ty)| predicate(name, ty));
        self
    }

    /// Appends a column whose values are `compute` applied to `source_column`.
    pub fn derive_column(
        mut self,
        (name, ty): (&str, &'static str),
        source_column: &str,
        compute: impl Fn(&str) -> String,
    ) -> TestDataset {
        let index = self.get_column_index(source_column);
        self.rows.iter_mut().for_each(|row| row.push(compute(&row[index])));
        self.columns.push((name.into(), ty));
        self
    }
}

pub const INTEGER_TYPE: &str = "int";
const CATEGORY_TYPE: &str = "varchar(26)";

const ADULT_COLUMNS: [(&str, &str); 15] = [
    ("age", INTEGER_TYPE),
    ("workclass", CATEGORY_TYPE),
    ("weight", INTEGER_TYPE),
    ("education", CATEGORY_TYPE),
    ("years", INTEGER_TYPE),
    ("marital", CATEGORY_TYPE),
    ("occupation", CATEGORY_TYPE),
    ("relationship", CATEGORY_TYPE),
    ("race", CATEGORY_TYPE),
    ("sex", CATEGORY_TYPE),
    ("gain", INTEGER_TYPE),
    ("loss", INTEGER_TYPE),
    ("hours", INTEGER_TYPE),
    ("country", CATEGORY_TYPE),
    ("income", "varchar(5)"),
];

/// UCI Adult's training file and test file.
pub fn load_adult(directory: &Path) -> [TestDataset; 2] {
    let parse_cells = |line: &str| {
        line.trim_end_matches('.').split(", ").map(|cell| cell.trim_matches('?').into()).collect()
    };
    ["adult.data.gz", "adult.test.gz"].map(|name| TestDataset {
        columns: ADULT_COLUMNS.map(|(name, ty)| (name.into(), ty)).into(),
        rows: read_gzip(&directory.join(name))
            .lines()
            .filter(|line| line.contains(','))
            .map(parse_cells)
            .collect(),
    })
}

/// Loads the KDD Cup 1998 sample's 40 numeric features and `gift`, which is NULL for non-donors.
pub fn load_donors(directory: &Path) -> TestDataset {
    const UNUSED_COLUMNS: [&str; 9] = [
        "donate",
        "id",
        "urbanicity",
        "ses",
        "cluster_code",
        "home_owner",
        "donor_gender",
        "overlay_source",
        "recency_status_96nk",
    ];
    let text = read_gzip(&directory.join("donor.csv.gz")).to_lowercase().replacen(
        "donation.amount",
        "gift",
        1,
    );
    TestDataset::parse(&text, "decimal(12,3)")
        .select_columns(|name, _| !UNUSED_COLUMNS.contains(&name))
}

/// One of the ODDS sets, whose `label` is 1 for an outlier.
pub fn load_outliers(directory: &Path, name: &str) -> TestDataset {
    let mut dataset =
        TestDataset::parse(&read_gzip(&directory.join(format!("{name}.csv.gz"))), "double");
    let label = dataset.get_column_index("label");
    dataset.columns[label].1 = INTEGER_TYPE;
    dataset
}

/// Loads a file with one basket or sequence per line.
pub fn load_transactions(path: &Path) -> Vec<Vec<u32>> {
    let parse_transaction =
        |line: &str| line.split_whitespace().map(|item| item.parse().unwrap()).collect();
    read_gzip(path).lines().map(parse_transaction).collect()
}
