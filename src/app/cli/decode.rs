//! `semcast decode`

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::device_setup::open_device;
use super::output::{print_json, print_line, print_notice};
use super::progress::{create_progress_bar, set_progress};
use super::table::{format_table, row};
use crate::Result;
use crate::models::{TaskKind, find_top_class};
use crate::run::{DECODING_RECORD_NAME, Run};
use crate::signal::{ANSWERS_NAME, Answer, Decoded, Decoder, DecodingDirectory, Recording, assign_image_paths};
use crate::study::format_csv;

/// Decoded images are buffered up to this size, and then compressed in parallel.
const MAX_PENDING_BYTES: usize = 1 << 20;
const MAX_PRINTED_ROWS: usize = 40;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  semcast decode runs/photos received.sigmf-meta --out received")]
pub struct Arguments {
    /// The run directory, or `mnist` for the built-in model
    run: PathBuf,
    /// A SigMF recording or archive, or packed bits
    signal: PathBuf,
    /// The directory for RECEIVER/IMAGE.png of each viewer, and answers.csv. They replace an earlier decoding in it
    #[arg(long, value_name = "DIRECTORY")]
    out: PathBuf,
    /// Print a JSON array with one row per image and receiver
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct AnswerRow {
    image: String,
    receiver: String,
    file: Option<String>,
    label: Option<usize>,
    class: Option<String>,
    confidence: Option<f32>,
}

pub fn run(arguments: Arguments, device: Option<&str>) -> Result<()> {
    let (run, recording, output_directory) =
        (Run::open(&arguments.run)?, Recording::open(&arguments.signal)?, &arguments.out);
    let device = open_device(device)?;
    let (system, _) = run.load_system(&device)?;
    let decoder = Decoder::new(&system, &recording)?;
    let class_names: Vec<_> =
        system.receivers.iter().map(|receiver| run.read_class_names(&receiver.name)).collect::<Result<_>>()?;
    let image_paths = assign_image_paths(decoder.images.iter().map(|image| &*image.name));
    let viewers = system.receivers.iter().filter(|receiver| receiver.kind == TaskKind::Reconstruct);
    let record_names = viewers.clone().map(|viewer| format!("{}/{DECODING_RECORD_NAME}", viewer.name));
    let file_names = viewers.flat_map(|viewer| image_paths.iter().map(move |path| format!("{}/{path}", viewer.name)));
    let mut directory = DecodingDirectory::acquire(output_directory, file_names.chain(record_names.clone()).collect())?;
    let record = run.format_decoding_record()?;
    record_names.into_iter().try_for_each(|name| directory.stage_file(name, &record))?;
    decoder.list_assumptions().into_iter().for_each(print_notice);

    let (mut rows, mut pending_images, mut image_paths) = (Vec::new(), Vec::new(), image_paths.iter());
    let (bar, mut pending_bytes) = (create_progress_bar(0).with_message("tiles"), 0);
    let on_image = |Decoded { image, answers }: Decoded| {
        let image_path = image_paths.next().expect("each image has a path");
        for (receiver_index, answer) in answers {
            let receiver = &system.receivers[receiver_index].name;
            let row = AnswerRow { image: image.name.clone(), receiver: receiver.clone(), ..AnswerRow::default() };
            rows.push(match answer {
                Answer::Image(photo) => {
                    let file_name = format!("{receiver}/{image_path}");
                    let file = output_directory.join(&file_name);
                    pending_bytes += photo.pixels.len();
                    pending_images.push((file_name, photo));
                    AnswerRow { file: Some(file.display().to_string()), ..row }
                }
                Answer::Confidences(probabilities) => {
                    let label = find_top_class(&probabilities);
                    let class = class_names[receiver_index].get(label).cloned().unwrap_or_else(|| label.to_string());
                    AnswerRow { label: Some(label), class: Some(class), confidence: Some(probabilities[label]), ..row }
                }
            });
        }
        if pending_bytes >= MAX_PENDING_BYTES {
            pending_bytes = 0;
            directory.stage_images(std::mem::take(&mut pending_images))?;
        }
        Ok(())
    };
    decoder.decode(&device, on_image, |completed, total| set_progress(&bar, completed, total))?;
    directory.stage_images(pending_images)?;
    directory.commit(&format_csv(&output_directory.join(ANSWERS_NAME), &rows)?)?;
    drop(bar);
    if arguments.json { print_json(&rows) } else { print_line(format_results(&rows, output_directory)) }
}

fn format_results(rows: &[AnswerRow], output_directory: &Path) -> String {
    let format_row = |row: &AnswerRow| {
        let confidence = row.confidence.map_or_else(String::new, |probability| format!("{:.1}%", probability * 100.0));
        let answer = row.file.as_ref().or(row.class.as_ref()).cloned().unwrap_or_default();
        row![row.image.replace(char::is_control, " "), row.receiver, answer, confidence]
    };
    let table_rows = [row!["image", "receiver", "answer", "confidence"]]
        .into_iter()
        .chain(rows.iter().take(MAX_PRINTED_ROWS).map(format_row));
    format!(
        "{}\n\nAll {} answers: {}",
        format_table(&Vec::from_iter(table_rows), 3),
        rows.len(),
        output_directory.join(ANSWERS_NAME).display()
    )
}
