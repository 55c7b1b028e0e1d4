//! The three passes of a convolution as implicit matmuls, which differ only in their addresses.
//!
//! Images are `[batch, height, width, channels]` and filters `[out, kernel_size, kernel_size, in / groups]`. A tap is
//! one spatial position of the filter. A transposed convolution swaps the forward pass and the input gradient.

use super::{Address, Index, Matmul, Operand};

/// The geometry of a convolution or a pooling with a square window.
#[derive(Clone, Copy, Debug)]
pub struct Convolution {
    pub input: [usize; 4],
    pub output: [usize; 4],
    pub kernel_size: usize,
    pub stride: usize,
    pub padding: usize,
    pub groups: usize,
}

impl Convolution {
    /// An ungrouped convolution. Panics with the name of `operation` if no window fits in the padded `input`.
    pub fn new(operation: &str, input: [usize; 4], out_channels: usize, window: [usize; 3]) -> Self {
        let ([kernel_size, stride, padding], [batch, height, width, _]) = (window, input);
        let max_size = height.min(width) + 2 * padding;
        assert!(
            stride > 0 && (1..=max_size).contains(&kernel_size),
            "{operation}: expected stride >= 1 and kernel_size in 1..={max_size} for {input:?} with padding {padding}, \
             got stride {stride} and kernel_size {kernel_size}"
        );
        let [height, width] = [height, width].map(|size| (size + 2 * padding - kernel_size) / stride + 1);
        Self { input, output: [batch, height, width, out_channels], kernel_size, stride, padding, groups: 1 }
    }

    /// The numbers of input and output channels in one group.
    pub fn count_group_channels(&self) -> [usize; 2] {
        [self.input[3] / self.groups, self.output[3] / self.groups]
    }

    pub fn get_filter_shape(&self) -> [usize; 4] {
        [self.output[3], self.kernel_size, self.kernel_size, self.input[3] / self.groups]
    }

    /// `[batch, output height, output width, taps, input channels]`.
    pub fn get_patches_shape(&self) -> [usize; 5] {
        [self.output[0], self.output[1], self.output[2], self.kernel_size.pow(2), self.input[3]]
    }

    /// The number of input values that contribute to one output value.
    pub fn get_fan_in(&self) -> usize {
        self.get_filter_shape()[1..].iter().product()
    }

    pub fn count_output_pixels(&self) -> usize {
        self.output[..3].iter().product()
    }

    /// The maximum number of windows that contain one input pixel, along one axis.
    pub fn count_overlaps(&self) -> usize {
        self.kernel_size.div_ceil(self.stride)
    }

    /// Computes the output from the input and the filter.
    pub fn build_forward(&self) -> Matmul<'_> {
        let ([in_channels, out_channels], k) = (self.count_group_channels(), self.get_fan_in());
        let locate = Box::new(|group, pixel, k| self.locate_patch_element(group, pixel, k));
        let patches = Operand { size: self.count_output_pixels(), locate, is_k_contiguous: true };
        Matmul {
            k_segment: if in_channels == 1 { self.kernel_size } else { in_channels },
            locate_result: Box::new(|group, pixel, channel| self.locate_output(group, pixel, channel)),
            ..Matmul::new("conv", self.groups, patches, Operand::dense(out_channels, k, true), k)
        }
    }

    /// Computes the filter's gradient from the output's gradient and the input.
    pub fn build_filter_gradient(&self) -> Matmul<'_> {
        let locate = Box::new(|group, channel, pixel| self.locate_output(group, pixel, channel));
        let gradient = Operand { size: self.count_group_channels()[1], locate, is_k_contiguous: false };
        let locate = Box::new(|group, index, pixel| self.locate_patch_element(group, pixel, index));
        let patches = Operand { size: self.get_fan_in(), locate, is_k_contiguous: false };
        let matmul = Matmul::new("conv-filter", self.groups, gradient, patches, self.count_output_pixels());
        Matmul { k_segment: self.output[2], ..matmul }
    }

    /// Computes the input's gradient from the output's gradient and the filter.
    ///
    /// With a stride, an input pixel is multiplied only by every `stride`-th tap. Its phase, which is its position
    /// modulo the stride, determines those taps. Each phase of each channel group is one group of the matmul, so the
    /// other taps are skipped.
    pub fn build_input_gradient(&self) -> Matmul<'_> {
        let ([batch, height, width, _], [in_channels, out_channels]) = (self.input, self.count_group_channels());
        let group_shape = [self.groups, self.stride, self.stride];
        let m_shape = [batch, height.div_ceil(self.stride), width.div_ceil(self.stride)];
        let k_shape = [self.count_overlaps(), self.count_overlaps(), out_channels];
        let split_m = move |group: &Index, m: Index| {
            let ([group, phase_y, phase_x], [image, y, x]) = (group.split_into(group_shape), m.split_into(m_shape));
            [group, image, y * self.stride + phase_y, x * self.stride + phase_x]
        };

        let locate_gradient = move |group: Index, m, k: Index| {
            let ([group, image, y, x], [overlap_y, overlap_x, channel]) = (split_m(&group, m), k.split_into(k_shape));
            let ((out_y, _), (out_x, _)) = (self.find_window(y, overlap_y), self.find_window(x, overlap_x));
            Address::with_bounds([image, out_y, out_x, group * out_channels + channel], &self.output)
        };
        let locate_filter = move |group: Index, n, k: Index| {
            let ([group, y, x], [overlap_y, overlap_x, channel]) =
                (group.split_into(group_shape), k.split_into(k_shape));
            let ((_, tap_y), (_, tap_x)) = (self.find_window(y, overlap_y), self.find_window(x, overlap_x));
            Address::with_bounds([group * out_channels + channel, tap_y, tap_x, n], &self.get_filter_shape())
        };
        let locate_result = move |group: Index, m, n| {
            let [group, image, y, x] = split_m(&group, m);
            Address::with_bounds([image, y, x, group * in_channels + n], &self.input)
        };
        Matmul {
            name: "conv-transposed",
            group_count: group_shape.iter().product(),
            k: k_shape.iter().product(),
            k_segment: out_channels,
            a: Operand { size: m_shape.iter().product(), locate: Box::new(locate_gradient), is_k_contiguous: true },
            b: Operand { size: in_channels, locate: Box::new(locate_filter), is_k_contiguous: false },
            locate_result: Box::new(locate_result),
            result_len: self.input.iter().product(),
        }
    }

    /// The address in the input of one tap and `channel` of the window at an output `pixel`.
    pub fn locate_input(&self, pixel: Index, [tap_y, tap_x]: [Index; 2], channel: Index) -> Address {
        let [image, y, x] = pixel.split_into([self.output[0], self.output[1], self.output[2]]);
        let [y, x] = [(y, tap_y), (x, tap_x)].map(|(position, tap)| position * self.stride + tap - self.padding);
        Address::with_bounds([image, y, x, channel], &self.input)
    }

    /// The address in the patches of an input `element`'s occurrence in its `overlap`-th window.
    pub fn locate_in_patches(&self, element: &Index, overlap: Index) -> Address {
        let shape = [&self.output[..3], &[self.kernel_size, self.kernel_size, self.input[3]]].concat();
        Address::with_bounds(self.find_occurrence(element, overlap), &shape)
    }

    /// `[image, output y, output x, tap y, tap x, channel]` of an input `element` in its `overlap`-th window. The
    /// coordinates are out of bounds if fewer windows contain the element.
    pub(super) fn find_occurrence(&self, element: &Index, overlap: Index) -> [Index; 6] {
        let [image, y, x, channel] = element.split_into(self.input);
        let [overlap_y, overlap_x] = overlap.split_into([self.count_overlaps(); 2]);
        let ((out_y, tap_y), (out_x, tap_x)) = (self.find_window(y, overlap_y), self.find_window(x, overlap_x));
        [image, out_y, out_x, tap_y, tap_x, channel]
    }

    /// Along one axis, the output position and the tap of the `overlap`-th window that contains an input `position`.
    fn find_window(&self, position: Index, overlap: Index) -> (Index, Index) {
        let padded = position + self.padding;
        (padded.clone() / self.stride - overlap.clone(), padded % self.stride + overlap * self.stride)
    }

    /// The address of the `index`-th input value that contributes to a `group`'s channels at an output `pixel`.
    fn locate_patch_element(&self, group: Index, pixel: Index, index: Index) -> Address {
        let [in_channels, _] = self.count_group_channels();
        let [tap_y, tap_x, channel] = index.split_into([self.kernel_size, self.kernel_size, in_channels]);
        self.locate_input(pixel, [tap_y, tap_x], group * in_channels + channel)
    }

    fn locate_output(&self, group: Index, pixel: Index, channel: Index) -> Address {
        (pixel * self.output[3] + group * self.count_group_channels()[1] + channel).into()
    }
}
