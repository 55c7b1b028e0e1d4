//! `semcast bench`

use std::path::{Path, PathBuf};

use super::device_setup::open_unvalidated_device;
use super::output::{print_json, print_line, print_notice};
use super::progress::create_progress_bar;
use super::table::{format_measurement, format_table, row};
use crate::kernels::{Precision, Target, Vendor};
use crate::run::save_tuning;
use crate::study::bench::{
    Ceilings, Comparison, Conclusion, EditedShaders, Failure, Job, Language, Measurement, PlanSummary, Results,
    Selection,
};
use crate::study::require_image_output;
use crate::tensor::Device;
use crate::{Error, Result};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  semcast bench --json --roofline roofline.png > before.json
  semcast bench matmul --shape 1024x1024x1024 --precision f16
  semcast bench 'mnist-paper receiver-step batch=256' --profile
  semcast bench attention --shaders my-shaders --baseline
  semcast bench 'cifar10 cycle' --plan --target radeon
  semcast bench --compare before.json after.json
  semcast bench 'conv 64x14' --variant auto --emit msl")]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// Print the results in the format that --compare and the peers read
    #[arg(long)]
    json: bool,
    /// List the cases and their variants, and run nothing
    #[arg(long, group = "inspection", conflicts_with_all = ["json", "roofline", "profile", "tune"])]
    list: bool,
    /// Count the cases' dispatches, dependency levels and shaders, and run nothing
    #[arg(long, group = "inspection", conflicts_with_all = ["roofline", "profile", "tune"])]
    plan: bool,
    /// With --plan, --emit or --list: choose kernels as for this vendor's recent laptop GPU, whatever adapter is present
    #[arg(long, value_name = "NAME", ignore_case = true, requires = "inspection")]
    target: Option<Vendor>,
    /// Also time each kernel of a case by itself
    #[arg(long)]
    profile: bool,
    /// Try other tiles for each matmul first, and cache the fastest for this adapter
    #[arg(long)]
    tune: bool,
    /// Plot the matmuls under the device's ceilings, as a .png or .svg
    #[arg(long, value_name = "FILE")]
    roofline: Option<PathBuf>,
    /// Use the .wgsl files in this directory instead of the built-in ones of the same names
    #[arg(long, value_name = "DIR")]
    shaders: Option<PathBuf>,
    /// With --shaders: time the edited and the built-in shaders in alternation, and report whether they differ by more than the noise
    #[arg(long, requires = "shaders", conflicts_with_all = ["inspection", "roofline", "profile", "tune"])]
    baseline: bool,
    /// Print the cases' assembled shaders, and run nothing
    #[arg(long, value_name = "LANGUAGE", ignore_case = true, group = "inspection", requires = "filter", conflicts_with_all = ["json", "roofline", "profile", "tune"])]
    emit: Option<Language>,
    /// Compare two saved results
    #[arg(long, num_args = 2, value_names = ["A", "B"], conflicts_with_all = ["Selection", "json", "list", "profile", "tune", "roofline", "shaders", "emit", "plan"])]
    pub compare: Vec<PathBuf>,
}

pub fn run(arguments: Arguments, adapter_selector: Option<&str>) -> Result<()> {
    if let [a, b] = &arguments.compare[..] {
        return compare_files(a, b);
    }
    arguments.roofline.as_deref().map(require_image_output).transpose()?;
    let shaders = arguments.shaders.as_deref().map(EditedShaders::read).transpose()?;
    let device = open_unvalidated_device(adapter_selector)?;
    let device = arguments.target.map_or(device.clone(), |vendor| {
        device.with_target(Target { is_plan_only: true, ..Target::for_vendor(vendor) })
    });
    let mut jobs = arguments.selection.list_jobs(&device)?;
    let edited = shaders.as_ref().map_or(device.clone(), |shaders| shaders.apply(&device));
    if arguments.list {
        let rows = jobs.iter().map(|job| row![job.case, job.variant.name, job.variant.target.precision]);
        return print_line(format_table(&[vec![row!["case", "variant", "precision"]], rows.collect()].concat(), 3));
    }
    if arguments.selection.variant.is_none() {
        if arguments.plan || arguments.baseline {
            jobs.retain(Job::is_auto_variant);
        } else if arguments.emit.is_some() {
            jobs.dedup_by(|later, first| later.case == first.case);
        }
    }
    if let Some(shaders) = &shaders {
        for path in shaders.validate(&device, &jobs)? {
            print_notice(format_args!("{} is not used by the selected cases and variants.", path.display()));
        }
    }
    if arguments.plan {
        return print_plans(&edited, &jobs, arguments.json);
    }
    if let Some(language) = arguments.emit {
        return jobs.iter().try_for_each(|job| print_shaders(&edited, job, language));
    }

    let ceilings = Ceilings::measure(&device)?;
    if let Some(shaders) = shaders.filter(|_| arguments.baseline) {
        return compare_with_baseline(&device, &shaders, &jobs, &ceilings, arguments.json);
    }
    device.tuning().is_enabled = arguments.tune;
    let (results, failures) =
        run_jobs(&edited, &jobs, &ceilings, |device, job| job.measure(device, &ceilings, arguments.profile));
    let engine = concat!(env!("CARGO_PKG_NAME"), " ", env!("CARGO_PKG_VERSION")).into();
    let adapter = device.gpu().adapter().to_string();
    let results = Results { engine, device: adapter, ceilings: Some(ceilings), results, failures };
    let failures = results.failures.len();
    if results.results.is_empty() {
        if arguments.json && failures > 0 {
            print_json(&results)?;
        }
        return Err(Error::Numbers("nothing could be timed".into()));
    }
    if arguments.json { print_json(&results) } else { print_line(format_results(&results)) }?;
    if let Some(path) = &arguments.roofline {
        results.plot_roofline(&ceilings).save(path)?;
    }
    if arguments.tune {
        save_tuning(&device)?;
    }
    require_no_failures(failures, jobs.len())
}

fn require_no_failures(failure_count: usize, job_count: usize) -> Result<()> {
    if failure_count == 0 {
        Ok(())
    } else {
        Err(Error::Numbers(format!("{failure_count} of {job_count} cases failed")))
    }
}

/// A case that fails is reported and recorded, and the rest still run.
fn run_jobs<'a, T>(
    device: &Device,
    jobs: &'a [Job],
    ceilings: &Ceilings,
    measure: impl Fn(&Device, &'a Job) -> Result<T>,
) -> (Vec<T>, Vec<Failure>) {
    let bar = create_progress_bar(jobs.len());
    let (mut device, mut results, mut failures) = (device.clone(), Vec::new(), Vec::new());
    for job in bar.wrap_iter(jobs.iter()) {
        let name = format!("{} ({}, {})", job.case, job.variant.name, job.variant.target.precision);
        bar.set_message(name.clone());
        // On Vulkan, a shader that the driver rejects loses the device.
        let measure_job = || device.reopen_if_lost().and_then(|()| measure(&device, job));
        match job.is_safe(ceilings).then(measure_job) {
            Some(Ok(measured)) => results.push(measured),
            None => bar.suspend(|| {
                print_notice(format_args!("{name} is skipped: it could exceed the driver's watchdog timeout."))
            }),
            Some(Err(Error::Memory(message))) => {
                bar.suspend(|| print_notice(format_args!("{name} is skipped: {message}")));
            }
            Some(Err(error)) => {
                failures.push(Failure {
                    case: job.case.clone(),
                    variant: job.variant.name.clone(),
                    precision: job.variant.target.precision.to_string(),
                    error: error.to_string(),
                });
                bar.suspend(|| print_notice(format_args!("{name} FAILED: {error}")));
            }
        }
    }
    (results, failures)
}

fn format_results(results: &Results) -> String {
    let mut text = format!("{} on {}\n", results.engine, results.device);
    if let Some(Ceilings { f32_gflops, f16_gflops, gb_per_s }) = results.ceilings {
        let f16_rate = f16_gflops.map_or_else(String::new, |rate| format!(", {} in f16", format_measurement(rate)));
        text += &format!(
            "Ceilings: {} GFLOP/s in f32{f16_rate}, and {} GB/s\n",
            format_measurement(f32_gflops),
            format_measurement(gb_per_s)
        );
    }
    let format_row = |measured: &Measurement| {
        let Measurement { case, variant, precision, .. } = measured;
        let spread = format!("{} to {}", format_measurement(measured.min_ms), format_measurement(measured.max_ms));
        let [gflops, traffic] =
            [measured.gflops, measured.gb_per_s].map(|rate| rate.map(format_measurement).unwrap_or_default());
        let share = measured.share.map(|share| format!("{:.0}%", share * 100.0)).unwrap_or_default();
        row![case, variant, precision, format_measurement(measured.median_ms), spread, gflops, traffic, share]
    };
    let header = row!["case", "variant", "precision", "median ms", "range", "GFLOP/s", "GB/s", "of ceiling"];
    text +=
        &format!("\n{}", format_table(&[vec![header], results.results.iter().map(format_row).collect()].concat(), 3));
    for measured in results.results.iter().filter(|measured| !measured.kernels.is_empty()) {
        text += &format!("\n\n{} ({}, {}), in ms:", measured.case, measured.variant, measured.precision);
        text.extend(measured.kernels.iter().map(|(name, time)| format!("\n{time:>10.3}  {name}")));
    }
    text
}

fn print_plans(device: &Device, jobs: &[Job], as_json: bool) -> Result<()> {
    let summaries: Vec<_> = jobs.iter().map(|job| job.summarize_plan(device)).collect::<Result<_>>()?;
    if as_json {
        return print_json(&summaries);
    }
    let mut rows = vec![row!["case", "variant", "precision", "dispatches", "dependency levels", "shaders"]];
    for PlanSummary { case, variant, precision, dispatches, dependency_levels, shaders } in summaries {
        rows.push(row![case, variant, precision, dispatches, dependency_levels, shaders]);
    }
    print_line(format_table(&rows, 3))
}

fn print_shaders(device: &Device, job: &Job, language: Language) -> Result<()> {
    let print_one = |(name, source): &(String, String)| {
        print_line(format_args!("// ==== {}: {name}\n\n{}", job.case, language.translate(source)?))
    };
    job.emit_shaders(device)?.iter().try_for_each(print_one)
}

fn compare_files(a_path: &Path, b_path: &Path) -> Result<()> {
    let (a, b) = (Results::open(a_path)?, Results::open(b_path)?);
    let format_row = |[a, b]: [&Measurement; 2]| {
        let [a_name, b_name] = [a, b].map(|measured| format!("{}, {}", measured.variant, measured.precision));
        let overlap = if a.min_ms <= b.max_ms && b.min_ms <= a.max_ms { "~ " } else { "" };
        let ratio = format!("{overlap}{:.2}", b.median_ms / a.median_ms);
        row![a.case, a_name, b_name, format_measurement(a.median_ms), format_measurement(b.median_ms), ratio]
    };
    let rows: Vec<_> = a.list_pairs(&b).into_iter().map(format_row).collect();
    if rows.is_empty() && a.failures.is_empty() && b.failures.is_empty() {
        return Err(Error::file(b_path, format!("has no case in common with {}", a_path.display())));
    }
    print_line(format_args!("A: {} on {}\nB: {} on {}\n", a.engine, a.device, b.engine, b.device))?;
    print_line(format_table(&[vec![row!["case", "A", "B", "A ms", "B ms", "B / A"]], rows].concat(), 3))?;
    print_line("\nAbove 1, A is faster. ~ marks rounds that overlap.")?;
    for (label, results, other) in [("A", &a, &b), ("B", &b, &a)] {
        let failed = results.failures.iter().map(|Failure { case, variant, precision, error }| {
            format!("\n  {case} ({variant}, {precision}): {}", error.lines().next().unwrap_or_default())
        });
        let untimed = other.find_unmatched(results).into_iter();
        let untimed =
            untimed.map(|Measurement { case, variant, precision, .. }| format!("\n  {case} ({variant}, {precision})"));
        for (heading, lines) in [("FAILED", String::from_iter(failed)), ("Not timed", String::from_iter(untimed))] {
            if !lines.is_empty() {
                print_line(format_args!("\n{heading} in {label}:{lines}"))?;
            }
        }
    }
    Ok(())
}

/// One row of `--baseline --json`.
#[derive(serde::Serialize)]
struct BaselineRow<'a> {
    case: &'a str,
    variant: &'a str,
    precision: Precision,
    #[serde(flatten)]
    comparison: Comparison,
}

fn compare_with_baseline(
    device: &Device,
    shaders: &EditedShaders,
    jobs: &[Job],
    ceilings: &Ceilings,
    as_json: bool,
) -> Result<()> {
    let (comparisons, failures) = run_jobs(device, jobs, ceilings, |device, job| {
        let comparison = job.compare([&shaders.apply_originals(device), &shaders.apply(device)])?;
        Ok(BaselineRow {
            case: &job.case,
            variant: &job.variant.name,
            precision: job.variant.target.precision,
            comparison,
        })
    });
    if comparisons.is_empty() {
        return Err(Error::Numbers("nothing could be timed".into()));
    }
    if as_json {
        print_json(&comparisons)?;
        return require_no_failures(failures.len(), jobs.len());
    }
    let mut rows = vec![row![
        "case",
        "variant",
        "precision",
        "the edit is",
        "built-in ms",
        "edited ms",
        "speedup",
        "99.8% interval"
    ]];
    for BaselineRow { case, variant, precision, comparison } in comparisons {
        let Comparison { baseline_ms, edited_ms, speedup, interval: [lower, upper], conclusion } = comparison;
        let conclusion = match conclusion {
            Conclusion::Faster => "faster",
            Conclusion::Slower => "slower",
            Conclusion::WithinNoise => "within the noise",
        };
        let (speedup, interval) = (format!("{speedup:.2}"), format!("{lower:.2} to {upper:.2}"));
        rows.push(row![
            case,
            variant,
            precision,
            conclusion,
            format_measurement(baseline_ms),
            format_measurement(edited_ms),
            speedup,
            interval
        ]);
    }
    print_line(format_args!("{}\n\n{}", device.gpu().adapter(), format_table(&rows, 4)))?;
    require_no_failures(failures.len(), jobs.len())
}
