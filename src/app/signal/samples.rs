//! Decodes stored samples and packed bits.

use std::f32::consts::FRAC_1_SQRT_2;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

/// The number format of the real or the imaginary component of a sample.
#[derive(Clone, Copy, Debug)]
pub struct SampleType {
    /// `f`, `i` or `u`.
    kind: u8,
    pub byte_count: usize,
    is_big_endian: bool,
}

impl SampleType {
    /// The type that semcast writes.
    pub const CF32_LE: Self = Self { kind: b'f', byte_count: 4, is_big_endian: false };

    /// Parses a `core:datatype`, such as `ci16_le`.
    pub fn parse(datatype: &str) -> Result<Self, String> {
        let (number, is_big_endian) =
            (datatype.trim_end_matches("_le").trim_end_matches("_be"), datatype.ends_with("_be"));
        match number.strip_prefix('c') {
            Some(name @ ("f32" | "f64" | "i8" | "i16" | "i32" | "u8" | "u16" | "u32")) => Ok(Self {
                kind: name.as_bytes()[0],
                byte_count: name[1..].parse::<usize>().unwrap_or(8) / 8,
                is_big_endian,
            }),
            _ => Err(format!(
                "its core:datatype is `{datatype}`, but symbols are complex: expected a type such as cf32_le or ci16_le"
            )),
        }
    }

    /// Whether the samples are integers, whose scale is arbitrary.
    pub fn is_integer(self) -> bool {
        self.kind != b'f'
    }

    pub fn decode_value(self, bytes: &[u8]) -> f32 {
        let append_byte = |word: u64, &byte: &u8| word << 8 | u64::from(byte);
        let word = if self.is_big_endian {
            bytes.iter().fold(0, append_byte)
        } else {
            bytes.iter().rev().fold(0, append_byte)
        };
        let sign_bit = 1i64 << (8 * self.byte_count.min(4) - 1);
        match (self.kind, self.byte_count) {
            (b'f', 4) => f32::from_bits(word as u32),
            (b'f', _) => f64::from_bits(word) as f32,
            (b'i', _) => ((word as i64 ^ sign_bit) - sign_bit) as f32,
            _ => (word as i64 - sign_bit) as f32 + 0.5,
        }
    }
}

/// Reads a `range` of the values that start at byte `offset` of `file`. Without a `sample_type` they are packed bits.
pub fn read_values(
    mut file: &File,
    offset: u64,
    sample_type: Option<SampleType>,
    range: Range<usize>,
) -> io::Result<Vec<f32>> {
    let span = sample_type.map_or(range.start / 8..range.end.div_ceil(8), |sample_type| {
        range.start * sample_type.byte_count..range.end * sample_type.byte_count
    });
    let mut bytes = vec![0; span.len()];
    file.seek(SeekFrom::Start(offset + span.start as u64))?;
    file.read_exact(&mut bytes)?;
    let get_bit = |index: usize| {
        if bytes[index / 8 - span.start] >> (7 - index % 8) & 1 == 0 { FRAC_1_SQRT_2 } else { -FRAC_1_SQRT_2 }
    };
    Ok(match sample_type {
        Some(sample_type) => {
            bytes.chunks(sample_type.byte_count).map(|bytes| sample_type.decode_value(bytes)).collect()
        }
        None => range.map(get_bit).collect(),
    })
}
