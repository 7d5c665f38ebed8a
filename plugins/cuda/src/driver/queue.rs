//! A device's primary context, one stream in it, and events.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use registry_core::DeviceError;
use registry_core::sync::Mutex;

use super::capture::Relaxed;
use super::table::{Core, Handle};
use super::{Cuda, Error, Gpu, code};

const STREAM_NON_BLOCKING: u32 = 1;
const EVENT_BLOCKING_SYNC: u32 = 1;
const EVENT_DISABLE_TIMING: u32 = 2;

/// The name of a call that frees something, and the call.
type Destructor = (&'static str, Box<dyn FnOnce(&Core) -> c_int + Send>);

/// One in-order stream. Everything made in its context holds the queue, so it is dropped last.
pub struct Queue {
    pub(super) cuda: &'static Cuda,
    device: c_int,
    context: Handle,
    pub(super) stream: Handle,
    lost: OnceLock<String>,
    /// Whether the stream was part of another library's capture when that was last asked.
    is_captured: AtomicBool,
    /// What could not be freed yet, because the wait for the work that may use it failed.
    retired: Mutex<Vec<Destructor>>,
}

/// Proof that the queue's context is current on this thread. Dropping it restores what was.
pub struct Current<'a> {
    pub(super) queue: &'a Arc<Queue>,
    _binding: Binding,
    _relaxed: Relaxed,
}

/// Pops the context if it had to be pushed. The runtime API takes its default device from the
/// current context, so ours is not left behind even on a thread that had none.
struct Binding(Option<&'static Core>, PhantomData<*const ()>);

impl Drop for Binding {
    #[inline]
    fn drop(&mut self) {
        if let Some(core) = self.0 {
            let mut popped = Handle::NULL;
            // SAFETY: it writes one handle, and undoes this thread's push.
            unsafe { (core.context_pop)(&mut popped) };
        }
    }
}

impl Queue {
    /// Retains the primary context, which PyTorch and CuPy use too, and makes a stream in it.
    pub fn open(cuda: &'static Cuda, gpu: &Gpu) -> Result<Arc<Self>, Error> {
        let _relaxed = cuda.relax();
        let (device, mut context) = (gpu.device, Handle::NULL);
        // SAFETY: it writes one handle.
        let code = unsafe { (cuda.core.primary_retain)(&mut context, device) };
        cuda.check("cuDevicePrimaryCtxRetain", code)?;
        let mut queue = Self {
            cuda,
            device,
            context,
            stream: Handle::NULL,
            lost: OnceLock::new(),
            is_captured: AtomicBool::new(false),
            retired: Mutex::default(),
        };
        let _binding = queue.bind()?;
        let mut stream = Handle::NULL;
        // SAFETY: it writes one handle, and the context is current.
        let code = unsafe { (cuda.core.stream_create)(&mut stream, STREAM_NON_BLOCKING) };
        cuda.check("cuStreamCreate", code)?;
        queue.stream = stream;
        Ok(Arc::new(queue))
    }

    #[inline]
    fn bind(&self) -> Result<Binding, Error> {
        let (core, mut current) = (&self.cuda.core, Handle::NULL);
        // SAFETY: the first call writes one handle, and the context is retained.
        unsafe {
            if (core.context_current)(&mut current) == 0 && current == self.context {
                return Ok(Binding(None, PhantomData));
            }
            self.cuda.check("cuCtxPushCurrent", (core.context_push)(self.context))?;
        }
        Ok(Binding(Some(core), PhantomData))
    }

    /// Makes the context current, unless the device is lost. Any call may follow.
    pub fn enter(self: &Arc<Self>) -> Result<Current<'_>, DeviceError> {
        self.alive()?;
        let _binding = self.bind().map_err(|error| self.classify(&error))?;
        self.check_uncaptured()?;
        Ok(Current { queue: self, _binding, _relaxed: self.relax() })
    }

    /// A cheaper [`enter`](Self::enter) for calls that only queue work, which no capture forbids.
    #[inline]
    pub fn enter_to_launch(self: &Arc<Self>) -> Result<Current<'_>, DeviceError> {
        self.alive()?;
        let _binding = self.bind().map_err(|error| self.classify(&error))?;
        if self.is_captured.load(Ordering::Relaxed) {
            self.check_uncaptured()?;
        }
        Ok(Current { queue: self, _binding, _relaxed: Relaxed::NOT })
    }

    /// Lets this thread wait, allocate and free without harm to another library's capture.
    pub fn relax(&self) -> Relaxed {
        self.cuda.relax()
    }

    /// A library that makes our stream wait for one that it is capturing draws ours into the capture.
    /// Until that ends, a launch would be recorded and not run, and a wait would invalidate it.
    fn check_uncaptured(&self) -> Result<(), DeviceError> {
        // SAFETY: the stream is live.
        let answer = unsafe { self.cuda.is_capturing(self.stream) };
        let is_captured = answer.map_err(|error| self.classify(&error))?;
        self.is_captured.store(is_captured, Ordering::Relaxed);
        if is_captured {
            return Err(DeviceError::Driver(
                "another library has drawn this device's stream into its CUDA graph capture, as it \
                 does when an array is imported during one: import arrays before the capture begins \
                 or after it ends"
                    .into(),
            ));
        }
        Ok(())
    }

    /// Fails once any call has met a sticky error.
    #[inline]
    pub fn alive(&self) -> Result<(), DeviceError> {
        self.lost.get().map_or(Ok(()), |cause| Err(DeviceError::Lost(cause.clone())))
    }

    /// The stream's handle, for other libraries.
    pub fn stream(&self) -> u64 {
        self.stream.0.expose_provenance() as u64
    }

    #[inline]
    pub(super) fn check(&self, call: &'static str, code: c_int) -> Result<(), DeviceError> {
        if code == 0 { Ok(()) } else { Err(self.classify(&self.cuda.error(call, code))) }
    }

    /// Turns a driver's error into a device's, and remembers a sticky one.
    #[cold]
    pub fn classify(&self, error: &Error) -> DeviceError {
        if error.is_sticky() {
            DeviceError::Lost(self.lost.get_or_init(|| error.to_string()).clone())
        } else {
            DeviceError::Driver(error.to_string())
        }
    }

    /// Runs a destructor in the context. A sticky error is kept for the next call.
    pub(super) fn destroy(&self, call: &'static str, destructor: impl FnOnce(&Core) -> c_int) {
        let (Ok(_binding), _relaxed) = (self.bind(), self.relax()) else { return };
        if let Err(error) = self.check(call, destructor(&self.cuda.core)) {
            log::debug!("{error}");
        }
    }

    /// Waits for queued work, then frees something that it may have used. If the wait fails, the
    /// destructor is kept until a later one succeeds.
    pub(super) fn retire(
        &self,
        call: &'static str,
        destructor: impl FnOnce(&Core) -> c_int + Send + 'static,
    ) {
        self.retired.lock().push((call, Box::new(destructor)));
        self.free_retired();
    }

    /// Waits for queued work and frees what was retired before it. Says whether the wait succeeded.
    fn free_retired(&self) -> bool {
        let retired = std::mem::take(&mut *self.retired.lock());
        let wait = || {
            let _binding = self.bind().map_err(|error| self.classify(&error))?;
            let _relaxed = self.relax();
            self.check_uncaptured()?;
            // SAFETY: the stream is live.
            let code = unsafe { (self.cuda.core.stream_synchronize)(self.stream) };
            self.check("cuStreamSynchronize", code)
        };
        match wait() {
            // Nothing runs on a device that is lost.
            Ok(()) | Err(DeviceError::Lost(_)) => {
                retired.into_iter().for_each(|(call, destructor)| self.destroy(call, destructor));
                true
            }
            Err(error) => {
                log::debug!("keeping what queued work may use: {error}");
                self.retired.lock().extend(retired);
                false
            }
        }
    }

    /// Frees what an earlier failure kept from being freed.
    pub fn trim(&self) {
        if !self.retired.lock().is_empty() {
            self.free_retired();
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if self.stream != Handle::NULL {
            if !self.free_retired() {
                log::warn!(
                    "a device was closed with work that can't be waited for, so its memory stays"
                );
                return;
            }
            // SAFETY: the stream is live, and is not used again.
            self.destroy("cuStreamDestroy", |core| unsafe { (core.stream_destroy)(self.stream) });
        }
        let _relaxed = self.relax();
        // SAFETY: this undoes the retain in `open`.
        unsafe { (self.cuda.core.primary_release)(self.device) };
    }
}

impl<'a> Current<'a> {
    /// The queue, which other threads can enter for themselves.
    pub fn queue(&self) -> &'a Arc<Queue> {
        self.queue
    }

    #[inline]
    pub(super) fn core(&self) -> &'static Core {
        &self.queue.cuda.core
    }

    /// Waits for the stream.
    pub fn synchronize(&self) -> Result<(), DeviceError> {
        // SAFETY: the stream is live.
        let code = unsafe { (self.core().stream_synchronize)(self.queue.stream) };
        self.queue.check("cuStreamSynchronize", code)
    }

    /// An event whose waiter spins, for the shortest delay.
    pub fn event(&self) -> Result<Event, DeviceError> {
        self.event_with(EVENT_DISABLE_TIMING)
    }

    /// An event whose waiter sleeps.
    pub fn sleeping_event(&self) -> Result<Event, DeviceError> {
        self.event_with(EVENT_DISABLE_TIMING | EVENT_BLOCKING_SYNC)
    }

    fn event_with(&self, flags: u32) -> Result<Event, DeviceError> {
        let mut handle = Handle::NULL;
        // SAFETY: it writes one handle.
        let code = unsafe { (self.core().event_create)(&mut handle, flags) };
        self.queue.check("cuEventCreate", code)?;
        Ok(Event { handle, queue: self.queue.clone() })
    }
}

/// A point in the stream. One that was never recorded counts as reached.
pub struct Event {
    handle: Handle,
    queue: Arc<Queue>,
}

impl Event {
    /// Moves the event to the end of the stream.
    pub fn record(&self, current: &Current<'_>) -> Result<(), DeviceError> {
        // SAFETY: both handles are live.
        let code = unsafe { (current.core().event_record)(self.handle, self.queue.stream) };
        self.queue.check("cuEventRecord", code)
    }

    /// Whether the stream has reached it.
    pub fn is_reached(&self, current: &Current<'_>) -> Result<bool, DeviceError> {
        // SAFETY: the event is live.
        match unsafe { (current.core().event_query)(self.handle) } {
            code::NOT_READY => Ok(false),
            code => self.queue.check("cuEventQuery", code).map(|()| true),
        }
    }

    /// Waits until the stream has reached it.
    pub fn wait(&self) -> Result<(), DeviceError> {
        let current = self.queue.enter()?;
        // SAFETY: the event is live.
        let code = unsafe { (current.core().event_synchronize)(self.handle) };
        self.queue.check("cuEventSynchronize", code)
    }

    /// Makes later work on another stream wait for it. A stream that is being captured can't wait
    /// for work outside its capture, so then this thread waits instead.
    ///
    /// # Safety
    ///
    /// `stream` is a live stream, or one of the values that name a default stream.
    pub unsafe fn hold_back(&self, current: &Current<'_>, stream: u64) -> Result<(), DeviceError> {
        let stream = Handle(std::ptr::with_exposed_provenance_mut(stream as usize));
        // SAFETY: the caller vouches for the stream.
        let is_capturing = unsafe { self.queue.cuda.is_capturing(stream) };
        if is_capturing.map_err(|error| self.queue.classify(&error))? {
            return self.wait();
        }
        // SAFETY: the event is live, and the caller vouches for the stream.
        let code = unsafe { (current.core().stream_wait_event)(stream, self.handle, 0) };
        self.queue.check("cuStreamWaitEvent", code)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is live. The driver keeps one that is pending until it is reached.
        self.queue.destroy("cuEventDestroy", |core| unsafe { (core.event_destroy)(self.handle) });
    }
}
