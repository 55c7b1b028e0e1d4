//! A flag that has no effect beside the others is refused.

use std::fs;

use crate::cli::Workspace;

#[test]
fn ineffective_flags_are_refused() {
    let workspace = Workspace::new();
    fs::write(workspace.path("grid.toml"), "base = 'tiny.toml'\ngrid.data.path = ['a', 'b']").unwrap();
    for (line, flag) in [
        ("channel s --snr 0 --out r --channel rayleigh --rician-k 3", "--rician-k"),
        ("channel s --snr 0 --out r --coherence 8", "--coherence"),
        ("channel s --snr 0 --out r --channel awgn --raw", "--raw"),
        ("data fetch mnist --url http://127.0.0.1:0/unused", "--url"),
        ("reproduce 12 --budget smoke --data digits", "--data"),
        ("sweep grid.toml --data digits", "grid.data.path"),
        ("sweep grid.toml --gather --device 0", "--device"),
        ("report results.csv --device 0", "--device"),
        ("--device 0 config mnist", "--device"),
        ("completions bash --device 0", "--device"),
        ("data show digits --device 0", "--device"),
        ("bench --compare a.json b.json --device 0", "--device"),
    ] {
        workspace.assert_failure(line, 2, &format!("{flag} has no effect"));
    }
    workspace.assert_failure("ber --qam 4 --snr 0 --iterations 5", 2, "--ldpc");
    assert!(!workspace.path("runs").exists());
}
