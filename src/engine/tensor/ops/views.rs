//! Views: the same elements at other indices. They cost only index arithmetic in the kernel that reads them.

use std::iter::zip;
use std::ops::Range;

use crate::kernels::{Address, Convolution, Index};
use crate::tensor::{DType, Op, Tensor};

impl Tensor {
    /// The same elements, in the same order, in another shape.
    pub fn reshape(&self, shape: &[usize]) -> Tensor {
        let (source_shape, count) = (self.shape(), self.elements());
        assert!(
            count == shape.iter().product::<usize>(),
            "cannot reshape {source_shape:?} to {shape:?}: expected {count} elements"
        );
        Tensor::new(shape, self.dtype(), Op::Reshape, &[self])
            .with_gradient(0, |op| op.gradient.reshape(op.inputs[0].shape()))
    }

    /// Merges all axes after the first into one.
    pub fn flatten(&self) -> Tensor {
        self.reshape(&[self.shape()[0], self.elements() / self.shape()[0]])
    }

    /// Reorders the axes: axis `i` of the result is axis `axes[i]` of this tensor.
    pub fn permute(&self, axes: &[usize]) -> Tensor {
        let (source, rank) = (self.shape().to_vec(), self.shape().len());
        let inverse: Vec<_> = (0..rank).filter_map(|axis| axes.iter().position(|&other| other == axis)).collect();
        assert!([axes.len(), inverse.len()] == [rank; 2], "permute: expected a permutation of 0..{rank}, got {axes:?}");
        let shape: Vec<_> = axes.iter().map(|&axis| source[axis]).collect();
        let order = inverse.clone();
        self.build_view(&shape, move |index| Index::join(order.iter().map(|&axis| index[axis].clone()), &source))
            .with_gradient(0, move |op| op.gradient.permute(&inverse))
    }

    /// Repeats the tensor along new leading axes and along axes of size one.
    pub fn broadcast(&self, shape: &[usize]) -> Tensor {
        if self.shape() == shape {
            return self.clone();
        }
        let source = [&vec![1; shape.len().saturating_sub(self.shape().len())], self.shape()].concat();
        let is_compatible = source.iter().zip(shape).all(|(&from, &to)| from == 1 || from == to);
        assert!(is_compatible && source.len() == shape.len(), "cannot broadcast {:?} to {shape:?}", self.shape());
        if self.elements() == shape.iter().product::<usize>() {
            return self.reshape(shape);
        }

        // Adjacent axes are merged if both or neither are repeated, which saves divisions and sums.
        let axes: Vec<_> = source.iter().zip(shape).filter(|(_, size)| **size > 1).collect();
        let runs = axes.chunk_by(|a, b| (*a.0 == 1) == (*b.0 == 1));
        let (source, merged): (Vec<usize>, Vec<usize>) =
            runs.map(|run| run.iter().fold((1, 1), |(from, to), axis| (from * axis.0, to * axis.1))).unzip();
        let repeated: Vec<_> = (0..source.len()).filter(|&axis| source[axis] == 1).collect();
        let locate = move |index: Vec<Index>| Index::join(zip(index, &source).map(|(i, &size)| i % size), &source);
        self.build_view(&merged, locate)
            .with_gradient(0, move |op| {
                let summed = repeated.iter().rev().fold(op.gradient.clone(), |sum, &axis| sum.sum_axis(axis));
                summed.reshape(op.inputs[0].shape())
            })
            .reshape(shape)
    }

    /// The elements whose index along `axis` is in `range`.
    pub fn slice(&self, axis: usize, range: Range<usize>) -> Tensor {
        let is_valid = !range.is_empty() && self.shape().get(axis).is_some_and(|&size| range.end <= size);
        assert!(is_valid, "slice: expected a non-empty range within axis {axis} of {:?}, got {range:?}", self.shape());
        self.slice_with_padding(axis, range.start as isize, range.len())
    }

    /// Every `step`-th element of [`Tensor::slice`], as Python's `start:end:step` selects them.
    pub fn slice_with_step(&self, axis: usize, range: Range<usize>, step: usize) -> Tensor {
        assert!(step > 0, "slice_with_step: expected step >= 1, got 0");
        let (step, sliced) = (step.min(range.len()), self.slice(axis, range));
        let [outer, length, inner] = sliced.split_shape_at(axis);
        let count = length.div_ceil(step);
        let rows = sliced.pad(axis, count * step).reshape(&[outer * count, step, inner]);
        rows.slice(1, 0..1).reshape(&self.get_shape_with(axis, count))
    }

    /// The elements at `index` along `axis`, without that axis.
    pub fn select_index(&self, axis: usize, index: usize) -> Tensor {
        self.slice(axis, index..index + 1).reshape(&[&self.shape()[..axis], &self.shape()[axis + 1..]].concat())
    }

    /// Adds zeros at the end of `axis`, until it has `size` elements.
    pub fn pad(&self, axis: usize, size: usize) -> Tensor {
        assert!(size >= self.shape()[axis], "pad: expected size >= axis {axis} of {:?}, got {size}", self.shape());
        self.slice_with_padding(axis, 0, size)
    }

    /// Reverses the order along `axis`.
    pub fn reverse(&self, axis: usize) -> Tensor {
        let sizes = self.split_shape_at(axis);
        self.build_flat_view(self.shape(), move |flat_index| {
            let [outer_index, index, inner_index] = flat_index.split_into(sizes);
            Index::join([outer_index, Index::from(sizes[1] - 1) - index, inner_index], &sizes).into()
        })
        .with_gradient(0, move |op| op.gradient.reverse(axis))
    }

    /// Concatenates `tensors` along `axis`. Their other axes must be equal.
    pub fn concat(tensors: &[Tensor], axis: usize) -> Tensor {
        let matches_first = |tensor: &Tensor| {
            axis < tensor.shape().len() && tensor.get_shape_with(axis, 0) == tensors[0].get_shape_with(axis, 0)
        };
        assert!(
            !tensors.is_empty() && tensors.iter().all(matches_first),
            "`concat` along axis {axis} needs one or more shapes that differ only on that axis, not {:?}",
            Vec::from_iter(tensors.iter().map(Tensor::shape))
        );
        let length = tensors.iter().map(|tensor| tensor.shape()[axis]).sum();
        let mut start = 0;
        Tensor::add_all(tensors.iter().map(|tensor| {
            let padded = tensor.slice_with_padding(axis, -start, length);
            start += tensor.shape()[axis] as isize;
            padded
        }))
    }

    /// Stacks `scalars` into a vector.
    pub fn stack(scalars: impl IntoIterator<Item = Tensor>) -> Tensor {
        Tensor::concat(&scalars.into_iter().map(|scalar| scalar.reshape(&[1])).collect::<Vec<_>>(), 0)
    }

    /// The elements at `indices`, a `u32` tensor of row-major indices into this one. An out-of-range index gives
    /// NaN, or `u32::MAX` from a `u32` tensor. It has no gradient rule.
    pub fn gather(&self, indices: &Tensor) -> Tensor {
        assert!(indices.dtype() == DType::U32, "gather: expected u32 indices, got {}", indices.dtype());
        Tensor::new(indices.shape(), self.dtype(), Op::Gather, &[self, indices]).with_name("gather")
    }

    /// Partitions the elements into blocks of `shape`, and selects the one at `index`, a `u32` scalar that is computed
    /// on the device. It has no gradient rule.
    pub fn block(&self, index: &Tensor, shape: &[usize]) -> Tensor {
        let offsets = Tensor::arange(shape);
        assert!(
            self.elements().is_multiple_of(offsets.elements()) && index.elements() == 1,
            "`block` needs a scalar index and a shape that divides {:?}, not {:?} and {shape:?}",
            self.shape(),
            index.shape()
        );
        if offsets.elements() == self.elements() {
            return Tensor::new(shape, self.dtype(), Op::Reshape, &[self]).with_name("block");
        }
        self.gather(&(index * offsets.elements() as u32 + offsets)).with_name("block")
    }

    /// `length` elements along `axis` from `start`, with zeros at the indices that are out of bounds.
    fn slice_with_padding(&self, axis: usize, start: isize, length: usize) -> Tensor {
        let source @ [outer, size, inner] = self.split_shape_at(axis);
        if (start, length) == (0, size) {
            return self.clone();
        }
        let (skipped, padding) = (start.max(0).unsigned_abs(), start.min(0).unsigned_abs());
        self.build_flat_view(&self.get_shape_with(axis, length), move |flat_index| {
            let [outer_index, index, inner_index] = flat_index.split_into([outer, length, inner]);
            Address::with_bounds([outer_index, index + skipped - padding, inner_index], &source)
        })
        .with_gradient(0, move |op| op.gradient.slice_with_padding(axis, -start, size))
    }

    /// The window at each output pixel of `conv`: `[batch, height, width, taps, channels]`, with zeros for padding.
    pub(super) fn unfold(&self, conv: Convolution) -> Tensor {
        let shape = conv.get_patches_shape();
        self.build_flat_view(&shape, move |index| {
            let [pixel, tap, channel] = index.split_into([conv.count_output_pixels(), shape[3], shape[4]]);
            conv.locate_input(pixel, tap.split_into([conv.kernel_size; 2]), channel)
        })
        .with_gradient(0, move |op| op.gradient.fold(conv))
    }

    /// The adjoint of [`Tensor::unfold`]: each input element of `conv` is the sum of its occurrences in these patches.
    pub(super) fn fold(&self, conv: Convolution) -> Tensor {
        /// Unrolled terms let the patches be computed in registers, but more than this many compile too slowly.
        const MAX_UNROLLED_TERMS: usize = 64;
        let (count, element_count) = (conv.count_overlaps().pow(2), conv.input.iter().product());
        let (unrolled_count, looped_count) = if count <= MAX_UNROLLED_TERMS { (count, 1) } else { (1, count) };
        let build_term = |term: usize| {
            let locate = move |index: &Index| {
                let [overlap, element] = index.split_into([looped_count, element_count]);
                conv.locate_in_patches(&element, overlap + term)
            };
            self.build_flat_view(&[looped_count, element_count], locate).sum_axis(0).reshape(&conv.input)
        };
        let folded = Tensor::add_all((0..unrolled_count).map(build_term)).to_single_op("fold", &[self]);
        folded.with_gradient(0, move |op| op.gradient.unfold(conv).reshape(op.inputs[0].shape()))
    }

    /// A view in which `locate` maps an element's coordinates to a row-major index into this tensor.
    fn build_view(&self, shape: &[usize], locate: impl Fn(Vec<Index>) -> Index + 'static) -> Tensor {
        let view_shape = shape.to_vec();
        self.build_flat_view(shape, move |index| locate(index.split(&view_shape)).into())
    }

    /// A view in which `locate` maps an element's row-major index to an address in this tensor.
    pub(super) fn build_flat_view(&self, shape: &[usize], locate: impl Fn(&Index) -> Address + 'static) -> Tensor {
        Tensor::new(shape, self.dtype(), Op::View(Box::new(locate)), &[self])
    }
}
