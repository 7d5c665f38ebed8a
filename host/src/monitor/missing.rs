//! What a monitor was asked to watch, but was down when it began.

use registry_core::BackendEntry;
use registry_core::ext::Metrics;
use registry_discovery::identity::physical_devices;
use registry_discovery::select::{self, Source, Survey, Term};

use super::Reading;
use super::throttle::{Throttle, is_costly};
use super::watched::Watched;
use crate::{Query, Registry, Skipped};

pub(super) struct Missing {
    registry: Registry,
    query: Query,
    down: Vec<Skipped>,
    probes: Throttle,
    /// The first sample comes right after discovery, and need not repeat it.
    is_stale: bool,
}

impl Missing {
    pub fn new(registry: &Registry, query: Query, down: Vec<Skipped>) -> Self {
        Self {
            registry: registry.clone(),
            query,
            down,
            probes: Throttle::default(),
            is_stale: false,
        }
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

    /// While anything is down, surveys the query again, and adds what has come up to `watched`.
    pub fn retry(&mut self, watched: &mut Vec<Watched>) {
        if !std::mem::replace(&mut self.is_stale, true) || self.down.is_empty() {
            return;
        }
        self.probes.run(|| {
            let snapshot = self.registry.new_snapshot();
            let Ok(Survey { chosen, mut down, .. }) = select::survey(&snapshot, &self.query) else {
                // Only a search of every driver finds that the start of a UUID has become ambiguous.
                return true;
            };
            let new: Vec<_> = chosen.into_iter().filter(|it| is_new(it, watched)).collect();
            Watched::add(watched, &snapshot, &new);
            // A device that is watched reports its own outage.
            down.retain(|down| {
                watched.iter().flat_map(|it| &it.entries).all(|it| it.id != down.id)
            });
            self.down = down;
            let terms = select::terms(&snapshot, &self.query).unwrap_or_default();
            let scopes: Vec<_> = terms.iter().map(Term::scope).collect();
            Source::entries(&snapshot, &scopes).iter().any(is_costly)
        });
    }
}

fn is_new(entry: &BackendEntry, watched: &[Watched]) -> bool {
    watched.iter().flat_map(|watched| &watched.entries).all(|known| {
        known.id != entry.id && physical_devices(&[known.clone(), entry.clone()]).len() == 2
    })
}
