//! Operations on TOML tables of settings.

use indexmap::IndexMap;
use toml::{Table, Value};

/// Values by their dotted keys.
pub(crate) type DottedValues = IndexMap<String, Value>;

pub(crate) fn flatten_table(table: &Table) -> DottedValues {
    let flatten_entry = |(key, value): (&String, &Value)| match value {
        Value::Table(inner) => {
            flatten_table(inner).into_iter().map(|(rest, value)| (format!("{key}.{rest}"), value)).collect()
        }
        _ => vec![(key.clone(), value.clone())],
    };
    table.iter().flat_map(flatten_entry).collect()
}

pub(super) fn get_value<'a>(table: &'a Table, dotted_key: &str) -> Option<&'a Value> {
    match dotted_key.split_once('.').filter(|_| !table.contains_key(dotted_key)) {
        Some((key, rest)) => get_value(table.get(key)?.as_table()?, rest),
        None => table.get(dotted_key),
    }
}

/// `None` removes the key.
pub(super) fn replace_value(table: &mut Table, dotted_key: &str, value: Option<Value>) {
    match (dotted_key.split_once('.'), value) {
        (Some((key, rest)), value) => {
            if let Some(Value::Table(inner)) = table.get_mut(key) {
                replace_value(inner, rest, value);
            }
        }
        (None, Some(value)) => _ = table.insert(dotted_key.into(), value),
        (None, None) => _ = table.remove(dotted_key),
    }
}

/// Merges `overlay` into `base` recursively. The values of `overlay` take precedence.
pub(super) fn merge(base: &mut Table, overlay: Table) {
    // Changing `networks` discards the previous architecture's table.
    if let (Some(Value::String(old)), Some(Value::String(new))) =
        (base.get("networks").cloned(), overlay.get("networks"))
        && old != *new
    {
        base.remove(&old);
    }
    // Changing `task` discards the viewer's `loss`.
    if overlay.get("task").is_some_and(|task| base.get("task") != Some(task)) {
        base.remove("loss");
    }
    // An explicit `lr` is not rescaled by `lr_bits`.
    if overlay.contains_key("lr") {
        base.remove("lr_bits");
    }
    for (key, value) in overlay {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(inner)), Value::Table(changes)) => merge(inner, changes),
            (_, value) => _ = base.insert(key, value),
        }
    }
}

/// A table that contains only `value`, at `dotted_key`.
pub(super) fn build_nested_table(dotted_key: &str, value: Value) -> Table {
    let (key, value) = match dotted_key.split_once('.') {
        Some((key, rest)) => (key, build_nested_table(rest, value).into()),
        None => (dotted_key, value),
    };
    Table::from_iter([(key.to_owned(), value)])
}
