//! A table's name in its database.

use std::fmt;

/// A qualified table name: the optional catalog and schema, and then the table.
pub struct TableName(Vec<String>);

/// Quotes `name` as a SQL identifier, doubling each `quote` in it.
pub fn quote_identifier(name: &str, quote: char) -> String {
    format!("{quote}{}{quote}", name.replace(quote, &format!("{quote}{quote}")))
}

impl TableName {
    /// Splits `name` at each dot outside double quotes.
    pub fn parse(schema: Option<&str>, name: &str) -> Result<TableName, String> {
        let mut components: Vec<String> = schema.map(String::from).into_iter().collect();
        let mut component = String::new();
        let mut is_quoted = false;
        let mut chars = name.chars().peekable();
        while let Some(char) = chars.next() {
            match char {
                '"' if is_quoted && chars.next_if_eq(&'"').is_some() => component.push('"'),
                '"' => is_quoted = !is_quoted,
                '.' if !is_quoted => components.push(std::mem::take(&mut component)),
                _ => component.push(char),
            }
        }
        components.push(component);
        if is_quoted
            || components.iter().any(|component| component.is_empty() || component.contains('\0'))
        {
            return Err(format!(
                "{name:?} is not a table's name; write TABLE or SCHEMA.TABLE, with double quotes \
                 around a name that has a dot"
            ));
        }
        Ok(TableName(components))
    }

    /// Returns the quoted name as written, in lowercase and in uppercase, since databases fold the
    /// case of unquoted names.
    pub fn list_case_variants(&self, quote: char) -> Vec<String> {
        let mut variants = Vec::new();
        for convert_case in [str::to_string, str::to_lowercase, str::to_uppercase] {
            let components: Vec<_> = self
                .0
                .iter()
                .map(|component| quote_identifier(&convert_case(component), quote))
                .collect();
            if !variants.contains(&components.join(".")) {
                variants.push(components.join("."));
            }
        }
        variants
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}
