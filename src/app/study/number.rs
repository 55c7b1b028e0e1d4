//! Number formatting for tables.

/// Formats `value` with `digit_count` significant digits and at most `max_decimals` decimals. Integer digits are never
/// rounded away.
pub fn format_significant_digits(value: f64, digit_count: u8, max_decimals: u8) -> String {
    let decimals = f64::from(digit_count) - 1.0 - value.abs().log10().floor();
    format!("{value:.*}", decimals.clamp(0.0, max_decimals.into()) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn significant_digits_are_bounded_by_the_integer_part_and_max_decimals() {
        let actual = [12345.6, 12.345, -0.012345, 1.2345e-5].map(|value| format_significant_digits(value, 3, 6));
        assert_eq!(actual, ["12346", "12.3", "-0.0123", "0.000012"]);
    }
}
