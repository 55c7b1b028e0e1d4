//! The receivers' tasks: their networks, losses, rewards and scores.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::architecture::Architecture;
use crate::broadcast::ops::SSIM_WINDOW_SIZE;
use crate::data::{Batch, DataShape};
use crate::nn::{Forward, Parameters};
use crate::tensor::{Device, State, Tensor};
use crate::{Error, Result};

/// A receiver's task. Losses, metrics and scores have one value for each example.
pub trait Task {
    /// The network of `architecture` that gives this task's kind of output.
    fn network(
        &self,
        architecture: &dyn Architecture,
        parameters: &mut Parameters,
        data: DataShape,
        bits: usize,
    ) -> Result<Forward>;

    /// The paper's L_n, which the receiver minimises.
    fn loss(&self, output: &Tensor, batch: &Batch) -> Tensor;

    /// Whether an example's output, loss or metric depends on the other examples of its batch, as a contrastive loss
    /// does. Such a batch is never split into micro-batches. Return `false` to allow that when memory is short.
    fn couples_batch(&self) -> bool {
        true
    }

    /// The paper's Theta_n, from which the reward (11) is computed. Higher is better.
    fn metric(&self, output: &Tensor, batch: &Batch) -> Tensor;

    /// The named scores whose means evaluation reports.
    fn scores(&self, output: &Tensor, batch: &Batch) -> Vec<(&'static str, Tensor)>;

    /// An output as images or as logits, if it can be converted to either.
    fn convert_output(&self, _output: &Tensor) -> Option<DecodedOutput> {
        None
    }
}

/// A receiver's output, in a form that can be written to a file.
pub enum DecodedOutput {
    /// Images of the data's shape, with values from 0 to 1.
    Images(Tensor),
    /// `[count, classes]` logits.
    Logits(Tensor),
}

/// The index of the maximum of `scores`, which are logits or probabilities. A tie gives the lowest index.
pub fn find_top_class(scores: &[f32]) -> usize {
    (0..scores.len()).rev().max_by(|&left, &right| scores[left].total_cmp(&scores[right])).unwrap_or(0)
}

/// The tasks that settings can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TaskKind {
    /// Reconstruct the image.
    Reconstruct,
    /// Predict its class.
    Classify,
    /// A user-defined [`Task`].
    Custom,
}

impl TaskKind {
    /// The names of its scores, each with the valid range of its target.
    pub(super) fn get_target_ranges(self) -> &'static [(&'static str, [f64; 2])] {
        match self {
            Self::Reconstruct => &[("psnr_db", [0.0, 100.0]), ("ssim", [0.0, 1.0])],
            Self::Classify => &[("accuracy", [0.0, 1.0])],
            Self::Custom => &[],
        }
    }
}

/// What a viewer minimises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ImageLoss {
    /// The mean squared error, as in the paper.
    #[default]
    Mse,
    /// The logarithm of each image's mean squared error, which maximises the mean PSNR.
    Psnr,
    /// One minus the SSIM.
    Ssim,
}

pub(super) struct Reconstruct(pub ImageLoss);

impl Task for Reconstruct {
    fn network(
        &self,
        architecture: &dyn Architecture,
        parameters: &mut Parameters,
        data: DataShape,
        bits: usize,
    ) -> Result<Forward> {
        let [height, width, _] = data.image;
        if height.min(width) < SSIM_WINDOW_SIZE {
            let min_size = format!("{SSIM_WINDOW_SIZE}x{SSIM_WINDOW_SIZE}");
            return Err(Error::Setting(format!(
                "reconstruction needs images of {min_size} or more, for SSIM, not {width}x{height}"
            )));
        }
        architecture.viewer(parameters, data, bits)
    }

    fn loss(&self, output: &Tensor, batch: &Batch) -> Tensor {
        match self.0 {
            ImageLoss::Mse => output.mean_squared_error(&batch.images),
            // The floor keeps an image whose PSNR is above 50 dB from dominating the gradient.
            ImageLoss::Psnr => (output.mean_squared_error(&batch.images) + 1e-5).ln(),
            ImageLoss::Ssim => -self.metric(output, batch) + 1.0,
        }
    }

    fn couples_batch(&self) -> bool {
        false
    }

    fn metric(&self, output: &Tensor, batch: &Batch) -> Tensor {
        output.ssim(&batch.images)
    }

    fn scores(&self, output: &Tensor, batch: &Batch) -> Vec<(&'static str, Tensor)> {
        viewer_scores(output, &batch.images)
    }

    fn convert_output(&self, output: &Tensor) -> Option<DecodedOutput> {
        Some(DecodedOutput::Images(output.clone()))
    }
}

/// The PSNR and the SSIM of each image.
pub fn viewer_scores(received: &Tensor, sent: &Tensor) -> Vec<(&'static str, Tensor)> {
    // Equation (24). The floor makes a perfect image 100 dB rather than infinite.
    let psnr = (received.mean_squared_error(sent) + 1e-10).ln() * (-10.0 / std::f32::consts::LN_10);
    vec![("psnr_db", psnr), ("ssim", received.ssim(sent))]
}

#[derive(Default)]
pub(super) struct Classify {
    /// The number of groups and the group of each class, if classes are grouped.
    groups: Option<(usize, State)>,
}

impl Classify {
    /// A classifier that predicts a label's group. `key` is the setting that error messages name.
    pub fn with_groups(
        device: &Device,
        key: &str,
        groups: &IndexMap<String, Vec<u32>>,
        class_count: usize,
    ) -> Result<Self> {
        let reject = |message: String| Err(Error::Setting(format!("{key} {message}")));
        if groups.len() < 2 || groups.values().any(Vec::is_empty) {
            return reject("needs two or more groups, each with a label".into());
        }
        let mut group_indices = vec![None; class_count];
        for (group, &label) in
            groups.values().zip(0u32..).flat_map(|(labels, group)| labels.iter().map(move |label| (group, label)))
        {
            match group_indices.get_mut(label as usize).map(|entry| entry.replace(group)) {
                None => {
                    return reject(format!("has a label {label}, but the data's labels are 0 to {}", class_count - 1));
                }
                Some(Some(_)) => return reject(format!("has label {label} twice")),
                Some(None) => {}
            }
        }
        if let Some(label) = group_indices.iter().position(Option::is_none) {
            return reject(format!("leaves out label {label}; every label needs a group"));
        }
        let group_indices: Vec<_> = group_indices.into_iter().flatten().collect();
        Ok(Self { groups: Some((groups.len(), device.state(&[class_count], &group_indices)?)) })
    }

    /// The number of classes that it predicts.
    pub fn get_class_count(&self, data: DataShape) -> usize {
        self.groups.as_ref().map_or(data.classes, |&(group_count, _)| group_count)
    }

    /// The correct class of each example.
    pub fn get_labels(&self, batch: &Batch) -> Tensor {
        self.groups.as_ref().map_or(batch.labels.clone(), |(_, group_indices)| group_indices.gather(&batch.labels))
    }
}

impl Task for Classify {
    fn network(
        &self,
        architecture: &dyn Architecture,
        parameters: &mut Parameters,
        data: DataShape,
        bits: usize,
    ) -> Result<Forward> {
        architecture.classifier(parameters, DataShape { classes: self.get_class_count(data), ..data }, bits)
    }

    fn loss(&self, output: &Tensor, batch: &Batch) -> Tensor {
        output.cross_entropy(&self.get_labels(batch))
    }

    fn couples_batch(&self) -> bool {
        false
    }

    fn metric(&self, output: &Tensor, batch: &Batch) -> Tensor {
        output.correct(&self.get_labels(batch))
    }

    fn scores(&self, output: &Tensor, batch: &Batch) -> Vec<(&'static str, Tensor)> {
        vec![("accuracy", self.metric(output, batch))]
    }

    fn convert_output(&self, output: &Tensor) -> Option<DecodedOutput> {
        Some(DecodedOutput::Logits(output.clone()))
    }
}
