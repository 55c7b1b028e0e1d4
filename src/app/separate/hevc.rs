//! HEVC intra pictures, through ffmpeg and libx265. BPG is the same coding in a small header.

use std::io::{Seek, Write};
use std::process::Command;

use crate::error::InFile;
use crate::{Error, Result};

/// The largest quantisation parameter (QP), which gives the lowest quality.
pub const MAX_QP: u8 = 51;
const START_CODE: [u8; 3] = [0, 0, 1];
/// Every picture is intra-coded at exactly its QP, and options that do not raise the PSNR are off.
const SETTINGS: &str = "keyint=1:ipratio=1:info=0:sao=0:tskip=1:pools=none:frame-threads=1:log-level=error";

/// One encoded image: its parameter sets, followed by its slice.
#[derive(Clone)]
pub struct CodedPicture(pub Vec<u8>);

impl CodedPicture {
    /// The bytes that have to be sent. The parameter sets are the same for every image, so the receiver knows them.
    pub fn slice(&self) -> &[u8] {
        &self.0[find_unit_starts(&self.0).last().unwrap_or(0)..]
    }
}

/// The offset of each NAL unit in `stream`.
fn find_unit_starts(stream: &[u8]) -> impl Iterator<Item = usize> {
    stream.windows(4).enumerate().filter(|(_, bytes)| bytes.starts_with(&START_CODE)).map(|(index, _)| index + 3)
}

/// A picture begins with its video parameter set, whose type is 32. No unit ends in a zero: that is padding.
fn split_pictures(stream: &[u8]) -> Vec<CodedPicture> {
    let starts: Vec<_> =
        find_unit_starts(stream).filter(|&offset| stream[offset] >> 1 == 32).map(|offset| offset - 3).collect();
    let picture = |(&start, &end): (&usize, &usize)| {
        let padding = stream[..end].iter().rev().take_while(|&&byte| byte == 0).count();
        CodedPicture(stream[start..end - padding].to_vec())
    };
    starts.iter().zip(starts.iter().skip(1).chain([&stream.len()])).map(picture).collect()
}

/// The codec for images of one shape.
pub struct Hevc {
    shape: [usize; 3],
    /// Everything that determines the output, apart from the image and the QP.
    pub cache_key: String,
}

impl Hevc {
    /// Fails, with installation instructions, if no ffmpeg with libx265 is available.
    pub fn new(shape @ [height, width, _]: [usize; 3]) -> Result<Self> {
        if height.min(width) < 16 {
            return Err(Error::Setting(format!("HEVC needs images of 16x16 or more, not {width}x{height}")));
        }
        let version = run_ffmpeg("-version", &[])?;
        if !String::from_utf8_lossy(&run_ffmpeg("-encoders", &[])?).contains("libx265") {
            return Err(Error::Program(format!("this ffmpeg was built without libx265. {}", format_install_hint())));
        }
        Ok(Self { shape, cache_key: format!("{shape:?} {SETTINGS} {}", String::from_utf8_lossy(&version)) })
    }

    /// Encodes the concatenated images in `pixels`.
    pub fn encode(&self, pixels: &[u8], qp: u8) -> Result<Vec<CodedPicture>> {
        let ([height, width, channels], count) = (self.shape, pixels.len() / self.shape.iter().product::<usize>());
        let (coded_format, ctu_size) =
            (if channels == 1 { "gray" } else { "yuvj444p" }, 1 << height.min(width).min(64).ilog2());
        let input = format!("-f rawvideo -pix_fmt {} -s {width}x{height} -i -", self.get_raw_format());
        let encoder_arguments =
            format!("-c:v libx265 -preset veryslow -tune psnr -x265-params {SETTINGS}:qp={qp}:ctu={ctu_size}");
        let stream = run_ffmpeg(&format!("{input} -pix_fmt {coded_format} {encoder_arguments} -f hevc -"), pixels)?;
        match split_pictures(&stream) {
            pictures if pictures.len() == count => Ok(pictures),
            pictures => {
                Err(Error::Program(format!("expected {count} encoded images from ffmpeg, got {}", pictures.len())))
            }
        }
    }

    /// Returns the concatenated pixels of `pictures`.
    pub fn decode(&self, pictures: &[&CodedPicture]) -> Result<Vec<u8>> {
        let stream: Vec<_> = pictures.iter().flat_map(|picture| [0].iter().chain(&picture.0)).copied().collect();
        let pixels =
            run_ffmpeg(&format!("-threads 1 -f hevc -i - -f rawvideo -pix_fmt {} -", self.get_raw_format()), &stream)?;
        match pixels.len() / self.shape.iter().product::<usize>() {
            count if count == pictures.len() => Ok(pixels),
            count => {
                Err(Error::Program(format!("expected {} decoded images from ffmpeg, got {count}", pictures.len())))
            }
        }
    }

    fn get_raw_format(&self) -> &'static str {
        if self.shape[2] == 1 { "gray" } else { "rgb24" }
    }
}

/// Returns ffmpeg's standard output. The input is a file, since two pipes could deadlock.
fn run_ffmpeg(arguments: &str, input: &[u8]) -> Result<Vec<u8>> {
    let file =
        tempfile::tempfile().and_then(|mut file| file.write_all(input).and_then(|()| file.rewind()).map(|()| file));
    let file = file.in_file(&std::env::temp_dir())?;
    match Command::new("ffmpeg").args(["-v", "error"]).args(arguments.split(' ')).stdin(file).output() {
        Ok(output) if output.status.success() => Ok(output.stdout),
        Ok(output) => Err(Error::Program(format!("ffmpeg failed: {}", String::from_utf8_lossy(&output.stderr).trim()))),
        Err(error) => Err(Error::Program(format!(
            "HEVC needs ffmpeg, which cannot be started: {error}. {}",
            format_install_hint()
        ))),
    }
}

fn format_install_hint() -> String {
    let os_release = std::fs::read_to_string("/etc/os-release").unwrap_or_default();
    let command = match std::env::consts::OS {
        "macos" => "brew install ffmpeg",
        "windows" => "winget install Gyan.FFmpeg",
        _ if os_release.contains("debian") => "sudo apt install ffmpeg",
        _ if os_release.contains("fedora") => "sudo dnf install --allowerasing ffmpeg, from RPM Fusion",
        _ if os_release.contains("archlinux") => "sudo pacman -S ffmpeg",
        _ => "conda install -c conda-forge ffmpeg",
    };
    format!("Get one that has libx265 with: {command}")
}
