//! States that are saved to files, and the conversion between their layouts in a file and on the device.

use crate::Result;
use crate::tensor::{DType, Device, Element, State};

/// How a tensor in a file, which has PyTorch's layout, is reordered on the device, where channels come last.
#[derive(Clone, Debug)]
pub struct Layout {
    file_shape: Vec<usize>,
    device_shape: Vec<usize>,
    /// The file's shape as `[outer, channels, pixels, inner]`. On the device, the two middle axes are transposed.
    transpose_shape: [usize; 4],
}

impl Layout {
    /// The same element order in a file and on the device.
    pub fn identity(shape: &[usize]) -> Self {
        Self {
            file_shape: shape.to_vec(),
            device_shape: shape.to_vec(),
            transpose_shape: [1, 1, 1, shape.iter().product()],
        }
    }

    /// A convolution filter: `[outer, channels, kernel_size, kernel_size]` in files, and channels-last on the device.
    pub fn filter(outer: usize, channels: usize, kernel_size: usize) -> Self {
        Self {
            file_shape: vec![outer, channels, kernel_size, kernel_size],
            device_shape: vec![outer, kernel_size, kernel_size, channels],
            transpose_shape: [outer, channels, kernel_size * kernel_size, 1],
        }
    }

    /// A tensor whose `axis` is a flattened image, which PyTorch flattens with its `channels` first.
    pub fn flattened(shape: &[usize], axis: usize, channels: usize) -> Self {
        let (outer, inner) = (shape[..axis].iter().product(), shape[axis + 1..].iter().product());
        Self { transpose_shape: [outer, channels, shape[axis] / channels, inner], ..Self::identity(shape) }
    }

    pub(super) fn device_shape(&self) -> &[usize] {
        &self.device_shape
    }
}

/// Transposes the middle axes of `[outer, first, second, inner]`.
fn transpose_middle_axes<T: Copy>(values: &[T], [_, first, second, inner]: [usize; 4]) -> Vec<T> {
    let mut result = Vec::with_capacity(values.len());
    for block in values.chunks(first * second * inner) {
        for (j, i) in (0..second).flat_map(|j| (0..first).map(move |i| (j, i))) {
            result.extend_from_slice(&block[(i * second + j) * inner..][..inner]);
        }
    }
    result
}

/// A state with the name and layout that it has in files.
#[derive(Clone)]
pub struct NamedState {
    /// The dotted name, as in a PyTorch state dict.
    pub name: String,
    /// The values, in the device's layout.
    pub state: State,
    layout: Layout,
}

impl NamedState {
    /// A state that starts with `values`, in the device's layout.
    pub fn new<T: Element>(device: &Device, name: impl Into<String>, layout: Layout, values: &[T]) -> Result<Self> {
        Ok(Self { name: name.into(), state: device.state(&layout.device_shape, values)?, layout })
    }

    /// A state of zeros with the same layout.
    pub fn zeros_like(&self, device: &Device, name: String) -> Result<Self> {
        Self::zeros(device, name, self.layout.clone(), self.state.dtype())
    }

    pub(super) fn zeros(device: &Device, name: String, layout: Layout, dtype: DType) -> Result<Self> {
        Ok(Self { name, state: device.zeros(&layout.device_shape, dtype)?, layout })
    }

    /// The shape in files.
    pub fn file_shape(&self) -> &[usize] {
        &self.layout.file_shape
    }

    /// Reads the values in the file layout. Their bits are reinterpreted as `T`, whatever the state's dtype.
    pub fn export<T: Element>(&self) -> Result<Vec<T>> {
        let [outer, channels, pixels, inner] = self.layout.transpose_shape;
        Ok(transpose_middle_axes(&self.state.read_bits()?, [outer, pixels, channels, inner]))
    }

    /// Overwrites the state with the bits of `values`, which are in the file layout.
    pub fn import<T: Element>(&self, values: &[T]) {
        let (expected, actual) = (self.state.elements(), values.len());
        assert!(actual == expected, "NamedState::import: expected {expected} elements for {}, got {actual}", self.name);
        self.state.write_bytes(bytemuck::cast_slice(&transpose_middle_axes(values, self.layout.transpose_shape)));
    }
}
