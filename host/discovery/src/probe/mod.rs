//! Finds devices, lazily: a driver is probed when it is first asked about, and then remembered.
//!
//! [`prober`] runs the backends. The rest are plain functions of what they answered.

mod links;
mod naming;
mod parallel;
mod prober;

use std::sync::OnceLock;
use std::time::SystemTime;

use registry_core::{BackendEntry, Driver, Reason};

pub use self::prober::History;
use self::prober::Outcome;
pub(crate) use self::prober::Prober;
use crate::plugins::catalog::{Backend, Catalog};
use crate::plugins::kinds::listing_order;
use crate::route::Route;
use crate::scope::Scope;
use crate::worker;

/// An entry, and the way to its device.
#[derive(Clone, Debug)]
pub(crate) struct Found {
    pub(crate) entry: BackendEntry,
    /// `None` if no driver was reached.
    pub(crate) route: Option<Route>,
}

/// A driver, and what it answered once it has been asked.
struct Unit {
    driver: Driver,
    outcomes: OnceLock<Vec<Outcome>>,
}

/// What is known between one refresh and the next.
pub(crate) struct Discovery {
    pub(crate) catalog: Catalog,
    pub(crate) prober: Prober,
    pub(crate) began: SystemTime,
    /// One for each of the catalog's backends.
    drivers: Vec<OnceLock<Result<Vec<Unit>, Reason>>>,
}

impl Discovery {
    pub(crate) fn new(catalog: Catalog, prober: Prober) -> Self {
        let drivers = catalog.backends.iter().map(|_| OnceLock::new()).collect();
        Self { catalog, prober, began: SystemTime::now(), drivers }
    }

    /// The entries of `scopes`, and of the backends that those consult, in the report's order.
    pub(crate) fn find(&self, scopes: &[Scope]) -> Vec<Found> {
        let mut scopes = scopes.to_vec();
        let mut found = loop {
            let found = self.gather(&scopes);
            let asked = scopes.len();
            for scope in found.iter().flat_map(|found| consulted(&found.entry)) {
                if !scopes.contains(&scope) && !scopes.contains(&Scope::Everything) {
                    scopes.push(scope);
                }
            }
            if scopes.len() == asked {
                break found;
            }
        };
        found.sort_by_cached_key(|found| listing_order(&found.entry.kind));
        naming::make_ids_unique(&mut found);

        let (mut entries, routes): (Vec<_>, Vec<_>) =
            found.into_iter().map(|found| (found.entry, found.route)).unzip();
        links::apply(&mut entries);
        entries.into_iter().zip(routes).map(|(entry, route)| Found { entry, route }).collect()
    }

    fn gather(&self, scopes: &[Scope]) -> Vec<Found> {
        let in_scope = |kind: &str| scopes.iter().any(|scope| scope.has_kind(kind));
        let backends = self.catalog.backends.iter().zip(&self.drivers);
        let backends: Vec<_> = backends.filter(|(it, _)| in_scope(&it.metadata.kind)).collect();
        if backends.iter().any(|(_, units)| units.get().is_none()) {
            worker::settle();
        }
        let probed = parallel::map(&backends, |(backend, units)| {
            self.entries_of(backend, units.get_or_init(|| self.units_of(backend)), scopes)
        });
        let mut found: Vec<Found> = probed.into_iter().flatten().collect();
        for refusal in self.catalog.refusals.iter().filter(|refusal| in_scope(&refusal.kind)) {
            let alone = self.catalog.backend(&refusal.kind).is_none()
                && !found.iter().any(|found| found.entry.kind == refusal.kind);
            found.push(naming::of_refusal(refusal, alone));
        }
        found
    }

    fn units_of(&self, backend: &Backend) -> Result<Vec<Unit>, Reason> {
        let (drivers, mut answer) = self.prober.drivers(backend)?;
        let unit = |driver| {
            let outcomes = match answer.take() {
                None => OnceLock::new(),
                known => self.prober.outcomes(backend, &driver, known).into(),
            };
            Unit { driver, outcomes }
        };
        Ok(drivers.into_iter().map(unit).collect())
    }

    fn entries_of(
        &self,
        backend: &Backend,
        units: &Result<Vec<Unit>, Reason>,
        scopes: &[Scope],
    ) -> Vec<Found> {
        let isolation = self.prober.isolation(backend);
        let units = match units {
            Ok(units) => units,
            Err(reason) => return vec![naming::of_failure(backend, isolation, reason)],
        };
        let kind = &backend.metadata.kind;
        let wanted = |unit: &&Unit| scopes.iter().any(|scope| scope.has_driver(kind, &unit.driver));
        let units: Vec<&Unit> = units.iter().filter(wanted).collect();
        let outcomes = parallel::map(&units, |&unit| {
            unit.outcomes.get_or_init(|| self.prober.outcomes(backend, &unit.driver, None))
        });
        naming::of_outcomes(backend, isolation, &outcomes.into_iter().flatten().collect::<Vec<_>>())
    }
}

/// The backends that must be heard before `entry` can be trusted.
fn consulted(entry: &BackendEntry) -> impl Iterator<Item = Scope> {
    let twin = entry.links.same_as.iter().filter_map(|id| id.split(['.', ':']).next());
    entry.links.consult.iter().map(String::as_str).chain(twin).map(Scope::kind)
}
