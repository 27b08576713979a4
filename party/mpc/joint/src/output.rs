//! Splits an output's plan into subplans that are revealed to the recipients, and a remainder that
//! they evaluate locally.
//!
//! Invariant: the remainder may compute on revealed rows but never drops one, so a row that a card
//! would withhold is never sent.

use crate::JointError;
use crate::aggregate::{AggregateShares, SecureAggregate};
use crate::exprs::{CompileResult, list_table_owners};
use crate::join_expansion::{SPLIT_PREDICTION_REASON, expand_join_terms};
use crate::join_term::{JoinTerm, list_local_operators, list_term_parties};
use crate::local_query::{decode_blocks, encode_blocks};
use crate::run::RunContext;
use std::iter::zip;
use strongroom_paillier as paillier;
use strongroom_protocol::block::{BlockLayout, TextCapacity};
use strongroom_protocol::column::Batch;
use strongroom_protocol::expr::{ColumnSet, Expr, Op};
use strongroom_protocol::logical_plan::{JoinType, LogicalPlan, Operator};
use strongroom_protocol::plan::{Output, Plan};

const ROW_OUTPUT_REASON: &str = "it combines or selects among several parties' rows, and only \
    counts, sums and averages can do that; use those, with GROUP BY";

const DROPPED_GROUPS_REASON: &str = "it limits, filters, joins or regroups totals of several parties' rows, and \
    the recipient would see the groups that are dropped; release them all, or use HAVING on a \
    count or a sum with no DISTINCT beside it";

pub(crate) struct JointOutput {
    pub output: Output,
    /// The subplans whose rows the recipients receive, and how each is computed.
    pub revealed: Vec<(LogicalPlan, RevealedData)>,
    /// The subplans that read no table, but possibly a model.
    pub tableless_operators: Vec<LogicalPlan>,
}

pub(crate) enum RevealedData {
    /// Each join term belongs to one party, which sends its rows.
    Rows(Vec<JoinTerm>),
    Aggregate(SecureAggregate),
}

/// This party's state for one revealed subplan, before anything is sent.
pub(crate) enum PendingOutput {
    Rows(Batch),
    Shares(AggregateShares),
}

impl JointOutput {
    pub fn new(plan: &Plan, output: &Output) -> CompileResult<JointOutput> {
        if output.release.as_noisy().is_some() {
            return Err("`epsilon` needs a card to bound contributions and add the noise".into());
        }
        if output.release.min_group().is_some() {
            return Err(
                "`min_group` needs a card to count each group's subjects and withhold it; \
                use `release = \"rows\"`"
                    .into(),
            );
        }
        if output.routing.is_some() {
            return Err("`only_rows_of` needs a card to choose each recipient's rows; give each \
                recipient an output of its own"
                .into());
        }
        let mut output_plan =
            JointOutput { output: output.clone(), revealed: vec![], tableless_operators: vec![] };
        let released = output.query.columns.iter().copied().collect();
        output_plan.split_plan(plan, &output.query.root, true, &released)?;
        Ok(output_plan)
    }

    /// `is_revealed` is true if the output contains the rows of `operator` unchanged. `referenced`
    /// holds the columns that its ancestors read.
    fn split_plan(
        &mut self,
        plan: &Plan,
        operator: &LogicalPlan,
        is_revealed: bool,
        referenced: &ColumnSet,
    ) -> CompileResult<()> {
        let owners = list_table_owners(plan, operator);
        if owners.is_empty() {
            self.tableless_operators.push(operator.clone());
            return Ok(());
        }
        if (is_revealed
            || is_scalar_aggregate(operator)
            || (owners.len() == 1 && owners == self.output.to))
            && let Ok(join_terms) = expand_join_terms(plan, operator)
            && join_terms.iter().all(JoinTerm::is_single_party)
        {
            self.revealed.push((operator.clone(), RevealedData::Rows(join_terms)));
            return Ok(());
        }
        let has_no_table =
            |index: usize| list_table_owners(plan, &operator.inputs[index]).is_empty();
        let is_revealed = match &operator.operator {
            _ if owners.len() == 1 => return Err(ROW_OUTPUT_REASON.into()),
            _ if is_grouping(operator) => {
                let mut aggregate = compile_aggregate(plan, operator)?;
                aggregate.results.iter_mut().for_each(|result| {
                    result.is_revealed = referenced.contains(&result.attribute.id)
                });
                self.revealed.push((operator.clone(), RevealedData::Aggregate(aggregate)));
                return Ok(());
            }
            Operator::Project(columns) => {
                is_revealed && is_pass_through(columns.iter().map(|(_, expr)| expr))
            }
            Operator::Union(_) => is_revealed,
            Operator::Window(_) | Operator::BinaryJoin(JoinType::Full, _) => false,
            Operator::BinaryJoin(JoinType::Left, on) if on.is_empty() || has_no_table(1) => false,
            Operator::Join(on) | Operator::Filter(on) if on.is_empty() => false,
            _ => return Err(describe_unsupported(plan, operator)),
        };
        let referenced = referenced | &operator.operator.get_referenced_columns();
        operator
            .inputs
            .iter()
            .try_for_each(|input| self.split_plan(plan, input, is_revealed, &referenced))
    }

    /// Returns each (party, subplan) that is evaluated locally.
    pub fn list_local_operators(&self) -> impl Iterator<Item = (u16, &LogicalPlan)> {
        let local = self.output.to.iter().flat_map(|&recipient| {
            self.tableless_operators.iter().map(move |operator| (recipient, operator))
        });
        self.revealed
            .iter()
            .flat_map(|(_, revealed)| list_local_operators(revealed.get_join_terms()))
            .chain(local)
    }

    pub fn prepare(&self, run: &mut RunContext) -> Result<Vec<PendingOutput>, JointError> {
        let prepare_one = |(operator, revealed): &(LogicalPlan, RevealedData)| match revealed {
            RevealedData::Aggregate(aggregate) => {
                aggregate.compute_shares(run).map(PendingOutput::Shares)
            }
            RevealedData::Rows(join_terms) => run
                .evaluate_local_terms(join_terms, &operator.get_attributes())
                .map(PendingOutput::Rows),
        };
        self.revealed.iter().map(prepare_one).collect()
    }

    /// Returns the output's rows at a recipient, and `None` at other parties.
    pub fn reveal(
        &self,
        run: &mut RunContext,
        pending: Vec<PendingOutput>,
    ) -> Result<Option<Batch>, JointError> {
        let recipients = &self.output.to;
        let mut received = Vec::new();
        for ((operator, revealed), pending) in zip(&self.revealed, pending) {
            let rows = match (revealed, pending) {
                (RevealedData::Aggregate(aggregate), PendingOutput::Shares(shares)) => {
                    aggregate.reveal(run, &shares, recipients)?
                }
                (_, PendingOutput::Rows(local)) => gather_rows(
                    run,
                    operator,
                    &list_term_parties(revealed.get_join_terms()),
                    recipients,
                    &local,
                )?,
                _ => unreachable!("only an aggregate has pending shares"),
            };
            received.extend(rows.map(|rows| (operator.clone(), rows)));
        }
        run.revealed = received;
        let rows = recipients
            .contains(&run.party())
            .then(|| run.evaluate_output(&self.output))
            .transpose();
        run.revealed.clear();
        rows
    }
}

impl RevealedData {
    pub fn get_join_terms(&self) -> &[JoinTerm] {
        match self {
            RevealedData::Rows(join_terms) => join_terms,
            RevealedData::Aggregate(aggregate) => &aggregate.join_terms,
        }
    }
}

/// Whether `operator` is an aggregate, possibly under HAVING filters.
fn is_grouping(operator: &LogicalPlan) -> bool {
    match operator.operator {
        Operator::Filter(_) => is_grouping(&operator.inputs[0]),
        _ => matches!(operator.operator, Operator::Aggregate { .. }),
    }
}

fn compile_aggregate(plan: &Plan, operator: &LogicalPlan) -> CompileResult<SecureAggregate> {
    let Operator::Filter(conditions) = &operator.operator else {
        return SecureAggregate::new(plan, operator);
    };
    let mut aggregate = compile_aggregate(plan, &operator.inputs[0])?;
    conditions.iter().try_for_each(|condition| aggregate.add_having_condition(condition))?;
    Ok(aggregate)
}

/// Whether `operator` is an aggregate without GROUP BY, possibly under projections.
fn is_scalar_aggregate(operator: &LogicalPlan) -> bool {
    match &operator.operator {
        Operator::Aggregate { keys, .. } => keys.is_empty(),
        Operator::Project(_) => is_scalar_aggregate(&operator.inputs[0]),
        _ => false,
    }
}

/// Whether every one of `columns` is a literal or a possibly widened input column.
fn is_pass_through<'a>(mut columns: impl Iterator<Item = &'a Expr>) -> bool {
    columns.all(|expr| expr.as_widened_column().is_some() || matches!(expr.op(), Op::Literal(..)))
}

fn describe_unsupported(plan: &Plan, operator: &LogicalPlan) -> String {
    let mut has_aggregate = false;
    operator.walk(&mut |operator| {
        has_aggregate |= is_grouping(operator) && list_table_owners(plan, operator).len() > 1
    });
    match operator.operator {
        Operator::Predict { .. } => SPLIT_PREDICTION_REASON,
        _ if has_aggregate => DROPPED_GROUPS_REASON,
        _ => ROW_OUTPUT_REASON,
    }
    .into()
}

/// Each of `senders` sends its `local` rows of `operator` to `recipients`.
fn gather_rows(
    run: &mut RunContext,
    operator: &LogicalPlan,
    senders: &[u16],
    recipients: &[u16],
    local: &Batch,
) -> Result<Option<Batch>, JointError> {
    let attributes = operator.get_attributes();
    let layout = BlockLayout::new(&attributes, TextCapacity::Pooled);
    let mut local = encode_blocks(layout.clone(), local);
    let is_recipient = recipients.contains(&run.party());
    let mut received = Batch::empty(attributes.iter().map(|attribute| attribute.ty));
    for &party in senders {
        let bytes = if party == run.party() { std::mem::take(&mut local) } else { Vec::new() };
        if let Some(bytes) = run.multicast(party, recipients, bytes)?.filter(|_| is_recipient) {
            received.append(
                &decode_blocks(&attributes, &layout, &bytes)
                    .ok_or(paillier::Error::Protocol(party))?,
            );
        }
    }
    Ok(is_recipient.then_some(received))
}
