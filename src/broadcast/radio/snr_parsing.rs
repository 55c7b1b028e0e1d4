//! Parsing SNRs and lists of SNRs.

use super::Snr;

const MAX_SNR_COUNT: usize = 1000;

fn parse_numbers(text: &str, separator: char) -> Result<Vec<f64>, String> {
    text.split(separator).map(|field| field.trim().parse().map_err(|_| format!("`{field}` is not a number"))).collect()
}

fn validate_snr(snr: Snr) -> Result<Snr, String> {
    snr.validate("an SNR in dB").map(|()| snr).map_err(|error| error.to_string())
}

impl Snr {
    /// Parses `DB` or `LO:HI`.
    pub fn parse(text: &str) -> Result<Snr, String> {
        match parse_numbers(text, ':')?[..] {
            [db] => validate_snr(Snr::Fixed(db)),
            [low, high] => validate_snr(Snr::Range([low, high])),
            _ => Err(format!("expected a value, such as 5, or a range, such as 0:10, not `{text}`")),
        }
    }

    /// Parses `A,B,C` or `LO:HI:STEP`.
    pub fn parse_list(text: &str) -> Result<Vec<f64>, String> {
        let snrs = if text.contains(':') {
            let [low, high, step] = parse_numbers(text, ':')?[..] else {
                return Err(format!("a range needs a step: expected LO:HI:STEP, such as -6:18:2, not `{text}`"));
            };
            validate_snr(Snr::Range([low, high]))?;
            if !(step > 0.0 && step.is_finite()) {
                return Err(format!("the step must be a number above 0, not {step}"));
            }
            // Rounding keeps 0:0.3:0.1 from missing its end or printing 0.30000000000000004. Adding 0 turns -0 into 0.
            let get_snr = |index: usize| ((low + index as f64 * step) * 1e9).round() / 1e9 + 0.0;
            (0..=MAX_SNR_COUNT).map(get_snr).take_while(|&db| db <= high + 1e-9).collect()
        } else {
            parse_numbers(text, ',')?
        };
        if snrs.len() > MAX_SNR_COUNT {
            return Err(format!("at most {MAX_SNR_COUNT} SNRs can be evaluated at once, but the list has more"));
        }
        snrs.iter().try_for_each(|&db| validate_snr(Snr::Fixed(db)).map(drop))?;
        Ok(snrs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_includes_both_bounds_without_rounding_errors() {
        assert_eq!(Snr::parse_list("-0.1:0.3:0.1"), Ok(vec![-0.1, 0.0, 0.1, 0.2, 0.3]));
        assert_eq!(Snr::parse_list("-6, 0,2.5"), Ok(vec![-6.0, 0.0, 2.5]));
        assert_eq!(Snr::parse("-5:5"), Ok(Snr::Range([-5.0, 5.0])));
    }
}
