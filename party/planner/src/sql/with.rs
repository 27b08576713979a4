//! Common table expressions. A CTE is bound again at each reference.

use super::binder::Binder;
use super::error::{LocateError, Result, reject_unsupported};
use super::from::apply_alias;
use super::scope::{BoundRelation, identifier_matches};
use sqlparser::ast::{self, Ident};
use std::collections::HashMap;

pub(super) struct Cte {
    sql: ast::Cte,
    is_used: bool,
}

impl Binder<'_> {
    pub(super) fn define_ctes(&mut self, ctes: &[ast::Cte]) -> Result<()> {
        let mut names_by_lowercase: HashMap<String, Vec<&str>> = HashMap::new();
        for sql in ctes {
            let name = &sql.alias.name;
            let similar_names = names_by_lowercase.entry(name.value.to_lowercase()).or_default();
            if similar_names.iter().any(|previous| identifier_matches(name, previous)) {
                return Err(format!("WITH defines `{name}` twice")).located_at(&sql.alias);
            }
            similar_names.push(&name.value);
            reject_unsupported([(sql.from.is_some(), "FROM after a WITH query")])
                .located_at(sql)?;
            self.ctes.push(Cte { sql: sql.clone(), is_used: false });
        }
        Ok(())
    }

    pub(super) fn bind_cte_by_name(&mut self, name: &Ident) -> Option<Result<BoundRelation>> {
        let index = self
            .ctes
            .iter()
            .rposition(|cte| identifier_matches(name, &cte.sql.alias.name.value))?;
        Some(self.bind_cte(index))
    }

    /// Binds the unreferenced CTEs from index `first` onwards, to report their errors.
    pub(super) fn check_unused_ctes(&mut self, first: usize) -> Result<()> {
        (first..self.ctes.len()).rev().try_for_each(|index| {
            if self.ctes[index].is_used { Ok(()) } else { self.bind_cte(index).map(drop) }
        })
    }

    /// Only the CTEs before `index` are in scope.
    fn bind_cte(&mut self, index: usize) -> Result<BoundRelation> {
        let mut later = self.ctes.split_off(index);
        let Cte { sql, is_used } = &mut later[0];
        *is_used = true;
        let bound =
            self.bind_query(&sql.query, None).and_then(|rows| apply_alias(rows, &sql.alias));
        self.ctes.extend(later);
        bound
    }
}
