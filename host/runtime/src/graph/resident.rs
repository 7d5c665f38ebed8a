//! What a graph keeps on one device: its compiled signatures, and the memory that they share.

use std::sync::Arc;

use registry_core::sync::Mutex;
use registry_ir::Schedule;

use super::Function;
use super::scratch::{Scratch, bytes};
use super::specialise::{Folds, Parameters, Specialised};
use crate::Result;
use crate::device::{Device, Key, Plan, Tenant, WeakDevice};
use crate::storage::Storage;

/// How many signatures a graph keeps compiled on one device.
pub(super) const SIGNATURES: usize = 16;

type Signature = Box<[u64]>;

/// It doesn't keep the device open, and is emptied when that closes.
pub(super) struct Resident {
    pub device: WeakDevice,
    /// The most recently used is last.
    signatures: Mutex<Vec<(Signature, Arc<Specialised>)>>,
    folds: Folds,
    /// Locked until a replay is queued, so that two don't interleave.
    scratch: Mutex<Scratch>,
}

impl Resident {
    pub fn new(device: &Device) -> Arc<Self> {
        let (signatures, folds, scratch) = Default::default();
        let resident = Arc::new(Self { device: device.downgrade(), signatures, folds, scratch });
        device.add_tenant(Arc::<Self>::downgrade(&resident));
        resident
    }

    pub fn signatures(&self) -> usize {
        self.signatures.lock().len()
    }

    pub fn scratch_bytes(&self) -> usize {
        self.scratch.lock().bytes()
    }

    /// The graph as compiled for `signature`, which is made now if it isn't known.
    pub fn specialised(
        &self,
        device: &Device,
        signature: &Key,
        function: &Function,
        parameters: impl FnOnce() -> Parameters,
    ) -> Result<Arc<Specialised>> {
        let is_it = |(known, _): &(Signature, _)| **known == *signature.words();
        let mut signatures = self.signatures.lock();
        if let Some(position) =
            signatures.iter().rposition(is_it).filter(|&at| signatures[at].1.is_current())
        {
            let found = Arc::clone(&signatures[position].1);
            signatures[position..].rotate_left(1);
            return Ok(found);
        }
        drop(signatures);

        let parameters = parameters();
        let made = Arc::new(Specialised::new(device, function, &parameters, &self.folds)?);
        let mut signatures = self.signatures.lock();
        let stale =
            signatures.iter().position(is_it).or((signatures.len() == SIGNATURES).then_some(0));
        let _evicted = stale.map(|position| signatures.remove(position));
        signatures.push((signature.words().into(), Arc::clone(&made)));
        let is_first = signatures.len() == 1;
        drop(signatures);
        if !is_first {
            // The inputs and results of the last shape have sizes of their own, as these have.
            let inputs: Vec<_> =
                parameters.all[parameters.state..].iter().map(|(slot, _)| *slot).collect();
            self.scratch
                .lock()
                .abandon(device, bytes(&inputs) + bytes(&made.executable.schedule.fresh))?;
        }
        Ok(made)
    }

    /// Calls `work` with scratch buffers for `schedule`, which nothing else uses meanwhile.
    pub fn with_scratch<T>(
        &self,
        device: &Device,
        schedule: &Schedule,
        work: impl FnOnce(&[&Arc<Storage>]) -> Result<T>,
    ) -> Result<T> {
        let needs = &schedule.scratch;
        if needs.is_empty() {
            return work(&[]);
        }
        let mut scratch = self.scratch.lock();
        if let Some(buffers) = scratch.find(needs) {
            return work(&buffers);
        }
        scratch.grow(device, needs)?;
        work(&scratch.find(needs).expect("it has just grown"))
    }

    /// Calls `work` with the plan of a signature and its scratch buffers.
    pub fn with_plan<T>(
        &self,
        device: &Device,
        specialised: &Specialised,
        work: impl FnOnce(&Plan, &[&Arc<Storage>]) -> Result<T>,
    ) -> Result<T> {
        let executable = &specialised.executable;
        self.with_scratch(device, &executable.schedule, |scratch| {
            let slots = scratch.iter().map(|buffer| buffer.slot());
            let mut known = specialised.plan.lock();
            let plan = match known
                .as_ref()
                .filter(|plan| slots.clone().eq(plan.scratch.iter().copied()))
            {
                Some(plan) => Arc::clone(plan),
                None => {
                    *known = None;
                    let plan = Plan::stepwise(device, Arc::clone(executable), slots.collect())?;
                    Arc::clone(known.insert(Arc::new(plan.into_graph(device)?)))
                }
            };
            drop(known);
            work(&plan, scratch)
        })
    }
}

impl Tenant for Resident {
    fn trim(&self) {
        *self.scratch.lock() = Scratch::default();
        let signatures = self.signatures.lock().clone();
        signatures.iter().for_each(|(_, specialised)| *specialised.plan.lock() = None);
    }

    fn close(&self) {
        self.trim();
        self.signatures.lock().clear();
    }
}
