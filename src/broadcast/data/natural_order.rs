//! Natural sort order, in which `img9` precedes `img10`. The labels and splits of stored runs depend on it.

/// Only this many digits of a number are compared by value. Any further ones are compared as text.
const MAX_NUMBER_DIGITS: usize = 20;

/// Sorts `items` by the natural order of their names, then by the names' bytes, then by the items' order.
pub fn sort_naturally<T: Ord>(items: impl IntoIterator<Item = T>, get_name: impl Fn(&T) -> String) -> Vec<T> {
    let named = items.into_iter().map(|item| (get_name(&item), item));
    let mut entries = Vec::from_iter(named.map(|named| (build_sort_key(&named.0), named)));
    entries.sort_by(|a, b| alphanumeric_sort::compare_str(&a.0, &b.0).then_with(|| a.1.cmp(&b.1)));
    entries.into_iter().map(|(_, (_, item))| item).collect()
}

/// Removes each number's leading zeros and appends `/` to it. That disables two rules of `alphanumeric_sort` that
/// stored runs do not follow: `1` before `01`, and after a number, characters above U+00FF before the others.
fn build_sort_key(name: &str) -> String {
    let encode_run = |run: &[u8]| {
        let run = String::from_utf8_lossy(run);
        if !run.starts_with(|c: char| c.is_ascii_digit()) {
            return run.into_owned();
        }
        let (number, rest) = run.split_at(run.len().min(MAX_NUMBER_DIGITS));
        let number: u128 = number.parse().expect("20 digits fit in a u128");
        format!("{number}/{}", String::from_iter(rest.chars().flat_map(|digit| [digit, '/'])))
    };
    name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(encode_run).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_sort_in_the_order_of_stored_runs() {
        // The first number of the last line has 21 digits.
        let expected = "-1 0 00 01 1 1-2 01a 1a 1章 2 10 \
                        100000000000000000000 99999999999999999999 B a a9 a10 é";
        let names = expected.split(' ').rev().map(str::to_owned);
        assert_eq!(sort_naturally(names, String::clone).join(" "), expected);
    }
}
