//! The paper's BPG + LDPC baseline in a figure: HEVC-intra with a code of rate 2/3.

use std::cell::OnceCell;
use std::path::Path;

use super::Figure;
use crate::Result;
use crate::data::{DataSet, Images};
use crate::radio::{Channel, ChannelKind, LinkSettings, Qam};
use crate::run::{compute_digest, write_json};
use crate::separate::{Classifier, Delivery, Rate, Separate, SourceCoder};
use crate::study::points::{Point, read_points};
use crate::tensor::Device;

/// The modulation and the bit budget with which the baseline sends a figure's images.
pub struct BaselineLink {
    pub name: String,
    qam: Qam,
    settings: LinkSettings,
}

pub struct ClassicalBaseline<'a> {
    device: &'a Device,
    figure: &'a Figure,
    data: &'a DataSet,
    images: Images,
    /// Trained only if a result is not yet cached.
    classifier: OnceCell<Classifier>,
}

impl<'a> ClassicalBaseline<'a> {
    pub fn new(device: &'a Device, figure: &'a Figure, data: &'a DataSet) -> Self {
        let images = data.test.apply_limit(figure.budget.get_test_image_limit());
        Self { device, figure, data, images, classifier: OnceCell::new() }
    }

    /// Lists 4- and 16-QAM in the channel uses of `bits`. If any image overflows, adds 4-QAM with enough channel uses.
    pub fn list_links(&self, bits: usize) -> Result<Vec<BaselineLink>> {
        let create_link = |name: String, qam, bits| BaselineLink { name, qam, settings: LinkSettings { bits } };
        let mut links: Vec<_> =
            Qam::ALL[..2].iter().map(|&qam| create_link(format!("HEVC + LDPC, {qam}"), qam, bits)).collect();
        let required_bits = SourceCoder::new(&self.images)?.compute_min_bits()?.into_iter().max().unwrap_or(0) * 3 / 2;
        links.extend((required_bits > bits).then(|| {
            create_link(
                format!("HEVC + LDPC, 4-QAM, in {} channel uses", required_bits / 2),
                Qam::ALL[0],
                required_bits,
            )
        }));
        Ok(links)
    }

    /// Measures `link` at `snrs`. The results are cached in `directory`.
    pub fn measure_points(
        &self,
        link: &BaselineLink,
        channel: ChannelKind,
        snrs: &[f64],
        directory: &Path,
    ) -> Result<Vec<Point>> {
        let cache_key = format!(
            "{:?}",
            (link.qam, &link.settings, channel, snrs, self.figure.budget, self.images.compute_fingerprint())
        );
        let path = directory.join("hevc").join(format!("{}.json", compute_digest(cache_key)));
        if !path.exists() {
            if self.classifier.get().is_none() {
                _ = self.classifier.set(Classifier::load_or_train(self.device, self.data, self.figure.budget, |_| ())?);
            }
            let (mut separate, delivery) = self.create_pipeline(&self.images, link, channel, self.classifier.get())?;
            let rows: Vec<_> =
                snrs.iter().map(|&snr_db| Ok(separate.send(&delivery, snr_db)?.0)).collect::<Result<_>>()?;
            write_json(&path, &rows.concat())?;
        }
        read_points(&path)
    }

    /// Returns `images` as they are received over AWGN.
    pub fn transmit_images(&self, images: &Images, link: &BaselineLink, snr_db: f64) -> Result<Images> {
        let (mut separate, delivery) = self.create_pipeline(images, link, ChannelKind::Awgn, None)?;
        Ok(separate.send(&delivery, snr_db)?.1)
    }

    fn create_pipeline<'b>(
        &'b self,
        images: &'b Images,
        link: &BaselineLink,
        channel: ChannelKind,
        classifier: Option<&'b Classifier>,
    ) -> Result<(Separate<'b>, Delivery)> {
        let delivery = Delivery::list_codings(
            Some(link.qam),
            Some(Rate::TWO_THIRDS),
            Channel::from_kind(channel),
            &link.settings,
        )?;
        Ok((
            Separate::new(
                self.device,
                SourceCoder::new(images)?,
                &self.data.train,
                classifier,
                link.settings.clone(),
                0,
            )?,
            delivery,
        ))
    }
}
