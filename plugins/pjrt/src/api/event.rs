//! The completion of asynchronous work.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};

use pjrt_sys as sys;

use super::{Api, Error};

/// Work that may still be running. It must be done with before its client is dropped.
pub struct Event {
    pub(super) api: &'static Api,
    /// The call that started the work.
    pub(super) entry: &'static str,
    /// Null if the library finished the work within that call.
    pub(super) raw: *mut sys::PJRT_Event,
}

impl Event {
    pub fn wait(self) -> Result<(), Error> {
        let event = self.raw;
        if event.is_null() {
            return Ok(());
        }
        // SAFETY: the event is live.
        let done = unsafe { call!(self.api, PJRT_Event_Await, PJRT_Event_Await_Args { event }) };
        done.map(drop).map_err(|error| Error { entry: self.entry, ..error })
    }

    /// Calls `done` on any thread once the work has ended. With a library that has no callbacks,
    /// it waits.
    pub fn on_ready<F: FnOnce(Result<(), Error>) + Send + 'static>(self, done: F) {
        unsafe extern "C" fn ready<F: FnOnce(Result<(), Error>)>(
            error: *mut sys::PJRT_Error,
            waiter: *mut c_void,
        ) {
            // SAFETY: the library calls this once, with the box below and an error that is ours.
            let (event, done) = *unsafe { Box::from_raw(waiter.cast::<(Event, F)>()) };
            // SAFETY: as above.
            let outcome = unsafe { event.api.check(event.entry, error) };
            drop(event);
            // A panic can't cross the library's frames, and the hook has already reported it.
            drop(catch_unwind(AssertUnwindSafe(|| done(outcome))));
        }

        let (api, event) = (self.api, self.raw);
        if event.is_null() {
            return done(Ok(()));
        }
        let waiter = Box::into_raw(Box::new((self, done)));
        // SAFETY: the box keeps the event live until the callback takes it.
        let registered = unsafe {
            call!(
                api,
                PJRT_Event_OnReady,
                PJRT_Event_OnReady_Args {
                    event,
                    callback: Some(ready::<F>),
                    user_arg: waiter.cast(),
                }
            )
        };
        if registered.is_err() {
            // SAFETY: the library refused the callback, so the box is still ours.
            let (event, done) = *unsafe { Box::from_raw(waiter) };
            done(event.wait());
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let event = self.raw;
        if !event.is_null() {
            // SAFETY: the event is ours. If this fails, it only leaks.
            drop(unsafe { call!(self.api, PJRT_Event_Destroy, PJRT_Event_Destroy_Args { event }) });
        }
    }
}
