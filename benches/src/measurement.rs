//! A measured value, its reference value, and whether it meets its target.

use serde_json::{Value, json};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MeasurementUnit {
    Seconds,
    Instructions,
    InstructionsPerRow,
    Percent,
    MillionCzk,
}

impl MeasurementUnit {
    fn get_name(self) -> &'static str {
        match self {
            MeasurementUnit::Seconds => "s",
            MeasurementUnit::Instructions => "instructions",
            MeasurementUnit::InstructionsPerRow => "instructions a row",
            MeasurementUnit::Percent => "%",
            MeasurementUnit::MillionCzk => "M CZK",
        }
    }

    fn format_value(self, value: f64) -> String {
        let name = self.get_name();
        match self {
            MeasurementUnit::Seconds if value < 1.0 => format!("{value:.3} {name}"),
            MeasurementUnit::Seconds | MeasurementUnit::MillionCzk => format!("{value:.2} {name}"),
            MeasurementUnit::Instructions => format!("{:.0} M {name}", value / 1e6),
            MeasurementUnit::InstructionsPerRow => format!("{value:.1} {name}"),
            MeasurementUnit::Percent => format!("{value:.0}{name}"),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum PerformanceTarget {
    AtMost(f64),
    /// At least this factor faster than the reference.
    Faster(f64),
    /// At most this factor times the reference.
    Within(f64),
    /// At most the factor times the reference, plus the second value in seconds.
    WithinPlus(f64, f64),
}

impl PerformanceTarget {
    /// Returns the largest value that meets the target.
    fn get_limit(self, reference: Option<f64>) -> Option<f64> {
        Some(match self {
            PerformanceTarget::AtMost(limit) => limit,
            PerformanceTarget::Faster(factor) => reference? / factor,
            PerformanceTarget::Within(factor) => reference? * factor,
            PerformanceTarget::WithinPlus(factor, seconds) => reference? * factor + seconds,
        })
    }

    fn format_with_unit(self, unit: MeasurementUnit) -> String {
        match self {
            PerformanceTarget::AtMost(limit) => format!("at most {}", unit.format_value(limit)),
            PerformanceTarget::Faster(factor) => format!("{factor}× faster"),
            PerformanceTarget::Within(factor) => format!("within {factor}×"),
            PerformanceTarget::WithinPlus(factor, seconds) => {
                format!("within {factor}× plus {seconds} s")
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TargetStatus {
    Met,
    Missed,
    /// A baseline, server or data set is not installed.
    Absent,
    /// A result was wrong, or a step failed.
    Failed,
}

impl TargetStatus {
    pub const ALL: [TargetStatus; 4] =
        [TargetStatus::Met, TargetStatus::Missed, TargetStatus::Absent, TargetStatus::Failed];
}

impl fmt::Display for TargetStatus {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Measurement {
    pub case_name: String,
    description: String,
    value: Option<(f64, MeasurementUnit)>,
    /// The name and value to compare with, in the same unit.
    reference: Option<(String, f64)>,
    target: Option<PerformanceTarget>,
    status_override: Option<TargetStatus>,
    notes: Vec<String>,
}

impl Measurement {
    pub const HEADER: &str = "| case | work | Strongroom | reference | ratio | target | verdict | notes |\n\
                              |---|---|---|---|---|---|---|---|";

    pub fn new(description: impl Into<String>, value: f64, unit: MeasurementUnit) -> Measurement {
        Measurement {
            description: description.into(),
            value: Some((value, unit)),
            ..Measurement::default()
        }
    }

    pub fn with_reference(self, name: impl Into<String>, value: f64) -> Measurement {
        Measurement { reference: Some((name.into(), value)), ..self }
    }

    pub fn with_target(self, target: PerformanceTarget) -> Measurement {
        Measurement { target: Some(target), ..self }
    }

    pub fn with_note(mut self, note: impl Into<String>) -> Measurement {
        self.notes.extend(Some(note.into()).filter(|note| !note.is_empty()));
        self
    }

    pub fn with_missing_dependency(self, install_hint: &str) -> Measurement {
        Measurement { status_override: Some(TargetStatus::Absent), ..self }.with_note(install_hint)
    }

    pub fn from_failure(message: &str) -> Measurement {
        Measurement { status_override: Some(TargetStatus::Failed), ..Measurement::default() }
            .with_note(message)
    }

    /// Returns `None` for a measurement with no target.
    pub fn get_status(&self) -> Option<TargetStatus> {
        let is_met = || Some(self.value?.0 <= self.get_limit()?);
        self.status_override
            .or(is_met().map(|met| if met { TargetStatus::Met } else { TargetStatus::Missed }))
    }

    fn get_reference_value(&self) -> Option<f64> {
        self.reference.as_ref().map(|(_, value)| *value)
    }

    fn get_limit(&self) -> Option<f64> {
        self.target?.get_limit(self.get_reference_value())
    }

    /// Returns the value divided by the reference, for times and instruction counts.
    fn get_ratio(&self) -> Option<f64> {
        let (actual, unit) = self.value?;
        let reference_value = self.get_reference_value()?;
        (!matches!(unit, MeasurementUnit::Percent | MeasurementUnit::MillionCzk))
            .then_some(actual / reference_value)
    }

    fn format_target(&self) -> Option<String> {
        Some(self.target?.format_with_unit(self.value?.1))
    }

    pub fn to_json(&self) -> Value {
        json!({
            "case": self.case_name,
            "work": self.description,
            "value": self.value.map(|(value, _)| value),
            "unit": self.value.map(|(_, unit)| unit.get_name()),
            "beside": self.reference.as_ref().map(|(name, value)| json!({ "name": name, "value": value })),
            "ratio": self.get_ratio(),
            "target": self.format_target(),
            "limit": self.get_limit(),
            "verdict": self.get_status().map(|status| status.to_string()),
            "notes": self.notes,
        })
    }
}

/// A line of a Markdown table.
impl fmt::Display for Measurement {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let reference = self.reference.as_ref().zip(self.value);
        let cells = [
            Some(self.case_name.clone()),
            Some(self.description.clone()),
            self.value.map(|(value, unit)| unit.format_value(value)),
            reference
                .map(|((name, value), (_, unit))| format!("{name}: {}", unit.format_value(*value))),
            self.get_ratio().map(|ratio| format!("{ratio:.*}", if ratio < 0.1 { 3 } else { 2 })),
            self.format_target(),
            self.get_status().map(|status| status.to_string()),
            Some(self.notes.join("; ")),
        ];
        let cells =
            cells.map(|cell| cell.unwrap_or_default().replace('\n', " ").replace('|', "\\|"));
        write!(formatter, "| {} |", cells.join(" | "))
    }
}
