//! Weights in files that another program wrote or corrupted.

use std::collections::HashMap;

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use semcast::nn::{Layout, NamedState};
use semcast::run::TensorFile;
use semcast::tensor::Device;

use crate::common::open_device;

/// Loads two values called `name`, from a file that has one metadata `key` and an unrelated tensor.
fn load_pair(device: &Device, name: &str, key: &str, (dtype, bytes): (Dtype, &[u8])) -> semcast::Result<Vec<f32>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let tensors = [
        ("net.num_batches_tracked", TensorView::new(Dtype::I64, vec![], &[0; 8]).unwrap()),
        ("net.weight", TensorView::new(dtype, vec![2], bytes).unwrap()),
    ];
    let metadata = HashMap::from([(key.to_owned(), "pt".to_owned())]);
    std::fs::write(&file, safetensors::serialize(tensors, Some(metadata)).unwrap()).unwrap();
    let state = NamedState::new(device, name, Layout::identity(&[2]), &[7f32; 2])?;
    TensorFile::open(file.path())?.load_into(std::slice::from_ref(&state))?;
    state.export()
}

#[test]
fn every_floating_point_dtype_loads() {
    let device = open_device();
    let stored: [(Dtype, &[u8]); 4] = [
        (Dtype::F16, bytemuck::cast_slice(&[0x3E00u16, 0xC000])),
        (Dtype::BF16, bytemuck::cast_slice(&[0x3FC0u16, 0xC000])),
        (Dtype::F32, bytemuck::cast_slice(&[1.5f32, -2.0])),
        (Dtype::F64, bytemuck::cast_slice(&[1.5f64, -2.0])),
    ];
    for tensor in stored {
        assert_eq!(load_pair(&device, "net.weight", "format", tensor).unwrap(), [1.5, -2.0]);
    }
}

#[test]
fn a_tensor_that_is_not_finite_or_not_floating_point_is_refused_by_name() {
    let device = open_device();
    let cases: [(Dtype, &[u8], &str); 4] = [
        (Dtype::F32, bytemuck::cast_slice(&[0.0, f32::NAN]), "net.weight is not finite: its element 1 is NaN"),
        (Dtype::F16, bytemuck::cast_slice(&[0xFC00u16, 0]), "net.weight is not finite: its element 0 is -inf"),
        (Dtype::F64, bytemuck::cast_slice(&[0.0, 1e300f64]), "net.weight is not finite: its element 1 is inf"),
        (Dtype::I8, &[1, 2], "net.weight has dtype I8"),
    ];
    for (dtype, bytes, cause) in cases {
        let error = load_pair(&device, "net.weight", "format", (dtype, bytes)).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn only_a_model_that_semcast_saved_may_lack_running_statistics() {
    let (device, tensor) = (open_device(), (Dtype::F32, &[0u8; 8][..]));
    assert_eq!(load_pair(&device, "net.running_var", "semcast", tensor).unwrap(), [7.0; 2]);
    for (name, key) in [("net.running_var", "format"), ("net.bias", "semcast")] {
        let error = load_pair(&device, name, key, tensor).unwrap_err();
        assert!(error.to_string().ends_with(&format!("contains no tensor {name}")), "{error}");
    }
}
