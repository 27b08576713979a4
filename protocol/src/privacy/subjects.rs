//! Proves that each row below a noisy aggregate derives from at most one subject.
//!
//! The engine gives every row above an [`Operator::PartitionBySubject`] a hidden subject number,
//! and adds it to the key of every join, grouping and window. So no such operator combines two
//! subjects, whatever its conditions are. What remains to prove is that every protected row is
//! assigned to its own subject, and that no operator emits a row that belongs to no subject.

use super::{PrivacyError, TableProtection};
use crate::expr::{ColumnId, Expr};
use crate::logical_plan::{JoinType, LogicalPlan, Operator, ScanSource};
use crate::plan::Plan;
use alloc::collections::BTreeSet;

/// What happens to a subject's contribution when some owners remove their rows of that subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Adjacency {
    /// The contribution disappears.
    Removal,
    /// Other rows of the subject can remain, so the contribution can change to any other.
    Replacement,
}

impl Adjacency {
    /// How many contributions differ between two adjacent inputs.
    pub(super) fn factor(self) -> f64 {
        if self == Adjacency::Removal { 1.0 } else { 2.0 }
    }
}

/// The owners of protected rows that an operator reads, as bit masks of parties.
#[derive(Clone, Copy, Default)]
struct OwnerMasks {
    all: u64,
    /// The owners that must have a row of a subject for that subject to appear in the result.
    required: u64,
    /// Whether a subject can have a row in the result without any protected row.
    is_optional: bool,
}

impl OwnerMasks {
    /// For rows that need a row of both inputs.
    fn and(self, other: OwnerMasks) -> OwnerMasks {
        OwnerMasks {
            all: self.all | other.all,
            required: self.required | other.required,
            is_optional: self.is_optional && other.is_optional,
        }
    }

    /// For rows that need a row of either input.
    fn or(self, other: OwnerMasks) -> OwnerMasks {
        OwnerMasks {
            all: self.all | other.all,
            required: self.required & other.required,
            is_optional: self.is_optional || other.is_optional,
        }
    }
}

const UNPROTECTED: OwnerMasks = OwnerMasks { all: 0, required: 0, is_optional: true };

/// Checks the queries of one output of a well-formed plan.
pub struct SubjectChecker<'a> {
    plan: &'a Plan,
    recipients: &'a [u16],
    /// The models that are trained in this run on unprotected rows alone.
    unprotected_models: BTreeSet<u16>,
}

impl<'a> SubjectChecker<'a> {
    pub fn new(plan: &'a Plan, recipients: &'a [u16]) -> SubjectChecker<'a> {
        let mut checker = SubjectChecker { plan, recipients, unprotected_models: BTreeSet::new() };
        for (model, index) in plan.models.iter().zip(0..) {
            if model.persistence.stored_model.is_none()
                && checker.is_unprotected(&model.training.root)
            {
                checker.unprotected_models.insert(index);
            }
        }
        checker
    }

    /// `Public` for every table whose rows need no protection from the recipients.
    pub fn get_protection(&self, table: u16) -> TableProtection {
        let table = usize::from(table);
        let declared = self.plan.privacy.as_ref().and_then(|policy| policy.tables.get(table));
        let is_recipients_table =
            self.recipients.len() == 1 && self.plan.tables[table].owners == self.recipients;
        match declared.copied().unwrap_or_default() {
            TableProtection::Undeclared if is_recipients_table => TableProtection::Public,
            declared => declared,
        }
    }

    pub fn is_unprotected_model(&self, model: u16) -> bool {
        self.unprotected_models.contains(&model)
    }

    /// Whether the result of `node` depends on protected rows only through noisy aggregates.
    pub fn is_unprotected(&self, node: &LogicalPlan) -> bool {
        self.is_unprotected_operator(&node.operator)
            && node.inputs.iter().all(|input| self.is_unprotected(input))
    }

    fn is_unprotected_operator(&self, operator: &Operator) -> bool {
        match *operator {
            Operator::Scan { source: ScanSource::Input(input), .. } => {
                let table = self.plan.inputs[usize::from(input)].table;
                self.get_protection(table) == TableProtection::Public
            }
            Operator::Scan {
                source:
                    ScanSource::ModelTable { model, .. } | ScanSource::CrossValidate { model, .. },
                ..
            }
            | Operator::Predict { model, .. } => self.is_unprotected_model(model),
            Operator::PartitionBySubject(_) => false,
            _ => true,
        }
    }

    /// Checks the rows of a noisy aggregate.
    pub fn check_rows(&self, rows: &LogicalPlan) -> Result<Adjacency, PrivacyError> {
        let owners = self.check_partitioned(rows)?;
        // The only recipient needs no protection against changes that it makes to its own rows.
        let exempt = if let [recipient] = self.recipients { 1 << recipient } else { 0 };
        let disappears = !owners.is_optional && owners.all & !exempt & !owners.required == 0;
        Ok(if disappears { Adjacency::Removal } else { Adjacency::Replacement })
    }

    /// Checks an operator whose rows have subject numbers.
    fn check_partitioned(&self, node: &LogicalPlan) -> Result<OwnerMasks, PrivacyError> {
        match (&node.operator, &node.inputs[..]) {
            // Any assignment of unprotected rows to subjects is independent of the protected rows.
            (Operator::PartitionBySubject(_), [input]) if self.is_unprotected(input) => {
                Ok(UNPROTECTED)
            }
            (Operator::PartitionBySubject(subject), [input]) => {
                self.check_row_wise(input, *subject)
            }
            (Operator::Filter(_) | Operator::Project(_) | Operator::Window(_), [input]) => {
                self.check_partitioned(input)
            }
            (Operator::Aggregate { keys, .. }, [input]) if !keys.is_empty() => {
                self.check_partitioned(input)
            }
            (Operator::Predict { model, .. }, [input]) if self.is_unprotected_model(*model) => {
                self.check_partitioned(input)
            }
            (Operator::Union(_), [first, rest @ ..]) => {
                rest.iter().try_fold(self.check_partitioned(first)?, |owners, input| {
                    Ok(owners.or(self.check_partitioned(input)?))
                })
            }
            (Operator::BinaryJoin(JoinType::Full, _), [left, right]) => {
                Ok(self.check_partitioned(left)?.or(self.check_partitioned(right)?))
            }
            // Each result row belongs to the subject of a left row, so the right side may be a
            // table that all subjects share.
            (Operator::Join(_) | Operator::BinaryJoin(..), [left, right]) => {
                let left = self.check_partitioned(left)?;
                if self.is_unprotected(right) {
                    return Ok(left);
                }
                let right = self.check_partitioned(right)?;
                Ok(match node.operator {
                    Operator::Join(_) | Operator::BinaryJoin(JoinType::Semi, _) => left.and(right),
                    _ => OwnerMasks { all: left.all | right.all, ..left },
                })
            }
            _ => Err(PrivacyError::MixedSubjects),
        }
    }

    /// Checks that each row of `node` derives from one protected row, and that `subject` is that
    /// row's privacy unit.
    fn check_row_wise(
        &self,
        node: &LogicalPlan,
        subject: ColumnId,
    ) -> Result<OwnerMasks, PrivacyError> {
        let error = PrivacyError::WrongSubject;
        match &node.operator {
            Operator::Scan { source: ScanSource::Input(input), columns } => {
                let input = &self.plan.inputs[usize::from(*input)];
                let index =
                    columns.iter().position(|attribute| attribute.id == subject).ok_or(error)?;
                let column = input.columns.get(index).and_then(Expr::as_column).ok_or(error)?;
                let is_unit =
                    self.get_protection(input.table) == TableProtection::PrivacyUnit(column);
                if !is_unit || input.grouping.is_some() {
                    return Err(error);
                }
                let owner = 1 << input.party;
                Ok(OwnerMasks { all: owner, required: owner, is_optional: false })
            }
            Operator::Filter(_) => self.check_row_wise(&node.inputs[0], subject),
            Operator::Project(columns) => {
                let (_, expr) = columns.iter().find(|(id, _)| *id == subject).ok_or(error)?;
                self.check_row_wise(&node.inputs[0], expr.as_lossless_column().ok_or(error)?)
            }
            Operator::Union(columns) => {
                let (_, sources) = columns.iter().find(|(id, _)| *id == subject).ok_or(error)?;
                let first = self.check_row_wise(&node.inputs[0], sources[0])?;
                node.inputs
                    .iter()
                    .zip(sources)
                    .skip(1)
                    .try_fold(first, |owners, (input, &source)| {
                        Ok(owners.or(self.check_row_wise(input, source)?))
                    })
            }
            _ => Err(error),
        }
    }
}
