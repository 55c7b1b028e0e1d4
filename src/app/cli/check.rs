//! `semcast check`

use std::time::Instant;

use indicatif::ProgressIterator;

use super::device_setup::open_unvalidated_device;
use super::output::print_line;
use super::table::{format_table, row};
use crate::check::{Case, Suite, list_stress_tested_variants};
use crate::tensor::Device;
use crate::{Error, Result};

/// The rows of the table, without its header, and the messages that do not fit in them.
#[derive(Default)]
struct Report {
    rows: Vec<Vec<String>>,
    messages: String,
    failure_count: usize,
}

pub fn run(adapter_selector: Option<&str>) -> Result<()> {
    let (mut device, start) = (open_unvalidated_device(adapter_selector)?, Instant::now());
    let mut report = Report::default();
    report.check_cases(&mut device, &Suite::built_in().cases);
    report.run_stress_tests(&device);
    let Report { rows, messages, failure_count } = report;

    let (check_count, seconds) = (rows.len(), start.elapsed().as_secs_f64());
    let header = row!["operation", "variant", "precision", "result", "value error", "gradient error"];
    let (version, os, arch) = (env!("CARGO_PKG_VERSION"), std::env::consts::OS, std::env::consts::ARCH);
    let (adapter, table) = (device.gpu().adapter(), format_table(&[vec![header], rows].concat(), 4));
    print_line(format_args!("semcast {version} on {os} {arch}, {adapter}\n\n{table}\n"))?;
    print_line(format_args!(
        "{messages}{} of {check_count} checks passed in {seconds:.1} s",
        check_count - failure_count
    ))?;
    match failure_count {
        0 => Ok(()),
        _ => {
            Err(Error::Numbers(format!("{failure_count} checks failed on this adapter; please report the table above")))
        }
    }
}

impl Report {
    /// A variant that the driver rejects, or that loses the device, is reported, and the rest are still checked.
    fn check_cases(&mut self, device: &mut Device, cases: &[Case]) {
        let checks: Vec<_> = cases
            .iter()
            .flat_map(|case| case.list_variants(device.target()).into_iter().map(move |variant| (case, variant)))
            .collect();
        for (case, variant) in checks.iter().progress() {
            let outcome = device.reopen_if_lost().and_then(|()| case.check(device, variant.target));
            let result = match &outcome {
                Ok(outcome) if !outcome.in_bounds => "OUT OF BOUNDS",
                Ok(outcome) if !outcome.passed => "WRONG",
                Ok(_) => "ok",
                Err(error) => {
                    self.messages += &format!("{} ({}): {error}\n", case.name, variant.name);
                    "ERROR"
                }
            };
            let errors = outcome.map_or([None; 2], |outcome| [Some(outcome.value_error), outcome.gradient_error]);
            let [value, gradient] = errors.map(|error| error.map_or("-".into(), |error| format!("{error:.1e}")));
            self.failure_count += usize::from(result != "ok");
            self.rows.push(row![case.name, variant.name, variant.target.precision, result, value, gradient]);
        }
    }

    fn run_stress_tests(&mut self, device: &Device) {
        for variant in list_stress_tested_variants(device.target()) {
            let fault = Suite::built_in().find_fault(device, variant).unwrap_or_else(|error| Some(error.to_string()));
            let (precision, result) =
                (variant.apply_to(device.target()).precision, if fault.is_some() { "WRONG" } else { "ok" });
            self.failure_count += usize::from(fault.is_some());
            self.messages.extend(fault.map(|fault| format!("{variant}: {fault}\n")));
            self.rows.push(row!["stress test", variant, precision, result, "-", "-"]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::cases;
    use crate::kernels::ShaderOverrides;

    fn open_test_device() -> Device {
        Device::open_unvalidated(std::env::var("SEMCAST_TEST_DEVICE").ok().as_deref()).unwrap()
    }

    #[test]
    fn checks_continue_after_a_shader_loses_the_device() {
        let suite = Suite::built_in();
        let file = *suite.shader_files.iter().find(|file| file.name() == "ldpc").unwrap();
        let faulty_source = format!("// semcast: lose the device\n{}", file.source());
        let mut device = open_test_device().with_shader_overrides(ShaderOverrides([(file, faulty_source)].into()));

        let mut report = Report::default();
        report.check_cases(
            &mut device,
            &[suite.build_benchmark("ldpc", "1x40x60").unwrap().unwrap(), cases::build_gelu_case(7)],
        );
        assert_eq!(Vec::from_iter(report.rows.iter().map(|row| &row[3])), ["ERROR", "ok"]);
        assert!(report.messages.contains("was lost"), "{}", report.messages);
    }

    #[test]
    fn stress_tests_cover_f16_and_the_matrix_units() {
        let (device, mut report) = (open_test_device(), Report::default());
        report.run_stress_tests(&device);
        let has_row = |name: &str| report.rows.iter().any(|row| row[1].contains(name));
        assert_eq!(has_row("overflow"), device.target().has_f16);
        assert_eq!(has_row("cooperative"), device.target().matrix_units.is_some());
        assert_eq!(report.failure_count, 0, "{}", report.messages);
    }
}
