//! The binary on a machine that it has not run on before.

use std::fs;

use assert_cmd::assert::OutputAssertExt;

use crate::cli::Workspace;

#[test]
fn a_machine_with_no_desktop_prints_no_errors() {
    let workspace = Workspace::new();
    let mut command = workspace.build_command("devices");
    let assertion = command.env_remove("NODEVICE_SELECT").env_remove("XDG_RUNTIME_DIR").assert().success();
    let stderr = String::from_utf8_lossy(&assertion.get_output().stderr);
    assert!(!stderr.contains("XDG_RUNTIME_DIR"), "{stderr}");
}

#[test]
fn a_slurm_job_refuses_a_gpu_that_it_cannot_identify() {
    let workspace = Workspace::new();
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_semcast"));
    command.current_dir(workspace.root()).args(["ber", "--qam", "4", "--snr", "0"]);
    let assertion = command.env("SLURM_JOB_ID", "1").env("CUDA_VISIBLE_DEVICES", "99").assert().code(1);
    let stderr = String::from_utf8_lossy(&assertion.get_output().stderr);
    assert!(stderr.contains("Slurm allocated (CUDA_VISIBLE_DEVICES=99)"), "{stderr}");
}

#[test]
fn bench_continues_after_a_shader_loses_the_device() {
    let workspace = Workspace::new();
    fs::create_dir(workspace.path("overrides")).unwrap();
    let faulty_source = concat!("// semcast: lose the device\n", include_str!("../../shaders/broadcast/ldpc.wgsl"));
    fs::write(workspace.path("overrides/ldpc.wgsl"), faulty_source).unwrap();

    let assertion = workspace.build_command("bench --shaders overrides").arg("ldpc 1x40x60,gelu 77").assert().code(1);
    let output = assertion.get_output();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(stderr.contains("was lost") && stderr.contains("1 of 2 cases failed"), "{stderr}");
    assert!(stdout.contains("gelu 77"), "{stdout}");
}
