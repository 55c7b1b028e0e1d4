//! Test helpers that need only the engine.

#![allow(dead_code, reason = "each test binary uses a different part")]

use std::path::{Path, PathBuf};

use safetensors::SafeTensors;
use semcast::kernels::Precision;
use semcast::tensor::{Device, State};

/// The best adapter, or the one that `SEMCAST_TEST_DEVICE` names. With none, the test fails. Validation is off, since it
/// would replace a wrong kernel and so hide it from the test.
pub fn open_device() -> Device {
    Device::open_unvalidated(get_test_device_name().as_deref()).unwrap()
}

pub fn get_test_device_name() -> Option<String> {
    std::env::var("SEMCAST_TEST_DEVICE").ok()
}

/// [`open_device`] with f16 matmuls. On an adapter without f16, asserts the error message and returns `None`.
pub fn open_f16_device() -> Option<Device> {
    let device = open_device();
    let f16_device = device.with_precision(Precision::F16);
    assert_eq!(f16_device.is_ok(), device.target().has_f16);
    f16_device.inspect_err(|error| assert!(error.to_string().ends_with("has no f16: use f32"))).ok()
}

pub fn compute_relative_error(actual: &[f32], expected: &[f32]) -> f64 {
    assert_eq!(actual.len(), expected.len());
    let error: f64 = actual.iter().zip(expected).map(|(&a, &b)| (f64::from(a) - f64::from(b)).powi(2)).sum();
    let squared_norm: f64 = expected.iter().map(|&value| f64::from(value).powi(2)).sum();
    (error / squared_norm.max(1e-60)).sqrt()
}

#[track_caller]
pub fn assert_close(label: &str, actual: &[f32], expected: &[f32], tolerance: f64) {
    let error = compute_relative_error(actual, expected);
    assert!(
        error <= tolerance,
        "{label}: relative error {error:.1e} exceeds {tolerance:.1e}; first element: expected {:?}, got {:?}",
        expected.first(),
        actual.first()
    );
}

/// A safetensors file that a script in reference/ wrote.
pub struct Fixture {
    pub path: PathBuf,
    bytes: Vec<u8>,
}

impl Fixture {
    pub fn open(name: &str) -> Self {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/{name}.safetensors"));
        Self { bytes: std::fs::read(&path).unwrap(), path }
    }

    pub fn get_bytes(&self, name: &str) -> &[u8] {
        SafeTensors::deserialize(&self.bytes).unwrap().tensor(name).unwrap().data()
    }

    pub fn get(&self, name: &str) -> Option<Vec<f32>> {
        let tensors = SafeTensors::deserialize(&self.bytes).unwrap();
        tensors.tensor(name).ok().map(|tensor| bytemuck::pod_collect_to_vec(tensor.data()))
    }

    #[track_caller]
    pub fn get_values(&self, name: &str) -> Vec<f32> {
        self.get(name).unwrap_or_else(|| panic!("the fixture has no {name}"))
    }

    pub fn upload_tensor(&self, device: &Device, name: &str) -> State {
        let tensors = SafeTensors::deserialize(&self.bytes).unwrap();
        device.state(tensors.tensor(name).unwrap().shape(), &self.get_values(name)).unwrap()
    }

    pub fn list_names(&self) -> Vec<String> {
        SafeTensors::deserialize(&self.bytes).unwrap().names().into_iter().map(str::to_owned).collect()
    }

    pub fn get_settings(&self) -> Vec<String> {
        let (_, header) = SafeTensors::read_metadata(&self.bytes).unwrap();
        serde_json::from_str(&header.metadata().as_ref().unwrap()["settings"]).unwrap()
    }
}
