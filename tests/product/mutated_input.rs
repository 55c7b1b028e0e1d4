//! Seeded mutations of valid inputs: each is accepted or rejected, and none causes a panic.

#[path = "../common/parsers.rs"]
mod parsers;

use std::panic::catch_unwind;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

const EXTREMES: [&[u8]; 8] =
    [b"0", b"-1", b"nan", b"1e999", b"4294967296", b"18446744073709551615", &[0; 4], &[0xFF; 4]];

fn mutate_bytes(mut bytes: Vec<u8>, random: &mut ChaCha8Rng) -> Vec<u8> {
    for _ in 0..random.random_range(1..4) {
        // Half of the mutations target the header, which holds the sizes.
        let max_offset = if random.random() { bytes.len().min(130) } else { bytes.len() };
        let (offset, extreme) = (random.random_range(0..=max_offset), EXTREMES[random.random_range(0..EXTREMES.len())]);
        let digit = (offset..bytes.len()).find(|&index| bytes[index].is_ascii_digit()).unwrap_or(offset);
        let (span, replacement) = match random.random_range(0..8) {
            0 => (offset..usize::MAX, Vec::new()),
            1 => (offset..offset + random.random_range(1..9), Vec::new()),
            2 | 3 => (offset..offset + extreme.len(), extreme.to_vec()),
            4 | 5 => (digit..digit + 1, extreme.to_vec()),
            _ => (offset..offset + 1, vec![random.random()]),
        };
        bytes.splice(span.start..span.end.min(bytes.len()), replacement);
    }
    bytes
}

#[test]
fn no_mutation_makes_a_parser_panic() {
    let (directory, mut random) = (tempfile::tempdir().unwrap(), ChaCha8Rng::seed_from_u64(0));
    for parsers::Parser { name, list_seeds, read } in parsers::PARSERS {
        for (seed_index, seed) in list_seeds().into_iter().enumerate() {
            assert!(read(directory.path(), &seed), "{name} rejects its seed {seed_index}");
            let is_rejected = |input: &Vec<u8>| {
                !catch_unwind(|| read(directory.path(), input))
                    .unwrap_or_else(|_| panic!("{name}: {}", input.escape_ascii()))
            };
            let rejected_count = (0..200).map(|_| mutate_bytes(seed.clone(), &mut random)).filter(is_rejected).count();
            assert!(rejected_count > 0, "{name} accepts every mutation of its seed {seed_index}");
        }
    }
}
