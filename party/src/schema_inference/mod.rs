//! Infers table schemas from data, and renders them as a contract for `strongroom contract new`.

mod column;
mod names;
mod number;

use crate::source::{
    Cell, ColumnDescription, InferredFormat, NameIndex, Scan, Settings, Sink, Sought, SourceError,
    Supply, format_position,
};
use column::{ColumnProfile, make_candidate_fields};
use std::fmt::Write;
use strongroom_planner::{Contract, compile, sql};
use strongroom_protocol::types::Field;
use strongroom_protocol::validate::MAX_COLUMNS;

/// The number of notes in the error for a table with no usable column.
const MAX_QUOTED_NOTES: usize = 10;

/// A contract that is built one table at a time.
#[derive(Default)]
pub struct ContractTemplate {
    parties: Vec<String>,
    tables: String,
    outputs: String,
    /// Sources-file entries for the columns whose contract names do not match their source names.
    pub mappings: String,
    /// Ambiguities and how to resolve them. They can quote data, so they are for the data owner
    /// only.
    pub warnings: Vec<String>,
}

impl ContractTemplate {
    /// Scans all rows of `supply`, and declares `table`, owned by `party`, with the inferred column
    /// types.
    pub fn add_table(
        &mut self,
        table: &str,
        party: &str,
        supply: &Supply,
    ) -> Result<(), SourceError> {
        let settings_error = |problem| SourceError::Settings { table: table.into(), problem };
        let descriptions = supply.source.describe_columns()?;
        let is_readable = |column: &&ColumnDescription| {
            column.unreadable_reason.is_none() && !column.name.trim().is_empty()
        };
        let column_count = descriptions.iter().filter(is_readable).count();
        if column_count > MAX_COLUMNS {
            return Err(settings_error(format!(
                "its source has {column_count} columns, and the limit is {MAX_COLUMNS}; export fewer, \
                 or declare those that the contract needs by hand"
            )));
        }
        let name_index =
            NameIndex::new(&Vec::from_iter(descriptions.iter().map(|column| &column.name)));
        let mut notes = Vec::new();
        let columns = select_columns(&descriptions, &name_index, &supply.settings, &mut notes);
        let fields = infer_fields(&columns, supply, &mut notes, settings_error)?;
        if fields.is_empty() {
            notes.truncate(MAX_QUOTED_NOTES);
            let subject = if descriptions.len() == 1 {
                "its only column cannot"
            } else {
                "none of its columns can"
            };
            let causes: String = notes.iter().map(|note| format!("\n  {note}")).collect();
            return Err(settings_error(format!("{subject} be declared in a contract{causes}")));
        }
        self.warnings.extend(notes.iter().map(|note| format!("table `{table}`: {note}")));

        let mut declared = String::new();
        for (_, Field { name, ty, nullable }) in &fields {
            let constraint = if *nullable { "" } else { " not null" };
            _ = writeln!(declared, "{} = \"{ty}{constraint}\"", quote_toml_key(name));
        }
        let mapped = format_mappings(&fields, &descriptions, &name_index, &supply.settings);
        let name = quote_toml_key(table);
        let owner = quote_toml_string(party);
        _ = write!(
            self.tables,
            "\n[tables.{name}]\nfrom = [{owner}]\n\n[tables.{name}.columns]\n{declared}"
        );
        if !mapped.is_empty() {
            _ = write!(self.mappings, "[tables.{name}.columns]\n{mapped}");
        }
        let from = if names::to_sql_identifier(table) == table {
            table.into()
        } else {
            sql::quote_identifier(table)
        };
        _ = write!(
            self.outputs,
            "\n[outputs.{}]\nto = [{owner}]\nrelease = \"rows\"\nsql = {}\n",
            quote_toml_key(&format!("{table}_count")),
            quote_toml_string(&format!("SELECT COUNT(*) AS row_count FROM {from}"))
        );
        if !self.parties.contains(&owner) {
            self.parties.push(owner);
        }
        Ok(())
    }

    /// Returns the contract as TOML. Fails if a table name or party name is invalid.
    pub fn render(&self) -> Result<String, String> {
        let ContractTemplate { tables, outputs, .. } = self;
        let text = format!(
            "name = \"draft\"\nparties = [{}]\n{tables}\n\
             # Each owner gets only the count of its own rows. Put the real outputs in their place.{outputs}",
            self.parties.join(", ")
        );
        compile(&Contract::parse(&text)?).map_err(|error| error.to_string())?;
        Ok(text)
    }
}

/// A source column that the draft tries to declare.
struct DraftColumn {
    /// Its index in the source.
    index: usize,
    contract_name: String,
    /// Its name in the source, or its position if that name is ambiguous.
    source_name: String,
}

/// Names the readable columns, and adds a note for each of the others.
fn select_columns(
    descriptions: &[ColumnDescription],
    name_index: &NameIndex,
    settings: &Settings,
    notes: &mut Vec<String>,
) -> Vec<DraftColumn> {
    let mut columns = Vec::new();
    let contract_names = names::choose_names(descriptions, name_index, settings);
    for (index, (description, name)) in descriptions.iter().zip(contract_names).enumerate() {
        match (name, &description.unreadable_reason) {
            (None, _) => notes
                .push(format!("column {} is left out, since it has no name of its own", index + 1)),
            (Some(name), Some(reason)) => {
                notes.push(format!("column `{name}` is left out, since it {reason}"))
            }
            (Some(contract_name), None) => {
                if names::is_data_as_name(&description.name) {
                    notes.push(format!(
                        "column `{contract_name}` has a name in its source that looks like data, so the contract omits that name"
                    ));
                }
                let is_unique = name_index.find_matches(&description.name) == [index];
                let source_name =
                    if is_unique { description.name.clone() } else { format_position(index) };
                columns.push(DraftColumn { index, contract_name, source_name });
            }
        }
    }
    columns
}

/// Scans `columns`, and returns the source index and the field of each that has a type.
fn infer_fields(
    columns: &[DraftColumn],
    supply: &Supply,
    notes: &mut Vec<String>,
    make_settings_error: impl Fn(String) -> SourceError,
) -> Result<Vec<(usize, Field)>, SourceError> {
    let candidate_fields: Vec<_> =
        columns.iter().map(|column| make_candidate_fields(&column.contract_name)).collect();
    let profiles =
        candidate_fields.iter().map(|fields| ColumnProfile::new(fields, &supply.settings));
    let mut sink = ProfilingSink {
        profiles: profiles.collect::<Result<_, _>>().map_err(make_settings_error)?,
        is_blank: true,
    };
    let requested = columns.iter().zip(&candidate_fields).map(|(column, fields)| Sought {
        name: &column.source_name,
        field: &fields[0],
        wanted: true,
        verbatim: false,
    });
    if !columns.is_empty() {
        supply
            .source
            .scan(&Scan { columns: requested.collect(), filter: Vec::new() }, &mut sink)?;
    }
    let mut fields = Vec::new();
    for (column, profile) in columns.iter().zip(&sink.profiles) {
        notes.extend(
            profile
                .make_warning()
                .map(|warning| format!("column `{}` {warning}", column.contract_name)),
        );
        fields.extend(profile.infer_field().map(|field| (column.index, field)));
    }
    Ok(fields)
}

/// Returns the sources-file entries for those of `fields` that a run would not find by name.
fn format_mappings(
    fields: &[(usize, Field)],
    descriptions: &[ColumnDescription],
    name_index: &NameIndex,
    settings: &Settings,
) -> String {
    let names: Vec<&str> =
        fields.iter().map(|(_, field)| settings.get_source_name(&field.name)).collect();
    let resolved_indices = name_index.resolve_names(&names);
    let is_repeated = |index: usize| name_index.find_matches(&descriptions[index].name).len() > 1;
    // Mapping one column of a repeated name changes how the others resolve.
    let maps_repeated_names = fields
        .iter()
        .zip(&resolved_indices)
        .any(|(&(index, _), &resolved)| is_repeated(index) && resolved != Some(index));
    let mut mappings = String::new();
    for ((&(index, ref field), resolved), name) in fields.iter().zip(resolved_indices).zip(names) {
        let description = &descriptions[index];
        let needs_position = if description.is_positional {
            fields.len() < descriptions.len()
        } else {
            maps_repeated_names && is_repeated(index)
        };
        let key = quote_toml_key(&field.name);
        if needs_position && name != format_position(index) {
            _ = writeln!(mappings, "{key} = {}", index + 1);
        } else if !description.is_positional && resolved != Some(index) {
            _ = writeln!(mappings, "{key} = {}", quote_toml_string(&description.name));
        }
    }
    mappings
}

fn quote_toml_string(text: &str) -> String {
    toml::Value::from(text).to_string()
}

fn quote_toml_key(name: &str) -> String {
    let is_bare =
        !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b));
    if is_bare { name.into() } else { quote_toml_string(name) }
}

struct ProfilingSink<'a> {
    profiles: Vec<ColumnProfile<'a>>,
    /// Whether all fields of the current row so far are empty.
    is_blank: bool,
}

impl Sink for ProfilingSink<'_> {
    fn cell(&mut self, column: usize, cell: Cell) -> Result<(), String> {
        self.is_blank &= matches!(cell, Cell::Written([]));
        self.profiles[column].add_cell(cell)
    }

    fn expect(&mut self, column: usize, inferred_format: InferredFormat) {
        self.profiles[column].set_inferred_format(inferred_format);
    }

    /// A row of only empty fields, which spreadsheets often append, does not make any column
    /// nullable.
    fn end_row(&mut self) -> Result<(), SourceError> {
        let is_counted = !std::mem::replace(&mut self.is_blank, true) || self.profiles.len() == 1;
        self.profiles.iter_mut().for_each(|profile| profile.end_row(is_counted));
        Ok(())
    }
}
