//! `semcast bench`, and `train`'s profile and tuning.

use std::fs;

use assert_cmd::assert::OutputAssertExt;
use serde_json::{Value, json};

use crate::cli::Workspace;

#[test]
fn results_are_saved_drawn_and_compared() {
    let workspace = Workspace::new();
    let saved = workspace
        .assert_success("bench matmul --shape 40x30x20 --variant auto --precision f32 --json --roofline r.svg");
    let results: Value = serde_json::from_str(&saved).unwrap();
    let [row] = &results["results"].as_array().unwrap()[..] else { panic!("{saved}") };
    let get_number = |key: &str| row[key].as_f64().unwrap();
    assert_eq!(row["case"], "matmul 40x30x20");
    assert!(0.0 < get_number("least_ms") && get_number("least_ms") <= get_number("median_ms"));
    assert!(get_number("median_ms") <= get_number("most_ms"));
    assert_eq!((get_number("gflops") * get_number("median_ms") * 1e6).round(), 2.0 * 40.0 * 30.0 * 20.0);
    assert_eq!((get_number("gb_per_s") * get_number("median_ms") * 1e6).round(), 4.0 * (1200.0 + 800.0 + 600.0));
    assert!(
        fs::read_to_string(workspace.path("r.svg"))
            .unwrap()
            .contains(results["device"].as_str().unwrap().split(" [").next().unwrap())
    );

    let slower = 3.0 * get_number("median_ms");
    let row = json!({
        "case": row["case"], "variant": "eager", "precision": "bf16",
        "median_ms": slower, "least_ms": slower, "most_ms": slower,
    });
    let peer = json!({ "engine": "peer", "device": "cpu", "results": [row] });
    fs::write(workspace.path("ours.json"), saved).unwrap();
    fs::write(workspace.path("peer.json"), format!("\u{feff}{peer}")).unwrap();
    for (files, ratio) in [("ours.json peer.json", "3.00 |"), ("peer.json ours.json", "0.33 |")] {
        assert!(workspace.assert_success(&format!("bench --compare {files}")).contains(ratio));
    }
    workspace.assert_failure("bench --compare ours.json tiny.toml", 1, "is not what `semcast bench --json` prints");
}

/// A case is timed only if it matches its reference.
#[test]
fn the_variants_without_fusion_and_without_split_k_are_correct() {
    let workspace = Workspace::new();
    assert!(
        workspace.assert_success("bench unfused+backward --shape 2x4x2x6x2x2").contains("unfused+backward 2x4x2x6x2x2")
    );
    let shaders =
        |variant| workspace.assert_success(&format!("bench matmul --shape 8x8x2048 --variant {variant} --emit wgsl"));
    assert!(shaders("auto").contains(" splits)") && !shaders("unsplit").contains(" splits)"));
}

#[test]
fn an_edited_shader_is_used_and_a_wrong_one_is_not_timed() {
    let workspace = Workspace::new();
    let edit = |from: &str, to: &str| {
        fs::create_dir_all(workspace.path("edited")).unwrap();
        fs::write(workspace.path("edited/sum.wgsl"), include_str!("../../shaders/engine/sum.wgsl").replace(from, to))
            .unwrap();
    };
    let bench = "bench sum --shape 3x100x1 --variant auto --shaders edited";
    edit("sums += ", "sums -= ");
    assert!(workspace.assert_success(&format!("{bench} --emit wgsl")).contains("sums -= Vector(load_x"));
    workspace.assert_failure(bench, 1, "the result is wrong, so it was not timed");
    edit("sums += ", "sums + = ");
    workspace.assert_failure(&format!("{bench} --emit msl"), 1, "sums + = ");
    fs::write(workspace.path("edited/summ.wgsl"), "").unwrap();
    workspace.assert_failure(bench, 1, "replaces no shader");
}

#[test]
fn a_compile_error_cites_the_edited_file_and_line_once() {
    let workspace = Workspace::new();
    fs::create_dir(workspace.path("edited")).unwrap();
    let original = include_str!("../../shaders/engine/sum.wgsl");
    let line = original.lines().position(|line| line.contains("sums += ")).unwrap() + 1;
    for (faulty_line, cause) in [
        ("let x = ;", "expected expression"),
        ("let x = undefined_name;", "undefined_name"),
        ("let x = THREADS + f32(THREADS);", "Add"),
        ("#if", "syntax error"),
        ("let x = {{ undefined_constant }};", "undefined"),
        ("@unroll for (;;) {", "cannot unroll `@unroll for (;;) {`"),
    ] {
        let mut lines = Vec::from_iter(original.lines());
        lines.insert(line - 1, faulty_line);
        // As an editor on Windows may save it.
        fs::write(workspace.path("edited/sum.wgsl"), format!("\u{feff}{}", lines.join("\r\n"))).unwrap();
        let assertion =
            workspace.build_command("bench sum --shape 3x100x1 --variant all --shaders edited").assert().code(1);
        let message = String::from_utf8_lossy(&assertion.get_output().stderr);
        assert_eq!(message.matches("sum.wgsl").count(), 1, "{message}");
        assert!(message.contains(&format!("sum.wgsl:{line}: ")) && message.contains(cause), "{message}");
    }
}

#[test]
fn a_baseline_comparison_has_an_interval_and_names_an_unused_file() {
    let workspace = Workspace::new();
    fs::create_dir(workspace.path("edited")).unwrap();
    fs::write(workspace.path("edited/sum.wgsl"), include_str!("../../shaders/engine/sum.wgsl")).unwrap();
    fs::write(workspace.path("edited/ldpc.wgsl"), "").unwrap();
    let assertion =
        workspace.build_command("bench sum --shape 3x100x1 --shaders edited --baseline --json").assert().success();
    assert!(String::from_utf8_lossy(&assertion.get_output().stderr).contains("ldpc.wgsl is not used"));
    let rows: Vec<Value> = serde_json::from_slice(&assertion.get_output().stdout).unwrap();
    let [row] = &rows[..] else { panic!("{rows:?}") };
    assert!(
        [&row["interval"][0], &row["speedup"], &row["interval"][1]].map(|value| value.as_f64().unwrap()).is_sorted()
    );
    assert!(row["case"] == "sum 3x100x1" && row["conclusion"].is_string(), "{row}");
    workspace.assert_failure("bench sum --baseline", 2, "--shaders");
}

#[test]
fn cases_are_listed_and_emitted_and_invalid_ones_are_rejected() {
    let workspace = Workspace::new();
    let listed = workspace.assert_success("bench --list");
    assert!(["staged 128x128", "team of 256", "mnist-paper cycle"].iter().all(|part| listed.contains(part)));
    let listed = workspace.build_command("bench --list").arg("gelu 1048").output().unwrap().stdout;
    assert!(String::from_utf8_lossy(&listed).contains("gelu 1048 "));
    assert!(workspace.assert_success("bench gelu --shape 9 --emit msl").contains("kernel void"));
    assert!(workspace.assert_success("bench gelu --shape 9 --emit hlsl").contains("[numthreads("));
    for (arguments, cause) in [
        ("matmal", "no case matches `matmal`"),
        ("matmul --shape 4x4", "MxNxK"),
        ("matmul --shape 4x0x4", "MxNxK"),
        ("matmul --shape 9999999999x9999999999x2", "at most 1e12"),
        ("attention --shape 1x6x6x8x2x4", "divides the grid"),
        ("ssim --shape 1x5x5x1", "at least 11x11"),
        ("gelu --variant staged", "they have auto (f32)"),
        ("gelu --roofline roof.gif", ".png or .svg"),
    ] {
        workspace.assert_failure(&format!("bench {arguments}"), 2, cause);
    }
}

#[test]
fn the_presets_stay_within_their_dispatch_and_shader_counts_on_every_target() {
    let workspace = Workspace::new();
    for target in ["nvidia", "radeon", "intel", "apple"] {
        // Metal binds 28 buffers, so the optimiser's steps there take more dispatches, in more combinations.
        let [mnist_shaders, cifar10_shaders] = if target == "apple" { [65, 155] } else { [60, 120] };
        let limits = [
            ("mnist cycle", 75, mnist_shaders),
            ("mnist-paper cycle", 2400, 90),
            ("cifar10 cycle", 500, cifar10_shaders),
        ];
        let mut command = workspace.build_command(&format!("bench --plan --json --target {target}"));
        let assertion = command.arg(limits.map(|(case, ..)| case).join(",")).assert().success();
        let rows: Vec<Value> = serde_json::from_slice(&assertion.get_output().stdout).unwrap();
        assert_eq!(rows.len(), 2 * limits.len());
        for (rows, (case, max_dispatches, max_shaders)) in rows.chunks(2).zip(limits) {
            for (row, precision) in rows.iter().zip(["f32", "f16"]) {
                let get_count = |key: &str| row[key].as_u64().unwrap();
                assert_eq!((&row["case"], &row["precision"]), (&json!(case), &json!(precision)));
                assert!(
                    (get_count("dependency_levels")..=max_dispatches).contains(&get_count("dispatches")),
                    "{target}: {row}"
                );
                assert!((1..=max_shaders).contains(&get_count("shaders")), "{target}: {row}");
            }
        }
    }
}

#[test]
fn a_target_applies_only_where_nothing_runs_and_takes_a_settings_file() {
    let workspace = Workspace::new();
    let emit = |target| {
        workspace
            .assert_success(&format!("bench matmul --shape 256x256x256 --precision f16 --emit wgsl --target {target}"))
    };
    assert!(
        emit("radeon").contains("coop_mat16x16")
            && emit("apple").contains("coop_mat8x8")
            && !emit("intel").contains("coop_mat")
    );
    workspace.assert_failure("bench gelu --target radeon", 2, "--plan");
    let assertion = workspace
        .build_command("bench --plan --target nvidia --precision f32")
        .arg("tiny.toml cycle")
        .assert()
        .success();
    assert!(String::from_utf8_lossy(&assertion.get_output().stdout).contains("| tiny.toml cycle | auto"));
}

#[test]
fn profiling_and_tuning_do_not_change_a_run() {
    let workspace = Workspace::new();
    // Wide enough for some products to be worth tuning.
    let train = "train tiny.toml --cycles 3 --set train.batch=48 --set model.conv.features=300";
    workspace.assert_success(&format!("{train} --out untuned"));
    let printed = workspace.assert_success(&format!("{train} --out tuned --tune --profile"));
    workspace.assert_success(&format!("{train} --out cached"));
    assert!(workspace.read_run_files("untuned") == workspace.read_run_files("tuned"));
    assert!(workspace.read_run_files("untuned") == workspace.read_run_files("cached"));
    assert!(printed.contains("| ReceiverStep |    2 |"), "{printed}");

    let trace: Value = serde_json::from_slice(&fs::read(workspace.path("tuned/trace.json")).unwrap()).unwrap();
    let list_track_events =
        |track| trace["traceEvents"].as_array().unwrap().iter().filter(move |event| event["tid"] == track);
    let stages: Vec<_> = list_track_events(1).filter(|event| event["ph"] == "X").map(|event| &event["name"]).collect();
    assert_eq!(stages, ["Broadcast", "ReceiverStep", "ReceiverStep", "RollOut", "InnerStep", "WeightStep"]);
    assert!(
        list_track_events(2).any(|event| event["name"].as_str().unwrap().starts_with("conv") && event["dur"] != 0.0)
    );

    // What is saved is what is compiled. On a square product, one alternative is the same tile transposed.
    let saved = workspace.find_cache_entry("tuning");
    fs::remove_file(&saved).unwrap();
    let emit = "bench matmul --shape 256x256x256 --emit wgsl";
    let untuned = workspace.assert_success(emit);
    workspace.assert_success("bench matmul --shape 256x256x256 --variant auto --precision f32 --tune");
    let mut choices: Value = serde_json::from_slice(&fs::read(&saved).unwrap()).unwrap();
    let alternative = untuned.lines().next().unwrap().split_once(": ").unwrap().1.replace(')', ", transposed)");
    *choices.as_object_mut().unwrap().values_mut().next().unwrap() = alternative.clone().into();
    fs::write(&saved, choices.to_string()).unwrap();
    assert!(workspace.assert_success(emit).contains(&alternative), "{alternative}");
    fs::write(&saved, "damaged").unwrap();
    assert_eq!(workspace.assert_success(emit), untuned);
}

#[test]
fn a_comparison_lists_the_cases_that_failed_or_were_not_timed_on_either_side() {
    let workspace = Workspace::new();
    fs::create_dir(workspace.path("wrong")).unwrap();
    let shader = include_str!("../../shaders/engine/activations.wgsl")
        .replace("fn gelu(", "fn gelu(x: f32) -> f32 { return x; }\nfn unused(");
    fs::write(workspace.path("wrong/activations.wgsl"), shader).unwrap();
    let output = workspace.build_command("bench gelu --shape 64 --shaders wrong --json").output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    fs::write(workspace.path("failed.json"), output.stdout).unwrap();

    // A file of an earlier version has no `failures`.
    let timed = serde_json::json!({ "case": "adam 9", "variant": "auto", "precision": "f32", "median_ms": 1, "least_ms": 1, "most_ms": 1 });
    let older = serde_json::json!({ "engine": "semcast 0.1.0", "device": "other", "results": [timed] });
    fs::write(workspace.path("older.json"), older.to_string()).unwrap();
    for (files, label) in [("failed.json older.json", "A"), ("older.json failed.json", "B")] {
        let printed = workspace.assert_success(&format!("bench --compare {files}"));
        assert!(printed.contains(&format!("FAILED in {label}:\n  gelu")), "{printed}");
        assert!(printed.contains(&format!("Not timed in {label}:\n  adam 9 (auto, f32)")), "{printed}");
    }
}
