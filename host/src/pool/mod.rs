//! Many devices working on one job.

mod collective;
mod job;
#[cfg(feature = "onnx")]
mod model;
mod staged;

use std::sync::Arc;

pub use collective::Reduction;
pub use job::{Joined, Split};
use registry_core::sync::Mutex;
use registry_core::{BackendEntry, DeviceError, Execution};
use registry_discovery::select::is_accelerator;

use crate::{Device, Error, OpenOptions, Query, Registry, Result, Skipped};

/// Open devices that share work. They may be of different backends and speeds.
///
/// A member that is lost stays in the list, and takes no further work. Clones share the members.
///
/// ```
/// use registry_host::{DevicePool, OpenOptions, Registry, Split};
///
/// let pool = DevicePool::open(&Registry::new(), ["cpu"], &OpenOptions::new())?;
/// let batch = pool.devices()[0].upload(&[1.0f32, -2.0, 3.0, -4.0], [4])?;
/// let joined = pool.map(&[&batch], Split::along(0), |_member, shard| Ok(vec![shard[0].relu()?]))?;
/// assert_eq!(joined.outputs[0].to_vec::<f32>()?, [1.0, 0.0, 3.0, 0.0]);
/// # Ok::<(), registry_host::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct DevicePool(Arc<Members>);

#[derive(Debug)]
struct Members {
    devices: Vec<Device>,
    skipped: Vec<Skipped>,
    losses: Mutex<Vec<Loss>>,
}

/// A member that was lost.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Loss {
    /// Its position in the pool.
    pub member: usize,
    /// What it reported.
    pub error: Error,
}

impl DevicePool {
    /// Opens every GPU and accelerator, each by its best route that runs all ops. Software adapters
    /// and the CPU are left out. It is an error if there is none.
    pub fn accelerators(registry: &Registry, options: &OpenOptions) -> Result<Self> {
        let report = registry.report();
        let mut queries = Vec::new();
        for device in &report.devices {
            let routes = report.entries.iter().filter(|entry| device.routes.contains(&entry.id));
            let ids: Vec<String> = routes
                .filter(|entry| is_accelerator(entry) && computes_everything(entry))
                .map(|entry| entry.id.clone())
                .collect();
            if let Some(first) = ids.first() {
                let name = first.clone();
                // As one query, the routes are ranked and tried in turn just as for `auto`.
                let shared =
                    device.uid.clone().or_else(|| device.pci.clone()).filter(|_| ids.len() > 1);
                let selector = shared.unwrap_or_else(|| ids.join(","));
                queries.push((
                    name,
                    Query::new(selector).policy(move |entry| ids.contains(&entry.id).then_some(0)),
                ));
            }
        }
        if queries.is_empty() {
            // This fails with the Reason why there is no GPU.
            queries.push(("gpu".to_owned(), Query::new("gpu")));
        }
        Self::open_each(registry, queries, options)
    }

    /// Opens one device for each selector. One that is unavailable goes into
    /// [`skipped`](Self::skipped), and it is an error only if all are.
    pub fn open<S: AsRef<str>>(
        registry: &Registry,
        selectors: impl IntoIterator<Item = S>,
        options: &OpenOptions,
    ) -> Result<Self> {
        let query = |selector: S| (selector.as_ref().to_owned(), Query::new(selector.as_ref()));
        Self::open_each(registry, selectors.into_iter().map(query).collect(), options)
    }

    /// A pool of devices that are open already.
    pub fn from_devices(devices: Vec<Device>) -> Result<Self> {
        Self::of(devices, Vec::new())
    }

    fn open_each(
        registry: &Registry,
        queries: Vec<(String, Query)>,
        options: &OpenOptions,
    ) -> Result<Self> {
        let (mut devices, mut skipped) = (Vec::new(), Vec::new());
        for (id, query) in queries {
            match registry.open_with(query, options) {
                Ok(device) => devices.push(device),
                Err(Error::Unavailable { reason, .. }) => {
                    log::warn!("the pool goes without {id}: {reason}");
                    skipped.push(Skipped::new(id, reason));
                }
                Err(error) => return Err(error),
            }
        }
        Self::of(devices, skipped)
    }

    fn of(devices: Vec<Device>, mut skipped: Vec<Skipped>) -> Result<Self> {
        if !devices.is_empty() {
            return Ok(Self(Arc::new(Members { devices, skipped, losses: Mutex::default() })));
        }
        Err(match skipped.drain(..).next() {
            Some(Skipped { id, reason, .. }) => Error::unavailable(id, reason),
            None => Error::argument("DevicePool", "a pool needs at least one device"),
        })
    }

    /// The number of members, which is never 0.
    #[expect(clippy::len_without_is_empty, reason = "a pool is never empty")]
    pub fn len(&self) -> usize {
        self.0.devices.len()
    }

    /// The member at this position.
    pub fn get(&self, member: usize) -> Option<&Device> {
        self.0.devices.get(member)
    }

    /// The members, in order. Each has its [`entry`](Device::entry).
    pub fn devices(&self) -> &[Device] {
        &self.0.devices
    }

    /// The members, in order.
    pub fn iter(&self) -> std::slice::Iter<'_, Device> {
        self.0.devices.iter()
    }

    /// The members, without the pool.
    pub fn into_devices(self) -> Vec<Device> {
        self.0.devices.clone()
    }

    /// The devices that were asked for and didn't open, each with its Reason.
    pub fn skipped(&self) -> &[Skipped] {
        &self.0.skipped
    }

    /// The members that have been lost, in the order that it was noticed.
    pub fn losses(&self) -> Vec<Loss> {
        self.0.losses.lock().clone()
    }

    /// The members that still work, or the last loss if there is none.
    fn live(&self) -> Result<Vec<usize>> {
        let losses = self.0.losses.lock();
        let live: Vec<usize> = (0..self.len())
            .filter(|&member| losses.iter().all(|loss| loss.member != member))
            .collect();
        match losses.last() {
            Some(last) if live.is_empty() => Err(last.error.clone()),
            _ => Ok(live),
        }
    }

    /// Runs `work` for every member that still works, all at once. A member that is lost, before
    /// or during the call, has `None`.
    pub fn each<T: Send>(
        &self,
        work: impl Fn(usize, &Device) -> Result<T> + Sync,
    ) -> Result<Vec<Option<T>>> {
        let mut results: Vec<Option<T>> = self.iter().map(|_| None).collect();
        let attempt = |member| self.attempt(member, |device| work(member, device));
        let live = self.live()?;
        std::thread::scope(|scope| {
            let threads: Vec<_> =
                live.iter().map(|&member| (member, scope.spawn(move || attempt(member)))).collect();
            threads.into_iter().try_for_each(|(member, thread)| {
                results[member] =
                    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
                Ok(())
            })
        })?;
        self.live().map(|_| results)
    }

    /// Runs `work` on the first member that survives it.
    fn on_any<T>(&self, work: impl Fn(&Device) -> Result<T>) -> Result<T> {
        loop {
            if let Some(done) = self.attempt(self.live()?[0], &work)? {
                return Ok(done);
            }
        }
    }

    /// Runs `work` for a member, and gives `None` if that member turns out to be lost.
    fn attempt<T>(
        &self,
        member: usize,
        work: impl FnOnce(&Device) -> Result<T>,
    ) -> Result<Option<T>> {
        let device = &self.0.devices[member];
        let is_loss = |error: &Error| matches!(error.device_error(), Some(DeviceError::Lost(_)));
        let error = match work(device) {
            Ok(value) => return Ok(Some(value)),
            Err(error) => error,
        };
        // The work may have touched other devices, so the member is asked whether it was the one.
        if !is_loss(&error) || !device.finish(None).as_ref().is_err_and(is_loss) {
            return Err(error);
        }
        let mut losses = self.0.losses.lock();
        if losses.iter().all(|loss| loss.member != member) {
            log::warn!("the pool carries on without member {member}: {error}");
            losses.push(Loss { member, error });
        }
        Ok(None)
    }
}

impl<'a> IntoIterator for &'a DevicePool {
    type Item = &'a Device;
    type IntoIter = std::slice::Iter<'a, Device>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

fn computes_everything(entry: &BackendEntry) -> bool {
    !matches!(entry.execution, Some(Execution::None | Execution::Partial))
}
