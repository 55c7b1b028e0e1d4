//! `semcast sweep`, locally and on Slurm, and `semcast reproduce`.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use assert_cmd::assert::OutputAssertExt;
use semcast::separate::Budget;
use semcast::study::figures::{FIGURE_NUMBERS, Figure};
use semcast::study::sweep::list_unfinished_runs;

use crate::cli::Workspace;
use crate::common::{encode_idx_files, load_digits, write_files};

const SWEEP: &str = "
base = 'minimal.toml'
seeds = [3, 4]
train = { cycles = 30, checkpoint_seconds = 0 }
[grid]
train.lr = [0.001, 0.003]
[eval]
snr = '0:5:5'
limit = 100
";

fn create_sweep_workspace(text: &str) -> Workspace {
    let workspace = Workspace::new();
    fs::write(workspace.path("grid.toml"), text).unwrap();
    workspace
}

fn read_table(workspace: &Workspace, name: &str) -> Vec<HashMap<String, String>> {
    csv::Reader::from_path(workspace.path(name)).unwrap().deserialize().map(Result::unwrap).collect()
}

/// The path and modification time of the file `name` in each run that has one.
fn list_modification_times(workspace: &Workspace, directory: &str, name: &str) -> Vec<(PathBuf, SystemTime)> {
    let files = fs::read_dir(workspace.path(directory).join("runs"))
        .into_iter()
        .flatten()
        .map(|run| run.unwrap().path().join(name));
    files.filter_map(|file| Some((file.clone(), file.metadata().ok()?.modified().ok()?))).collect()
}

#[test]
fn a_sweep_that_is_killed_and_resumed_on_two_devices_gives_the_same_table() {
    let workspace = create_sweep_workspace(SWEEP);
    workspace.assert_success("sweep grid.toml --out reference");
    let (expected, rows) =
        (fs::read(workspace.path("reference/results.csv")).unwrap(), read_table(&workspace, "reference/results.csv"));
    assert_eq!(
        (rows.len(), &*rows[6]["train.lr"], &*rows[6]["metric"], &*rows[6]["seeds"]),
        (12, "0.003", "psnr_db", "2")
    );
    let psnr = |run: &str| {
        workspace.run_for_json_rows(&format!("eval reference/runs/{run} --snr 0 --limit 100 --json"))[0]["psnr_db"]
            .as_f64()
            .unwrap()
    };
    let (values, [mean, ci95]) = (
        Vec::from_iter(rows[6]["runs"].split(' ').map(psnr)),
        ["mean", "ci95"].map(|key| rows[6][key].parse::<f64>().unwrap()),
    );
    assert!(
        (mean - (values[0] + values[1]) / 2.0).abs() < 1e-9
            && (ci95 - 12.706_204_736_174_7 * (values[0] - values[1]).abs() / 2.0).abs() < 1e-9
    );

    let models = list_modification_times(&workspace, "reference", "model.safetensors");
    workspace.assert_success("sweep grid.toml --out reference");
    assert!(models.len() == 4 && models == list_modification_times(&workspace, "reference", "model.safetensors"));

    let mut killed = workspace
        .build_command("sweep grid.toml --out killed")
        .stderr(Stdio::null())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    while list_modification_times(&workspace, "killed", "model.safetensors").len() < 2
        && killed.try_wait().unwrap().is_none()
    {
        std::thread::sleep(Duration::from_millis(2));
    }
    killed.kill().and_then(|()| killed.wait()).unwrap();
    let device = std::env::var("SEMCAST_TEST_DEVICE").unwrap_or("0".into());
    workspace.build_command(&format!("sweep grid.toml --out killed --device {device},{device}")).assert().success();
    assert!(fs::read(workspace.path("killed/results.csv")).unwrap() == expected);
}

#[test]
#[ignore = "installs Slurm if it is missing; .ci/run includes it"]
fn slurm_gives_the_same_table() {
    let (workspace, device) =
        (create_sweep_workspace(SWEEP), std::env::var("SEMCAST_TEST_DEVICE").unwrap_or("0".into()));
    workspace.assert_success("sweep grid.toml --out reference");
    let expected = fs::read(workspace.path("reference/results.csv")).unwrap();

    let wait = "\"$@\" && while [ -n \"$(squeue --noheader)\" ]; do sleep 0.2; done";
    let mut slurm = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/with-slurm"));
    slurm.current_dir(workspace.root()).args([
        "sh",
        "-c",
        wait,
        "sh",
        env!("CARGO_BIN_EXE_semcast"),
        "sweep",
        "grid.toml",
        "--device",
        &device,
    ]);
    slurm.args(["--slurm", "--sbatch", "--time=5", "--out", "a $(cluster's) %j"]).assert().success();
    assert!(fs::read(workspace.path("a $(cluster's) %j/results.csv")).unwrap() == expected);
}

#[cfg(unix)]
#[test]
fn a_submitted_sweep_runs_from_its_snapshot_and_no_table_is_lost() {
    use std::os::unix::fs::PermissionsExt;
    let format_sweep =
        |bits| format!("base = 'minimal.toml'\ntrain.cycles = 1\neval.snr = [0]\ngrid.link.bits = [{bits}]");
    let workspace = create_sweep_workspace(&format_sweep(8));
    let fake_sbatch = "#!/bin/sh\necho \"$@\" >> submitted\necho 1\n";
    write_files(workspace.root(), [("bin/sbatch".into(), fake_sbatch.into())]);
    fs::set_permissions(workspace.path("bin/sbatch"), fs::Permissions::from_mode(0o755)).unwrap();
    workspace.build_command("sweep grid.toml --slurm --out out").env("PATH", workspace.path("bin")).assert().success();

    fs::write(workspace.path("grid.toml"), format_sweep(4)).unwrap();
    fs::rename(workspace.path("minimal.toml"), workspace.path("moved.toml")).unwrap();
    let program = format!("{} ", env!("CARGO_BIN_EXE_semcast"));
    for job in fs::read_to_string(workspace.path("submitted")).unwrap().lines() {
        workspace.build_command(job.split_once(&program).unwrap().1).env("SLURM_ARRAY_TASK_ID", "0").assert().success();
    }
    let first_table = read_table(&workspace, "out/results.csv");
    assert!(first_table.len() == 3 && first_table.iter().all(|row| row["link.bits"] == "8"));

    fs::rename(workspace.path("moved.toml"), workspace.path("minimal.toml")).unwrap();
    workspace.assert_failure("sweep grid.toml --gather --out out", 1, "is still the earlier table");
    assert_eq!(read_table(&workspace, "out/results.csv"), first_table);
    workspace.assert_success("sweep grid.toml --out out");
    assert_eq!(read_table(&workspace, "out/results-1.csv"), first_table);
    assert_eq!(read_table(&workspace, "out/results.csv")[0]["link.bits"], "4");
}

#[test]
fn a_failed_cell_does_not_stop_the_others() {
    let cases = "[[cases]]\nname = 'lost'\ndata.path = 'nowhere'\n[[cases]]\ntrain.kappa = 0\n[[cases]]\nname = '=fine'\nreceiver_count = 3";
    let workspace = create_sweep_workspace(&format!("base = 'tiny.toml'\ntrain.cycles = 1\neval.snr = [0]\n{cases}"));
    let assertion = workspace.build_command("sweep grid.toml").assert().code(1);
    let stderr = String::from_utf8_lossy(&assertion.get_output().stderr).into_owned();
    assert!(
        stderr.contains("FAILED: ") && stderr.contains("nowhere") && stderr.contains("train.kappa=0 cannot be run"),
        "{stderr}"
    );
    let rows = read_table(&workspace, "runs/grid-sweep/results.csv");
    assert!(rows.iter().all(|row| row["name"] == "'=fine") && rows[4]["receiver"] == "viewer2");

    write_files(&workspace.path("digits"), encode_idx_files(&load_digits(30), &load_digits(30)));
    workspace.assert_failure("sweep grid.toml", 1, "was trained on other data");
    let edited_sweep = fs::read_to_string(workspace.path("grid.toml")).unwrap().replace("snr = [0]", "snr = [5]");
    fs::write(workspace.path("grid.toml"), edited_sweep).unwrap();
    workspace.assert_failure("sweep grid.toml", 1, "was trained on other data");
}

#[test]
fn an_invalid_sweep_is_refused_before_anything_runs() {
    for (text, cause) in [
        ("base = 'mnist'", "needs `seeds`"),
        ("[grid]\ntrain.lrr = [1, 2]", "did you mean `lr`"),
        ("[grid]\nlink.bits = 64", "must be a list"),
        ("grid.link.bits = [8]\n[[cases]]\nlink.bits = 4", "both in a case and in the grid"),
        ("seeds = [1]\nkappa = 2", "such as train.kappa"),
        ("seeds = [1]\n[eval]\nsnr = '5:0:1'", "from low to high"),
        (&format!("[grid]\ntrain.kappa = {0:?}\ntrain.batch = {0:?}", [1; 101]), "between 1 and 10000"),
    ] {
        let workspace = create_sweep_workspace(text);
        workspace.assert_failure("sweep grid.toml", 2, cause);
        assert!(!workspace.path("runs").exists());
    }
    let workspace = create_sweep_workspace(SWEEP);
    fs::write(workspace.path("results.csv"), "mine").unwrap();
    workspace.assert_failure("sweep grid.toml --out .", 2, "would be replaced");
}

#[test]
fn the_figures_share_their_runs_at_every_budget() {
    for (budget, seeds, (kappa, cycles)) in
        [(Budget::Smoke, 1, (2, 20)), (Budget::Quick, 1, (5, 300)), (Budget::Full, 3, (100, 660))]
    {
        let figures: Vec<_> =
            FIGURE_NUMBERS.map(|number| Figure::new(number, budget, "none".as_ref(), None).unwrap()).collect();
        assert!(
            figures
                .iter()
                .flat_map(|figure| &figure.cells)
                .all(|cell| cell.experiments.as_ref().unwrap().len() == seeds)
        );
        let runs = list_unfinished_runs(figures.iter().flat_map(|figure| &figure.cells));
        assert_eq!(
            (runs.len(), runs[0][0].config.train.kappa, runs[0][0].config.train.cycles),
            (45 * seeds, kappa, cycles)
        );
    }
}

#[test]
fn reproduce_skips_figures_without_data_and_reuses_finished_runs() {
    let workspace = Workspace::new();
    let assertion = workspace.build_command("reproduce 9 fig12 --budget smoke --out figures").assert().success();
    assert!(
        String::from_utf8_lossy(&assertion.get_output().stderr)
            .contains("Fig. 9 is skipped: CIFAR-10 is not downloaded: run")
    );
    let svg = fs::read_to_string(workspace.path("figures/fig12.svg")).unwrap();
    assert!(
        svg.contains("Budget smoke")
            && !svg.contains("<text")
            && image::open(workspace.path("figures/fig12.png")).is_ok()
    );
    assert!(
        read_table(&workspace, "figures/fig12.csv")
            .iter()
            .any(|row| row["quantity"].starts_with('ψ') && row["budget"] == "smoke")
    );

    let models = list_modification_times(&workspace, "figures", "model.safetensors");
    workspace.assert_success("reproduce 12 --budget smoke --out figures");
    assert!(models.len() == 4 && models == list_modification_times(&workspace, "figures", "model.safetensors"));
    workspace.assert_failure("reproduce 4", 2, "5 to 13");
}
