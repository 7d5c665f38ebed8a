//! How values, errors, panics and callbacks cross the interface.

use std::panic::{AssertUnwindSafe, catch_unwind};

use abi_stable::StableAbi;
use abi_stable::abi_stability::check_layout_compatibility;
use abi_stable::std_types::{ROption, RString};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::v1::{Handle, Outcome, RawCallback, RawDispatch, RawExtension, RawOperand};
use crate::fork::Hold;
use crate::{DType, DeviceError, Reason};

/// An error that can cross.
pub trait WireError: Serialize + DeserializeOwned + std::fmt::Display {
    fn panicked(message: String) -> Self;
    /// A request that this side can't read, as from a later host.
    fn not_understood(message: String) -> Self;
    /// A failure of which only the words are known.
    fn other(message: String) -> Self;
}

impl WireError for DeviceError {
    fn panicked(message: String) -> Self {
        Self::Panicked(message)
    }

    fn not_understood(message: String) -> Self {
        Self::Unsupported(message)
    }

    fn other(message: String) -> Self {
        Self::Driver(message)
    }
}

impl WireError for Reason {
    fn panicked(message: String) -> Self {
        Self::failed(format!("the backend panicked: {message}"))
            .remedy("Report this to the plugin's author, or remove the plugin.")
    }

    fn not_understood(message: String) -> Self {
        Self::other(message)
    }

    fn other(message: String) -> Self {
        Self::failed(message).remedy("Update the plugin and the host to their latest releases.")
    }
}

/// Runs `f`, giving a panic's message instead of unwinding.
pub fn contain<T>(f: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(f)).map_err(|payload| {
        let text = payload.downcast_ref::<&str>().copied();
        let text = text.or_else(|| payload.downcast_ref::<String>().map(String::as_str));
        let message = text.unwrap_or("no message").to_owned();
        // Dropping the payload could panic again.
        std::mem::forget(payload);
        message
    })
}

/// Runs `f` where there is no way to return an error.
pub fn contain_and_log(what: &str, f: impl FnOnce()) {
    if let Err(message) = contain(f) {
        log::error!("panic in {what}: {message}");
    }
}

/// Runs the body of an exported function.
pub fn guard<T, E: WireError>(f: impl FnOnce() -> Result<T, E>) -> Outcome<T> {
    match contain(f) {
        Ok(Ok(value)) => Outcome::ROk(value),
        Ok(Err(error)) => Outcome::RErr(send_error(&error)),
        Err(message) => Outcome::RErr(send_error(&E::panicked(message))),
    }
}

/// Every error carries a `message`, so that a host which doesn't know its kind can show it.
#[cold]
fn send_error<E: WireError>(error: &E) -> RString {
    let mut value = serde_json::to_value(error).unwrap_or_default();
    if let Value::Object(fields) = &mut value {
        fields.entry("message").or_insert_with(|| error.to_string().into());
    }
    value.to_string().into()
}

pub fn outcome<T, E: WireError>(outcome: Outcome<T>) -> Result<T, E> {
    outcome.into_result().map_err(|text| receive_error(&text))
}

#[cold]
fn receive_error<E: WireError>(text: &str) -> E {
    serde_json::from_str(text).unwrap_or_else(|_| {
        let value: Value = serde_json::from_str(text).unwrap_or_default();
        E::other(value["message"].as_str().unwrap_or(text).to_owned())
    })
}

pub fn encode<E: WireError>(value: &impl Serialize) -> Result<RString, E> {
    let text = serde_json::to_string(value);
    text.map(RString::from).map_err(|error| E::other(format!("can't write a record: {error}")))
}

/// Reads what the host sent.
pub fn request<T: DeserializeOwned, E: WireError>(text: &str) -> Result<T, E> {
    serde_json::from_str(text)
        .map_err(|error| E::not_understood(format!("the plugin can't read the request: {error}")))
}

/// Reads what the plugin answered.
pub fn reply<T: DeserializeOwned, E: WireError>(answer: Outcome<RString>) -> Result<T, E> {
    serde_json::from_str(&outcome::<_, E>(answer)?)
        .map_err(|error| E::other(format!("the plugin's answer can't be read: {error}")))
}

pub fn dtype(name: &str) -> Result<DType, DeviceError> {
    DType::from_name(name).ok_or_else(|| DeviceError::Unsupported(format!("the dtype {name}")))
}

pub fn into_handle<T>(value: T) -> Handle {
    Box::into_raw(Box::new(value)).cast_const().cast()
}

/// # Safety
///
/// `handle` came from `into_handle::<T>`, and is not dropped during `'a`.
pub unsafe fn borrow<'a, T>(handle: Handle) -> &'a T {
    // SAFETY: as the caller promises.
    unsafe { &*handle.cast() }
}

/// # Safety
///
/// `handle` came from `into_handle::<T>`, and is not used again.
pub unsafe extern "C" fn drop_handle<T>(handle: Handle) {
    // SAFETY: as the caller promises.
    let value = unsafe { Box::from_raw(handle.cast_mut().cast::<T>()) };
    contain_and_log("a destructor", || drop(value));
}

impl RawCallback {
    pub fn new<F: FnOnce() + Send + 'static>(f: F) -> Self {
        unsafe extern "C" fn call<F: FnOnce()>(this: Handle) {
            // SAFETY: `this` is the box made below, and only `Drop` calls this, once.
            let f = unsafe { Box::from_raw(this.cast_mut().cast::<F>()) };
            contain_and_log("a callback", f);
        }
        Self { this: into_handle(f), call: call::<F> }
    }
}

/// Dropping a callback calls it, so that one which a backend loses never leaves a waiter hanging.
impl Drop for RawCallback {
    fn drop(&mut self) {
        // SAFETY: the two fields were made together, and this runs once.
        unsafe { (self.call)(self.this) }
    }
}

// SAFETY: `new` takes only closures that are `Send`.
unsafe impl Send for RawCallback {}
// SAFETY: a shared reference can do nothing with it.
unsafe impl Sync for RawCallback {}

impl RawExtension {
    pub fn new<T: StableAbi>(table: &'static T) -> Self {
        Self { layout: T::LAYOUT, table: std::ptr::from_ref(table).cast() }
    }

    pub fn find(all: &[(&str, Self)], name: &str) -> Option<Self> {
        all.iter().find(|(known, _)| *known == name).map(|(_, extension)| *extension)
    }
}

/// Runs a check of layouts. It takes locks that `abi_stable` keeps for the whole process, and that a
/// forked child needs too.
pub fn between_forks<T>(check: impl FnOnce() -> T) -> T {
    let _hold = Hold::take();
    check()
}

/// The table of an extension, if it was offered and has the layout that this side expects.
pub fn checked<T: StableAbi>(name: &str, offer: ROption<RawExtension>) -> Option<&'static T> {
    let offer = offer.into_option()?;
    if between_forks(|| check_layout_compatibility(T::LAYOUT, offer.layout)).is_err() {
        log::warn!("ignoring the extension `{name}`: its layout differs from this host's");
        return None;
    }
    // SAFETY: the layout is that of `T`, tables are statics, and libraries are never unloaded.
    Some(unsafe { &*offer.table.cast() })
}

impl<'a> RawOperand<'a> {
    #[inline]
    pub fn new(buffer: Handle, offset: usize, shape: &'a [usize], strides: &'a [isize]) -> Self {
        Self { buffer, offset, shape: shape.into(), strides: strides.into() }
    }
}

impl<'a> RawDispatch<'a> {
    #[inline]
    pub fn new(
        kernel: Handle,
        inputs: &'a [RawOperand<'a>],
        outputs: &'a [RawOperand<'a>],
        scalars: &'a [u64],
    ) -> Self {
        Self { kernel, inputs: inputs.into(), outputs: outputs.into(), scalars: scalars.into() }
    }
}

/// What `Prepared` says besides the kernel.
#[derive(Default, Serialize, serde::Deserialize)]
#[serde(default)]
pub struct KernelInfo {
    pub outputs: Vec<crate::OperandSpec>,
    pub any_layout: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<String>,
}
