//! A device's bounded caches of kernels and plans.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use registry_core::loader::Kernel;
use registry_core::{DeviceError, OpSpec, Prepared};
use rustc_hash::FxBuildHasher;

use super::Plan;
use crate::device::Key;
use crate::{Device, Result};

const CAPACITY: NonZeroUsize = NonZeroUsize::new(2048).unwrap();

type Cache<K, V> = Mutex<LruCache<K, V, FxBuildHasher>>;

fn cache<K: std::hash::Hash + Eq, V>() -> Cache<K, V> {
    Mutex::new(LruCache::with_hasher(CAPACITY, FxBuildHasher))
}

pub type SharedKernel = Arc<Prepared<Kernel>>;

/// What the backend answered to each op spec: a kernel, or why it declined.
pub struct KernelCache(Cache<OpSpec, Result<SharedKernel, String>>);

impl KernelCache {
    pub fn new() -> Self {
        Self(cache())
    }

    pub fn prepare(&self, device: &Device, spec: &OpSpec) -> Result<SharedKernel> {
        let known = self.0.lock().get(spec).cloned();
        let known = known.or_else(|| self.0.lock().get(&without_layouts(spec)).cloned());
        // No lock is held here, so that threads compile side by side.
        let answer = match known {
            Some(answer) => answer,
            None => {
                let answer = match device.handle().prepare(spec) {
                    Ok(prepared) => Ok(Arc::new(prepared)),
                    Err(DeviceError::Unsupported(why)) => Err(why),
                    Err(error) => return Err(device.error(error)),
                };
                let general = answer.as_ref().is_ok_and(|kernel| kernel.any_layout);
                // Outputs that the backend found hold for these shapes alone.
                let key = if general && !spec.outputs.is_empty() {
                    without_layouts(spec)
                } else {
                    spec.clone()
                };
                let _evicted = self.0.lock().push(key, answer.clone());
                answer
            }
        };
        answer.map_err(|why| device.error(DeviceError::Unsupported(why)))
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}

/// What is left of a spec for a kernel that takes any layout. No real spec has such operands.
fn without_layouts(spec: &OpSpec) -> OpSpec {
    let mut general = spec.clone();
    for operand in general.inputs.iter_mut().chain(&mut general.outputs) {
        operand.shape.fill(0);
        operand.strides.fill(0);
        (operand.offset, operand.buffer_len) = (usize::MAX, 0);
    }
    general
}

/// The plan of each recent request.
pub struct PlanCache(Cache<Box<[u64]>, Arc<Plan>>);

impl PlanCache {
    pub fn new() -> Self {
        Self(cache())
    }

    #[inline]
    pub fn get(&self, key: &Key) -> Option<Arc<Plan>> {
        self.0.lock().get(key.words()).cloned()
    }

    pub fn insert(&self, key: &Key, plan: Plan) -> Arc<Plan> {
        let plan = Arc::new(plan);
        // A view is cheap to plan again, and a loop of slices would evict everything else.
        if !plan.is_view() {
            let _evicted = self.0.lock().push(key.words().into(), Arc::clone(&plan));
        }
        plan
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
