//! Opens the device that `--device` selects.

use super::output::print_notice;
use crate::Result;
use crate::gpu::AdapterKind;
use crate::run::load_tuning;
use crate::tensor::Device;

/// Opens a device that validates its kernel variants, and prints its adapter.
pub fn open_device(device_selector: Option<&str>) -> Result<Device> {
    crate::run::open_device(device_selector, print_notice).inspect(print_adapter)
}

/// Opens a device that never replaces a kernel variant, for the commands that check or time the variants.
pub fn open_unvalidated_device(device_selector: Option<&str>) -> Result<Device> {
    Device::open_unvalidated(device_selector).inspect(load_tuning).inspect(print_adapter)
}

fn print_adapter(device: &Device) {
    let adapter = device.gpu().adapter();
    print_notice(format_args!("Device: {adapter}"));
    if adapter.kind == AdapterKind::Software {
        print_notice("This is a software adapter: it runs on the CPU, and is far slower than a GPU.");
    }
}
