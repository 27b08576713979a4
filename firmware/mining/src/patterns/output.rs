//! Formats patterns and association rules as output batches.

use super::subjects::{is_pattern_released, is_support_released};
use super::trie::{PatternStep, ROOT};
use super::{FrequentPatterns, PatternModel};
use crate::SupportedRuleMask;
use crate::fixed::to_millionths;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use strongroom_protocol::column::{Batch, Column, ColumnData, StringArray};
use strongroom_protocol::model::{PROBABILITY_TYPE, TrainingError};
use strongroom_protocol::model_spec::ModelTableFunction;
use strongroom_protocol::patterns::{
    DecimalFraction, ELEMENT_SEPARATOR, ITEM_SEPARATOR, LIFT_TYPE, MAX_LENGTH, PatternKind,
    PatternMiningConfig,
};
use strongroom_protocol::text;
use strongroom_protocol::types::Type;

/// A batch ends at `MAX_BATCH_ROWS` rows, or once its text reaches `MAX_BATCH_TEXT_BYTES`.
const MAX_BATCH_ROWS: usize = 512;
const MAX_BATCH_TEXT_BYTES: usize = 16 << 10;

/// Appends an item. Text is quoted as in CSV if it is empty or contains a separator or a quote.
fn write_item(values: &Column, code: usize, out: &mut String) {
    let ColumnData::Text(texts) = values.data() else {
        return text::format(values.int(code), Type::BigInt, out);
    };
    let item = texts.get(code);
    let is_plain = |separator: &&str| !item.contains(separator.trim());
    if !item.is_empty() && [ITEM_SEPARATOR, ELEMENT_SEPARATOR, "\""].iter().all(is_plain) {
        return out.push_str(item);
    }
    out.push('"');
    for char in item.chars() {
        out.extend(core::iter::repeat_n(char, if char == '"' { 2 } else { 1 }));
    }
    out.push('"');
}

/// Formats patterns, with each element's items sorted by value.
struct PatternFormatter {
    /// Each item's rank by value, indexed by code. `names` holds the formatted items, by rank.
    ranks: Vec<u32>,
    names: StringArray,
    element: Vec<u32>,
}

impl PatternFormatter {
    fn new(values: &Column) -> PatternFormatter {
        let mut codes: Vec<u32> = (0..values.len() as u32).collect();
        codes.sort_unstable_by(|&a, &b| values.compare(a as usize, values, b as usize));
        let mut ranks = vec![0; codes.len()];
        let mut names = StringArray::with_capacity(codes.len(), 0);
        for (code, rank) in codes.into_iter().zip(0..) {
            ranks[code as usize] = rank;
            names.push_with(|out| write_item(values, code as usize, out));
        }
        PatternFormatter { ranks, names, element: Vec::new() }
    }

    /// Appends `path` to `out`, without the item at `omitted_index`.
    fn write_pattern(
        &mut self,
        path: &[PatternStep],
        omitted_index: Option<usize>,
        out: &mut String,
    ) {
        let mut separator = "";
        for (index, step) in path.iter().enumerate() {
            if Some(index) != omitted_index {
                // Insertion sort, which is fastest for short elements.
                let rank = self.ranks[step.get_code() as usize];
                let mut position = self.element.len();
                self.element.push(rank);
                while position > 0 && self.element[position - 1] > rank {
                    self.element[position] = self.element[position - 1];
                    position -= 1;
                }
                self.element[position] = rank;
            }
            if path.get(index + 1).is_none_or(|next| next.is_element_start()) {
                for rank in self.element.drain(..) {
                    out.push_str(separator);
                    out.push_str(self.names.get(rank as usize));
                    separator = ITEM_SEPARATOR;
                }
                separator = ELEMENT_SEPARATOR;
            }
        }
    }
}

/// Builds output batches of `T` text columns followed by `F` numeric columns.
struct PatternBatchBuilder<'a, const T: usize, const F: usize> {
    types: [Type; F],
    texts: [StringArray; T],
    numbers: [Column; F],
    emit: &'a mut dyn FnMut(Batch),
}

impl<'a, const T: usize, const F: usize> PatternBatchBuilder<'a, T, F> {
    fn new(types: [Type; F], emit: &'a mut dyn FnMut(Batch)) -> Self {
        PatternBatchBuilder {
            types,
            texts: Self::create_text_columns(),
            numbers: types.map(Column::empty),
            emit,
        }
    }

    fn create_text_columns() -> [StringArray; T] {
        [(); T].map(|()| StringArray::with_capacity(MAX_BATCH_ROWS, 0))
    }

    /// Completes a row whose texts have already been pushed.
    fn end_row(&mut self, numbers: [Option<i64>; F]) {
        for (column, number) in self.numbers.iter_mut().zip(numbers) {
            match number {
                Some(number) => column.push_int(number.into()),
                None => column.push_null(),
            }
        }
        let bytes: usize = self.texts.iter().map(|texts| texts.as_str().len()).sum();
        if self.texts[0].len() == MAX_BATCH_ROWS || bytes >= MAX_BATCH_TEXT_BYTES {
            self.flush();
        }
    }

    fn flush(&mut self) {
        let rows = self.texts[0].len();
        let texts = core::mem::replace(&mut self.texts, Self::create_text_columns());
        let numbers = core::mem::replace(&mut self.numbers, self.types.map(Column::empty));
        let texts = texts.into_iter().map(|texts| ColumnData::Text(texts).into());
        if rows > 0 {
            (self.emit)(Batch::new(rows, texts.chain(numbers)));
        }
    }
}

impl PatternModel {
    /// Passes the rows of `listing` to `emit` in batches. With a `rule_mask`, only what it allows.
    pub(crate) fn list_rows(
        &self,
        listing: ModelTableFunction,
        rule_mask: Option<&SupportedRuleMask>,
        emit: &mut dyn FnMut(Batch),
    ) {
        match (&self.frequent, self.config.kind, listing) {
            (Err(_), ..) => {}
            (Ok(frequent), PatternKind::Baskets { min_confidence }, ModelTableFunction::Rules) => {
                frequent.list_rules(min_confidence, rule_mask, emit)
            }
            (Ok(frequent), ..) => frequent.list_patterns(rule_mask, emit),
        }
    }
}

impl FrequentPatterns {
    fn for_each_pattern(
        &self,
        rule_mask: Option<&SupportedRuleMask>,
        mut visit: impl FnMut(u32, &[PatternStep]),
    ) {
        let mut path = Vec::new();
        for node in
            (1..self.trie.nodes.len() as u32).filter(|&node| is_pattern_released(rule_mask, node))
        {
            self.trie.read_path(node, &mut path);
            visit(node, &path);
        }
    }

    /// Checks that every pattern fits its output column without truncation.
    pub(super) fn check_text_lengths(
        &self,
        config: &PatternMiningConfig,
        item: Type,
    ) -> Result<(), TrainingError> {
        let mut name = String::new();
        let chars = |code| {
            name.clear();
            write_item(&self.items.values, code, &mut name);
            name.chars().count()
        };
        let chars: Vec<usize> = (0..self.items.values.len()).map(chars).collect();
        let max_pattern_chars =
            usize::from(config.get_pattern_chars(item)) + ELEMENT_SEPARATOR.len();
        let max_consequent_chars = usize::from(PatternMiningConfig::get_consequent_chars(item));
        let mut fits = true;
        self.for_each_pattern(None, |_, path| {
            let separator = |step: &PatternStep| {
                if step.is_element_start() { ELEMENT_SEPARATOR } else { ITEM_SEPARATOR }
            };
            let item_chars = |step: &PatternStep| chars[step.get_code() as usize];
            let has_rules = config.kind != PatternKind::Sequences && path.len() == 2;
            fits &= path.len() <= MAX_LENGTH.into()
                && path.iter().map(|step| separator(step).len() + item_chars(step)).sum::<usize>()
                    <= max_pattern_chars
                && (!has_rules || path.iter().all(|step| item_chars(step) <= max_consequent_chars));
        });
        if fits { Ok(()) } else { Err(TrainingError::LongPattern) }
    }

    fn list_patterns(&self, rule_mask: Option<&SupportedRuleMask>, emit: &mut dyn FnMut(Batch)) {
        let mut formatter = PatternFormatter::new(&self.items.values);
        let mut builder = PatternBatchBuilder::<1, 1>::new([Type::BigInt], emit);
        self.for_each_pattern(rule_mask, |node, path| {
            builder.texts[0].push_with(|out| formatter.write_pattern(path, None, out));
            builder
                .end_row([is_support_released(rule_mask, node)
                    .then(|| self.trie.get_support(node).into())]);
        });
        builder.flush();
    }

    fn list_rules(
        &self,
        min_confidence: DecimalFraction,
        rule_mask: Option<&SupportedRuleMask>,
        emit: &mut dyn FnMut(Batch),
    ) {
        let trie = &self.trie;
        let mut formatter = PatternFormatter::new(&self.items.values);
        let mut builder =
            PatternBatchBuilder::<2, 3>::new([Type::BigInt, PROBABILITY_TYPE, LIFT_TYPE], emit);
        self.for_each_pattern(rule_mask, |itemset, path| {
            for omitted_index in (0..path.len()).filter(|_| path.len() > 1) {
                // Every subset of a frequent itemset is frequent.
                let item = [PatternStep::sequence_extension(path[omitted_index].get_code())];
                let (Ok(antecedent), Some(consequent)) =
                    (trie.find_subpattern(path, omitted_index), trie.find_child(ROOT, item[0]))
                else {
                    continue;
                };
                let [support, antecedent_support, consequent_support, basket_count] =
                    [itemset, antecedent, consequent, ROOT].map(|node| trie.get_support(node));
                if !min_confidence.is_reached(support, antecedent_support) {
                    continue;
                }
                builder.texts[0]
                    .push_with(|out| formatter.write_pattern(path, Some(omitted_index), out));
                builder.texts[1].push_with(|out| formatter.write_pattern(&item, None, out));
                // Support, confidence and lift each disclose the support of one more itemset.
                let are_supports_released =
                    |nodes: &[u32]| nodes.iter().all(|&node| is_support_released(rule_mask, node));
                builder.end_row([
                    are_supports_released(&[itemset]).then_some(support.into()),
                    are_supports_released(&[itemset, antecedent])
                        .then(|| to_millionths(support, antecedent_support).into()),
                    are_supports_released(&[itemset, antecedent, consequent]).then(|| {
                        compute_lift(
                            [support, basket_count],
                            [antecedent_support, consequent_support],
                        )
                    }),
                ]);
            }
        });
        builder.flush();
    }
}

/// Returns the product of `numerator` over that of `denominator`, in rounded millionths.
fn compute_lift(numerator: [u32; 2], denominator: [u32; 2]) -> i64 {
    let [numerator, denominator] =
        [numerator, denominator].map(|[a, b]| u128::from(u64::from(a) * u64::from(b)));
    ((numerator * 1_000_000 + denominator / 2) / denominator) as i64
}
