//! What the driver knows of a card, and gradwright does not expose.

use cudarc::driver::result;
use gradwright::Device;

use crate::Result;

/// Gives `None` for a device that is no card. A card must be open.
pub fn name_of(device: Device) -> Result<Option<String>> {
    let Device::Cuda(number) = device else { return Ok(None) };
    Ok(Some(result::device::get_name(result::device::get(number.try_into()?)?)?))
}
