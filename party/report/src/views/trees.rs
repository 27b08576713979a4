//! Renders a `rule` column as decision trees, one for each value of the optional `tree` column.

use super::format_count;
use crate::preview::TablePreview;
use crate::tree::{RuleTreeNode, rebuild_tree};
use csv::StringRecord;
use maud::{Markup, html};

const MAX_TREES: usize = 3;

/// The maximum depth of a tree that is laid out horizontally on a wide page.
const MAX_HORIZONTAL_DEPTH: usize = 4;

/// The number of class colours in `page.css`.
const COLOUR_COUNT: usize = 6;

struct TreeRenderer<'a> {
    preview: &'a TablePreview,
    rows: Vec<&'a StringRecord>,
    /// The columns to show in a leaf. The first is its label.
    columns: &'a [usize],
    classes: &'a [&'a str],
}

pub fn render_trees(preview: &TablePreview) -> Option<Markup> {
    let rule = preview.find_column("rule")?;
    let tree = preview.find_column("tree");
    let mut columns = preview.list_other_columns(&[Some(rule), tree]);
    columns.sort_by_key(|&index| {
        (Some(index) != preview.find_column("prediction"), preview.columns[index].is_number)
    });
    let mut classes =
        columns.first().map_or(Vec::new(), |&index| preview.list_distinct_values(index));
    classes.sort();
    let numbers = tree.map_or(vec![""], |tree| preview.list_distinct_values(tree));
    let render_tree = |&number: &&str| {
        let rows = preview.rows.iter().filter(|row| tree.is_none_or(|tree| &row[tree] == number));
        let renderer =
            TreeRenderer { preview, rows: rows.collect(), columns: &columns, classes: &classes };
        let root = rebuild_tree(renderer.rows.iter().map(|row| &row[rule]))?;
        Some(html! {
            figure {
                figcaption { b { "Tree " (number) } " from " (format_count(renderer.rows.len() as u64, "rule")) }
                div.scroll { div.tree.across[root.get_depth() <= MAX_HORIZONTAL_DEPTH] {
                    span.test { "all rows" }
                    (renderer.render_node(&root))
                } }
            }
        })
    };
    let rendered: Vec<_> = numbers.iter().filter_map(render_tree).take(MAX_TREES).collect();
    (!rendered.is_empty()).then(|| {
        html! {
            @for tree in &rendered { (tree) }
            p.note {
                @if rendered.len() < numbers.len() {
                    "This draws " (rendered.len()) " of the " (numbers.len()) " trees in the table. "
                }
                "A tree is rebuilt from its rules, so its tests may come in another order than the model's."
            }
        }
    })
}

impl TreeRenderer<'_> {
    fn render_node(&self, node: &RuleTreeNode) -> Markup {
        html! {
            @match node {
                RuleTreeNode::Leaf(index) => (self.render_leaf(self.rows[*index])),
                RuleTreeNode::Uncovered => span.leaf.absent { "no rule among these rows" },
                RuleTreeNode::Split(branches) => ul {
                    @for (condition, node) in branches { li { span.test { (condition) } (self.render_node(node)) } }
                },
            }
        }
    }

    fn render_leaf(&self, row: &StringRecord) -> Markup {
        let Some((&first, rest)) = self.columns.split_first() else { return html! {} };
        let class_index = self.classes.iter().position(|&class| class == &row[first]);
        let colour = class_index.filter(|_| self.classes.len() <= COLOUR_COUNT).unwrap_or(0);
        html! {
            span class={ "leaf class-" (colour) } {
                b title=(self.preview.columns[first].name) { (row[first]) }
                @for &index in rest.iter().filter(|&&index| !row[index].is_empty()) {
                    " " small { (self.preview.columns[index].name) " " (row[index]) }
                }
            }
        }
    }
}
