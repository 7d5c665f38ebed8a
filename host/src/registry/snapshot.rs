//! The machine as a registry sees it until the next refresh.

use std::sync::Arc;

use registry_core::{BackendEntry, HostConfig, Status};
use registry_support::system::System;

use super::RegistryBuilder;
use crate::discovery::probe::{History, Prober};
use crate::discovery::route::Route;
use crate::discovery::{Discovery, Scope};
use crate::plugins::catalog::Catalog;
use crate::plugins::directories;
use crate::select::{self, Source, Term};
use crate::worker::Programs;
use crate::{Query, text};

pub(crate) struct Snapshot {
    pub(crate) discovery: Discovery,
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub(crate) system: System,
    reserve: u64,
    device_override: Option<String>,
}

impl Snapshot {
    /// Reads the directories and variables. No driver starts yet.
    pub(super) fn take(settings: &RegistryBuilder, history: Arc<History>) -> Self {
        let user = settings.user_environment;
        let tree = settings.prefix.as_deref().and_then(directories::under);
        let standard = settings.default_plugins;
        let path = directories::search_path(&settings.plugin_dirs, tree.clone(), user, standard);
        let with_workers: Vec<_> = tree.into_iter().chain(path.clone()).collect();
        let prober = Prober {
            programs: Programs::find(settings.worker.clone(), &with_workers),
            timeout: settings.timeout,
            require_isolation: settings.require_isolation,
            history,
        };
        let mut config = HostConfig::default();
        config.search_user_environment = user;
        config.system_root = settings.system_root.clone();
        let catalog = Catalog::scan(path, standard, &config);
        let device_override = std::env::var_os("REGISTRY_HOST_DEVICE")
            .map(|value| text::one_line(value.to_string_lossy().trim()))
            .filter(|value| user && !value.is_empty());
        Self {
            discovery: Discovery::new(catalog, prober),
            system: System::of(&config),
            reserve: settings.reserve,
            device_override,
        }
    }

    /// The way to an entry's device.
    pub(crate) fn route(&self, entry: &BackendEntry) -> Option<Route> {
        let found = self.discovery.find(&[Term::parse(&entry.id).ok()?.scope()]);
        found.into_iter().find(|found| found.entry.id == entry.id)?.route
    }

    /// Whether `term` can be met. Backends are probed in growing batches until one meets it.
    pub(super) fn offers(&self, term: &Term, query: &Query) -> bool {
        let met_by = |scopes: &[Scope]| select::is_met(term, query, &self.entries(scopes));
        if term.scope() != Scope::Everything {
            return met_by(&[term.scope()]);
        }
        let backends = self.discovery.catalog.backends.iter();
        let scopes: Vec<_> = backends.map(|backend| Scope::kind(&backend.metadata.kind)).collect();
        let mut count = 1;
        while count < scopes.len() {
            if met_by(&scopes[..count]) {
                return true;
            }
            count *= 2;
        }
        met_by(&scopes)
    }
}

impl Source for Snapshot {
    fn entries(&self, scopes: &[Scope]) -> Vec<BackendEntry> {
        let mut entries: Vec<_> =
            self.discovery.find(scopes).into_iter().map(|found| found.entry).collect();
        for entry in entries.iter_mut().filter(|entry| entry.is_ready()) {
            if let Err(reason) = select::check_reserve(entry, self.reserve) {
                entry.status = Status::Unavailable(reason);
            }
        }
        entries
    }

    fn kinds(&self) -> Vec<String> {
        let Catalog { backends, refusals, .. } = &self.discovery.catalog;
        let served = backends.iter().map(|backend| backend.metadata.kind.clone());
        served.chain(refusals.iter().map(|refusal| refusal.kind.clone())).collect()
    }

    fn device_override(&self) -> Option<&str> {
        self.device_override.as_deref()
    }
}
