//! Fuzzes the parser that `PARSER` names, from its seeds. See `run`, beside this file.

#![no_main]

#[path = "../tests/common/parsers.rs"]
mod parsers;

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use parsers::{PARSERS, Parser};

static TARGET: LazyLock<(Parser, PathBuf)> = LazyLock::new(|| {
    let (name, directory) = (env::var("PARSER").unwrap(), PathBuf::from(env::var("OUTPUT_DIRECTORY").unwrap()));
    let parser = PARSERS.into_iter().find(|parser| parser.name == name).expect("PARSER must name an entry of PARSERS");
    for (index, seed) in (parser.list_seeds)().into_iter().enumerate() {
        fs::write(directory.join(format!("corpus/seed-{index}")), seed).unwrap();
    }
    (parser, directory.join("files"))
});

libfuzzer_sys::fuzz_target!(init: LazyLock::force(&TARGET), |bytes: &[u8]| {
    (TARGET.0.read)(&TARGET.1, bytes);
});
