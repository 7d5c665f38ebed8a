//! The handles of devices and tensors, whose functions take each other.

use std::ffi::CString;

use registry_host::{Device, Selection, Tensor};

/// An open device: one in-order queue, and the memory of its tensors.
pub struct rh_device {
    pub(crate) device: Device,
    pub(crate) id: CString,
    pub(crate) selection: Selection,
}

/// An array on a device. Its values never change.
pub struct rh_tensor(pub(crate) Tensor);
