//! What a monitor was asked to watch, but was down when it began.

use registry_core::BackendEntry;
use registry_core::ext::Metrics;
use registry_discovery::identity::physical_devices;
use registry_discovery::select::{self, Survey};

use super::Reading;
use super::throttle::Throttle;
use super::watched::Watched;
use crate::{Query, Registry, Skipped};

pub(super) struct Missing {
    registry: Registry,
    down: Vec<Skipped>,
    probes: Throttle,
    /// The first sample comes right after discovery, and need not repeat it.
    is_stale: bool,
}

impl Missing {
    pub fn new(registry: &Registry, down: Vec<Skipped>) -> Self {
        Self { registry: registry.clone(), down, probes: Throttle::default(), is_stale: false }
    }

    pub fn readings(&self) -> impl Iterator<Item = Reading> {
        self.down.iter().map(|Skipped { id, reason, .. }| Reading {
            id: id.clone(),
            uid: None,
            name: None,
            metrics: Metrics::default(),
            error: Some(reason.clone()),
        })
    }

    /// Probes the backends of what is down again, and adds what has come up to `watched`.
    pub fn retry(&mut self, watched: &mut Vec<Watched>) {
        if !std::mem::replace(&mut self.is_stale, true) || self.down.is_empty() {
            return;
        }
        self.probes.run(|| {
            let snapshot = self.registry.new_snapshot();
            for missing in std::mem::take(&mut self.down) {
                // An id such as `cuda@libold.so` is no selector, but its beginning is.
                let selector = missing.id.split(['@', '#']).next().unwrap_or_default();
                let Ok(Survey { chosen, down, .. }) =
                    select::survey(&snapshot, &Query::new(selector))
                else {
                    self.down.push(missing);
                    continue;
                };
                match down.into_iter().find(|down| down.id == missing.id) {
                    Some(still) => self.down.push(still),
                    None if chosen.is_empty() => self.down.push(missing),
                    None => {
                        let new = chosen.into_iter().filter(|it| is_new(it, watched)).collect();
                        watched.extend(Watched::group(&snapshot, new));
                    }
                }
            }
        });
    }
}

fn is_new(entry: &BackendEntry, watched: &[Watched]) -> bool {
    watched.iter().flat_map(|watched| &watched.entries).all(|known| {
        known.id != entry.id && physical_devices(&[known.clone(), entry.clone()]).len() == 2
    })
}
