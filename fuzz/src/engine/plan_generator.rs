//! Generates plans operator by operator. Most are valid, including many that no SQL compiles to.

use super::rows::{self, TYPES};
use crate::input::UnstructuredExt;
use arbitrary::Unstructured;
use fastrand::Rng;
use serde::de::DeserializeOwned;
use strongroom_protocol::expr::{ColumnId, Comparison, Expr, Op};
use strongroom_protocol::logical_plan::{
    Aggregate, AggregateFunction, Attribute, JoinType, LogicalPlan, Operator, ScanSource, SortKey,
};
use strongroom_protocol::model::{ClassifierAlgorithm, ClassifierConfig, SvmKernelKind};
use strongroom_protocol::model_spec::{ModelSpec, ModelTableFunction};
use strongroom_protocol::plan::{
    Input, MinGroupConstraint, Model, Output, Plan, Query, RowRouting, Table,
};
use strongroom_protocol::types::{Field, Type, Value};
use strongroom_protocol::typing::find_common_type;
use strongroom_protocol::unsupervised::{UnsupervisedConfig, UnsupervisedTask};
use strongroom_protocol::window::{FrameAggregate, WindowFrame, WindowFunction, WindowSpec};

const COUNTS: [u64; 7] = [0, 1, 2, 5, 3000, 1 << 32, u64::MAX];
const AGGREGATE_FUNCTIONS: [AggregateFunction; 5] = [
    AggregateFunction::Count,
    AggregateFunction::Sum,
    AggregateFunction::Min,
    AggregateFunction::Max,
    AggregateFunction::Spread,
];

/// With more scans, a cross join could be slow enough to look like a hang.
const MAX_SCANS: usize = 3;

struct PlanGenerator<'a, 'b> {
    input: &'a mut Unstructured<'b>,
    plan: Plan,
    last_column_id: u32,
    scan_count: usize,
    /// Whether to add `PartitionBySubject` operators, most of them where the privacy checker expects one.
    adds_partitions: bool,
}

fn create_generator<'a, 'b>(
    input: &'a mut Unstructured<'b>,
    adds_partitions: bool,
) -> PlanGenerator<'a, 'b> {
    let plan = Plan { parties: vec!["a".into(), "b".into()], ..Plan::default() };
    PlanGenerator { input, plan, last_column_id: 0, scan_count: 0, adds_partitions }
}

/// A plan with no output, and a query of it for the rows of a noisy aggregate.
pub fn generate_partitioned_rows(input: &mut Unstructured) -> (Plan, Query) {
    let mut generator = create_generator(input, true);
    let rel = generator.generate_relation(4);
    let attrs = rel.get_attributes();
    (generator.plan, build_query(rel, &attrs))
}

pub fn generate_plan(input: &mut Unstructured) -> Plan {
    let mut generator = create_generator(input, false);
    if generator.input.read_index(4) == 3 {
        generator.generate_model();
    }
    generator.generate_output();
    generator.plan
}

/// Decodes random bytes to a variant of `T`, so that new variants are covered automatically.
fn generate_variant<T: DeserializeOwned>(rng: &mut Rng) -> Option<T> {
    Unstructured::new(&[32, 24, 12, 4, 2, 2].map(|bound| rng.u8(..bound))).read_postcard()
}

fn generate_literal(ty: Type, rng: &mut Rng) -> Option<Expr> {
    let value = if rng.u8(..12) == 0 { Value::Null } else { rows::generate_value(ty, false, rng) };
    Expr::new(Op::Literal(value, ty), Vec::new())
}

/// A random operator over `operands`, or `None` if 20 attempts find no well-typed arguments.
fn generate_operator(operands: &[Expr], rng: &mut Rng) -> Option<Expr> {
    let op = if rng.u8(..6) == 0 { Op::Cast(*rng.choice(TYPES)?) } else { generate_variant(rng)? };
    if matches!(op, Op::Column(..) | Op::Parameter(..) | Op::Keyed(_)) {
        return None;
    }
    (0..20).find_map(|_| {
        let mut args = vec![rng.choice(operands)?.clone()];
        for _ in 0..rng.u8(..3) {
            args.push(match rng.u8(..4) {
                0 => generate_literal(args[0].ty(), rng)?,
                1 => generate_literal(Type::Int, rng)?,
                _ => rng.choice(operands)?.clone(),
            });
        }
        Expr::new(op.clone(), args)
    })
}

fn to_field(attr: &Attribute) -> Field {
    Field { name: format!("c{}", attr.id.0), ty: attr.ty, nullable: attr.nullable }
}

pub fn build_query(rel: LogicalPlan, attrs: &[Attribute]) -> Query {
    let columns = attrs.iter().map(|attr| attr.id).collect();
    Query { root: rel, columns, fields: attrs.iter().map(to_field).collect() }
}

impl PlanGenerator<'_, '_> {
    fn allocate_id(&mut self) -> ColumnId {
        self.last_column_id += 1;
        ColumnId(self.last_column_id)
    }

    /// Calls `generate` up to `max_count` times, and collects the successes.
    fn generate_up_to<T>(
        &mut self,
        max_count: usize,
        mut generate: impl FnMut(&mut Self) -> Option<T>,
    ) -> Vec<T> {
        (0..self.input.read_index(max_count + 1)).filter_map(|_| generate(self)).collect()
    }

    fn choose_attribute(
        &mut self,
        attrs: &[Attribute],
        accepts_type: impl Fn(Type) -> bool,
    ) -> Option<Attribute> {
        let attrs: Vec<_> = attrs.iter().filter(|attr| accepts_type(attr.ty)).collect();
        (!attrs.is_empty()).then(|| *self.input.read_choice(&attrs))
    }

    fn choose_column(&mut self, attrs: &[Attribute]) -> Option<ColumnId> {
        Some(self.choose_attribute(attrs, |_| true)?.id)
    }

    /// A subset of the columns, in their original order.
    fn choose_subset(&mut self, attrs: &[Attribute]) -> Vec<Attribute> {
        let dropped = self.input.read_index(256);
        attrs
            .iter()
            .zip(0..)
            .filter(|(_, index)| dropped >> (index % 8) & 1 == 0)
            .map(|a| *a.0)
            .collect()
    }

    fn generate_sort_keys(&mut self, attrs: &[Attribute]) -> Vec<SortKey> {
        self.generate_up_to(2, |this| {
            let column = this.choose_column(attrs)?;
            Some(SortKey {
                column,
                descending: this.input.read_bool(),
                nulls_first: this.input.read_bool(),
            })
        })
    }

    fn generate_row_count(&mut self) -> Option<u64> {
        (self.input.read_index(4) == 3).then(|| self.input.read_choice(&COUNTS))
    }

    fn generate_expr(&mut self, attrs: &[Attribute]) -> Option<Expr> {
        let rng = &mut self.input.read_rng();
        let mut operands = Vec::from_iter(generate_literal(*rng.choice(TYPES)?, rng));
        operands.extend(attrs.iter().map(Attribute::to_expr));
        rng.shuffle(&mut operands);
        for _ in 0..self.input.read_index(12) {
            operands.extend(generate_operator(&operands, rng));
        }
        operands.pop()
    }

    /// Mostly comparisons of two columns, which become a join's keys and bands.
    fn generate_conditions(&mut self, attrs: &[Attribute]) -> Vec<Expr> {
        self.generate_up_to(3, |this| {
            let computed = this.input.read_index(4) == 3;
            let left = if computed {
                this.generate_expr(attrs)?
            } else {
                this.choose_attribute(attrs, |_| true)?.to_expr()
            };
            let op = match this.input.read_index(8) {
                0 if left.ty() == Type::Boolean => return Some(left),
                1 => Op::NotDistinct,
                2..5 => Op::Compare(Comparison::Eq),
                _ => Op::Compare(this.input.read_choice(&[
                    Comparison::Lt,
                    Comparison::Ge,
                    Comparison::Ne,
                ])),
            };
            let right =
                this.choose_attribute(attrs, |ty| find_common_type([ty, left.ty()]).is_some())?;
            Expr::new(op, vec![left, right.to_expr()])
        })
    }

    fn allocate_attributes(&mut self, fields: &[Field]) -> Vec<Attribute> {
        fields.iter().map(|field| field.to_attribute(self.allocate_id())).collect()
    }

    fn generate_scan(&mut self) -> LogicalPlan {
        self.scan_count += 1;
        let model = self.plan.models.first().cloned();
        let reasons = self.input.read_bool();
        let (source, fields) = match (self.input.read_index(16), model) {
            (15, _) => (ScanSource::Unit, Vec::new()),
            (0..3, Some(model)) => {
                let quorum = (!model.min_group_constraints.is_empty() && self.input.read_bool())
                    .then_some(0);
                let listing = self.input.read_choice(&[
                    ModelTableFunction::Rules,
                    ModelTableFunction::Rules,
                    ModelTableFunction::Itemsets,
                    ModelTableFunction::Patterns,
                ]);
                (
                    ScanSource::ModelTable { model: 0, function: listing, min_group_index: quorum },
                    model.get_table_function_fields(listing).unwrap_or_default(),
                )
            }
            (3..6, Some(model)) => {
                let folds = self.input.read_choice(&[2, 3, 20]);
                let staged = self.input.read_bool();
                (
                    ScanSource::CrossValidate { model: 0, folds, reasons, staged },
                    model
                        .get_staged_fields(Model::get_cross_validation_fields, staged)
                        .unwrap_or_default(),
                )
            }
            (6..9, _) if !self.plan.inputs.is_empty() => {
                let index = self.plan.inputs.len() - 1;
                (ScanSource::Input(index as u16), self.plan.tables[index].fields.clone())
            }
            _ => self.generate_input(),
        };
        Operator::Scan { source, columns: self.allocate_attributes(&fields) }.with_inputs([])
    }

    fn generate_input(&mut self) -> (ScanSource, Vec<Field>) {
        let fields = self.generate_up_to(5, |this| {
            let ty = if this.input.read_bool() { this.input.read_choice(TYPES) } else { Type::Int };
            Some(to_field(&Attribute {
                id: this.allocate_id(),
                ty,
                nullable: this.input.read_bool(),
            }))
        });
        let table = Table {
            name: "t".into(),
            owners: vec![0],
            fields: fields.clone(),
            sample: None,
            normal_forms: Vec::new(),
            key_limits: Vec::new(),
            randomized_responses: Vec::new(),
        };
        let index = self.plan.inputs.len() as u16;
        let max_rows = self.input.read_bool().then_some(8);
        let columns = table.get_attributes().iter().map(Attribute::to_expr).collect();
        let input =
            Input { party: 0, table: index, filter: Vec::new(), columns, grouping: None, max_rows };
        self.plan.tables.push(table);
        self.plan.inputs.push(input);
        (ScanSource::Input(index), fields)
    }

    fn generate_relation(&mut self, max_steps: usize) -> LogicalPlan {
        let mut rel = self.generate_scan();
        let step_count = self.input.read_index(max_steps + 1);
        let partition_step =
            self.adds_partitions.then(|| self.input.read_choice(&[0, 0, 0, 0, 1, 2, 9]));
        for step in 0..=step_count {
            let attrs = rel.get_attributes();
            if partition_step == Some(step) && !attrs.is_empty() {
                let subject = if self.input.read_index(8) == 7 {
                    self.input.read_choice(&attrs)
                } else {
                    attrs[0]
                };
                rel = Operator::PartitionBySubject(subject.id).with_inputs([rel]);
            }
            if step == step_count {
                break;
            }
            rel = match self.input.read_index(10) {
                kind @ 0..3 if self.scan_count < MAX_SCANS => {
                    self.generate_multi_input_operator(kind, rel)
                }
                kind => {
                    self.generate_unary_operator(kind, &rel.get_attributes()).with_inputs([rel])
                }
            };
        }
        rel
    }

    fn generate_multi_input_operator(&mut self, kind: usize, first: LogicalPlan) -> LogicalPlan {
        let mut inputs = vec![first, self.generate_relation(2)];
        if kind != 1 && self.scan_count < MAX_SCANS && self.input.read_bool() {
            inputs.push(self.generate_relation(1));
        }
        let attrs: Vec<_> = inputs.iter().map(LogicalPlan::get_attributes).collect();
        let node = match kind {
            0 => Operator::Join(self.generate_conditions(&attrs.concat())),
            1 => {
                use JoinType::{Anti, Full, Left, Mark, Semi};
                let kinds = [Left, Full, Semi, Anti, Mark(self.allocate_id())];
                Operator::BinaryJoin(
                    self.input.read_choice(&kinds),
                    self.generate_conditions(&attrs.concat()),
                )
            }
            _ => Operator::Union(self.generate_up_to(4, |this| {
                let ty = this.choose_attribute(&attrs[0], |_| true)?.ty;
                let is_compatible = |other| find_common_type([ty, other]).is_some();
                let from =
                    attrs.iter().map(|attrs| Some(this.choose_attribute(attrs, is_compatible)?.id));
                let from = from.collect::<Option<_>>()?;
                Some((this.allocate_id(), from))
            })),
        };
        node.with_inputs(inputs)
    }

    fn generate_unary_operator(&mut self, kind: usize, attrs: &[Attribute]) -> Operator {
        match kind {
            0 | 3 => self
                .generate_predict(attrs)
                .unwrap_or_else(|| Operator::Filter(self.generate_conditions(attrs))),
            1 | 4 => {
                let keys = self.choose_subset(attrs).iter().map(|attr| attr.id).collect();
                let aggregates = self.generate_up_to(3, |this| {
                    let function = this.input.read_choice(&AGGREGATE_FUNCTIONS);
                    let arg = this.choose_column(attrs);
                    let aggregate = Aggregate { id: this.allocate_id(), function, arg };
                    aggregate.get_attribute(attrs, true).map(|_| aggregate)
                });
                Operator::Aggregate { keys, aggregates }
            }
            5 => {
                let offset = self.generate_row_count().unwrap_or(0);
                let limit = self.generate_row_count();
                Operator::SortLimit { order: self.generate_sort_keys(attrs), offset, limit }
            }
            6 | 7 => Operator::Window(self.generate_window(attrs)),
            _ => {
                let mut columns = self.generate_up_to(4, |this| {
                    Some((this.allocate_id(), this.generate_expr(attrs)?))
                });
                columns
                    .extend(self.choose_subset(attrs).iter().map(|attr| (attr.id, attr.to_expr())));
                Operator::Project(columns)
            }
        }
    }

    fn generate_predict(&mut self, attrs: &[Attribute]) -> Option<Operator> {
        let model = self.plan.models.first()?.clone();
        let feature = |field: &Field| {
            self.choose_attribute(attrs, |ty| find_common_type([ty, field.ty]).is_some())
        };
        let features = model.features().map(feature).map(|attr| Some(attr?.id));
        let features = features.collect::<Option<_>>()?;
        let staged = self.input.read_bool();
        let columns = self
            .allocate_attributes(&model.get_staged_fields(Model::get_prediction_fields, staged)?);
        Some(Operator::Predict {
            model: 0,
            features,
            columns,
            reasons: self.input.read_bool(),
            staged,
        })
    }

    fn generate_window(&mut self, attrs: &[Attribute]) -> WindowSpec {
        let mut window = WindowSpec::new(
            self.generate_up_to(2, |this| this.choose_column(attrs)),
            self.generate_sort_keys(attrs),
        );
        window.tie_breakers = self.generate_up_to(2, |this| this.choose_column(attrs));
        for _ in 0..self.input.read_index(4) {
            let offsets = [0, 1, -1, 2, -3, 1 << 32, i64::MIN, i64::MAX];
            let offsets =
                [(); 2].map(|()| self.input.read_bool().then(|| self.input.read_choice(&offsets)));
            let edges = offsets.map(|offset| offset.and_then(|_| self.choose_column(attrs)));
            let frame = [
                WindowFrame::Rows(offsets),
                WindowFrame::Groups(offsets),
                WindowFrame::Range(edges),
            ];
            let summary = [
                FrameAggregate::Fold(self.input.read_choice(&AGGREGATE_FUNCTIONS)),
                FrameAggregate::First,
                FrameAggregate::Last,
            ];
            let function = match self.input.read_index(8) {
                rank @ 0..3 => {
                    [WindowFunction::RowNumber, WindowFunction::Rank, WindowFunction::DenseRank]
                        [rank]
                }
                _ => {
                    let arg = self.choose_column(attrs);
                    WindowFunction::Framed(
                        self.input.read_choice(&summary),
                        arg,
                        self.input.read_choice(&frame),
                    )
                }
            };
            window.calls.push((self.allocate_id(), function));
            if window.get_attributes(attrs).is_none() {
                window.calls.pop();
            }
        }
        window
    }

    fn generate_model(&mut self) {
        let rel = self.generate_relation(1);
        let attrs = rel.get_attributes();
        let training = build_query(rel, &attrs);
        let base = self.input.read_choice(&[
            ClassifierAlgorithm::Tree,
            ClassifierAlgorithm::Boosting,
            ClassifierAlgorithm::NaiveBayes,
            ClassifierAlgorithm::Knn,
            ClassifierAlgorithm::Svm,
        ]);
        let kind = self.input.read_choice(&[
            base,
            ClassifierAlgorithm::Bagging,
            ClassifierAlgorithm::Costing,
        ]);
        let cost = (kind == ClassifierAlgorithm::Costing).then_some(1);
        let learner = ClassifierConfig {
            algorithm: kind,
            base_algorithm: base,
            k: self.input.read_choice(&[1, 5, 1000]),
            kernel: self.input.read_choice(&[SvmKernelKind::Linear, SvmKernelKind::Rbf]),
            label: 0,
            cost,
            features: (cost.unwrap_or(0) + 1..attrs.len() as u16).collect(),
            rounds: self.input.read_choice(&[1, 3]),
            min_leaf: self.input.read_choice(&[1, 2, 1 << 31, u32::MAX]),
            seed: self.generate_row_count(),
        };
        let goal = self.input.read_choice(&[
            None,
            None,
            Some(UnsupervisedTask::Outliers { rounds: 5 }),
            Some(UnsupervisedTask::Clusters { k: 3, scale: true }),
        ]);
        let method = match goal {
            Some(goal) => ModelSpec::Unsupervised(UnsupervisedConfig {
                task: goal,
                features: learner.features,
                seed: None,
            }),
            None => ModelSpec::Classifier(learner),
        };
        if method.is_valid(&training.fields) {
            let quorum = |counted: &Attribute| MinGroupConstraint {
                min_subject_count: self.input.read_choice(&[0, 2, u32::MAX]),
                subjects: vec![
                    self.input.read_choice(&attrs).id,
                    self.input.read_choice(&attrs).id,
                ],
                always_true_column: counted.id,
            };
            let quorums = attrs.iter().filter(|a| a.ty == Type::Boolean).map(quorum).collect();
            self.plan.models.push(Model {
                name: "m".into(),
                spec: method,
                training,
                min_group_constraints: quorums,
                persistence: Default::default(),
            });
        }
    }

    fn generate_output(&mut self) {
        let rel = self.generate_relation(5);
        let all = rel.get_attributes();
        let routed = self.input.read_index(4) == 3;
        let mut attrs = self.choose_subset(&all);
        let routing =
            self.choose_attribute(&all, Type::is_text).filter(|_| routed).map(|recipient| {
                attrs.retain(|attr| attr.id != recipient.id);
                let columns = self.generate_up_to(2, |this| {
                    Some(this.choose_attribute(&attrs, Type::is_text)?.id)
                });
                RowRouting { columns, recipient: recipient.id }
            });
        let sort_columns =
            self.generate_up_to(1, |this| Some((this.allocate_id(), this.generate_expr(&attrs)?)));
        let mut order = self.generate_sort_keys(&attrs);
        order.extend(sort_columns.iter().map(|(id, _)| SortKey::ascending(*id)));
        let output = Output {
            name: "o".into(),
            to: vec![0, 1],
            routing,
            release: Default::default(),
            query: build_query(rel, &attrs),
            sort_columns,
            order,
            max_rows: self.generate_row_count(),
        };
        self.plan.outputs.push(output);
    }
}
