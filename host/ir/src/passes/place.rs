//! Placement: cuts a module into regions, of which some run on a device that declines part of it, and
//! the rest on a fallback device.
//!
//! The regions run in turn, and alternate between the two devices. Each op joins the earliest region
//! of its device that comes after its operands, which gives the fewest regions. With a device that
//! runs only `matmul`, `relu(x·a) + relu(x·b)` is two regions, though its ops are written as four runs:
//!
//! ```text
//! matmul(x, a)  relu  matmul(x, b)  relu  add   ─▶   [matmul, matmul]  [relu, relu, add]
//! ```
//!
//! Views and numbers need no work, so they belong to no device. Each region repeats those that it reads.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Kind, Layout, Module, Role, Value, Values};

/// A region between two of the fallback's needs this many ops, or a heavy one, to pay for its transfers.
const FEWEST_OPS: usize = 4;

/// Why an op runs on the fallback.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Why {
    /// The device declines it, for this reason.
    Declined(String),
    /// The device takes it, but it is too little work between two regions of the fallback.
    NotWorthMoving,
}

/// Ops that run together on one device.
#[derive(Debug, Default)]
pub struct Region {
    /// Whether that device is the fallback.
    pub falls_back: bool,
    /// The positions of its nodes in the module, in ascending order.
    pub nodes: Vec<usize>,
    /// The module's inputs and the earlier regions' outputs that it reads.
    pub inputs: Vec<Value>,
    /// What it computes for later regions, or as the module's results.
    pub outputs: Vec<Value>,
    /// The inputs that nothing needs after it.
    pub releases: Vec<Value>,
    /// The position of each node that is here for a reason, with the reason.
    pub reasons: Vec<(usize, Why)>,
}

/// A module, with what is known of its views.
pub struct Placer<'a> {
    module: &'a Module,
    producers: Vec<Option<usize>>,
    /// Whether each node is a view or a number.
    is_free: Vec<bool>,
}

impl<'a> Placer<'a> {
    /// Finds the views of a module, taking each computed value to be in row-major order.
    pub fn new(module: &'a Module) -> Self {
        let mut layouts: Vec<Option<Layout>> = module.per_value(|| None);
        module.inputs.iter().for_each(|it| layouts[it.value.index()] = Some(it.layout.clone()));
        let mut is_free = Vec::new();
        for node in &module.nodes {
            let view = node.operands.first().and_then(|&first| match &layouts[first.index()] {
                Some(layout) => module.view(node, layout),
                None => module.view(node, &Layout::contiguous(&module.type_of(first).shape)),
            });
            is_free.push(view.is_some() || matches!(node.kind, Kind::Number(_)));
            layouts[node.outputs[0].index()] = view;
        }
        Self { module, producers: module.producers(), is_free }
    }

    /// `nodes` with the views and numbers that they read, and the values that those in turn read.
    fn with_views(&self, nodes: &[usize]) -> (BTreeSet<usize>, BTreeSet<Value>) {
        let (mut all, mut inputs) = (BTreeSet::from_iter(nodes.iter().copied()), BTreeSet::new());
        let mut pending = nodes.to_vec();
        while let Some(position) = pending.pop() {
            for &operand in &self.module.nodes[position].operands {
                match self.producers[operand.index()] {
                    Some(maker) if all.contains(&maker) => {}
                    Some(maker) if self.is_free[maker] => {
                        all.insert(maker);
                        pending.push(maker);
                    }
                    _ => _ = inputs.insert(operand),
                }
            }
        }
        (all, inputs)
    }

    /// A module of the node at `position`, whose operands lie in memory as they would in a region.
    pub fn alone(&self, position: usize) -> Module {
        let (mut alone, mut renamed) = (Module::default(), BTreeMap::new());
        let (nodes, inputs) = self.with_views(&[position]);
        for value in inputs {
            let of = self.module.type_of(value);
            let new = match self.module.inputs.iter().find(|input| input.value == value) {
                Some(it) => alone.input(it.role, of.dtype, it.layout.clone(), it.buffer_len),
                None => {
                    alone.input(Role::Argument, of.dtype, Layout::contiguous(&of.shape), of.len())
                }
            };
            renamed.insert(value, new);
        }
        for node in nodes.into_iter().map(|position| &self.module.nodes[position]) {
            let operands: Values = node.operands.iter().map(|operand| renamed[operand]).collect();
            alone.results = alone.repeat(self.module, node, &operands).into_vec();
            renamed.extend(node.outputs.iter().copied().zip(alone.results.iter().copied()));
        }
        alone
    }

    /// The regions, in the order in which they run. `declined` has the positions of the nodes that the
    /// device declines.
    pub fn regions(&self, declined: BTreeMap<usize, String>) -> Vec<Region> {
        let mut reasons: BTreeMap<usize, Why> =
            declined.into_iter().map(|(position, why)| (position, Why::Declined(why))).collect();
        let stages = self.fewest_stages(&reasons);
        for (falls_back, nodes) in stages.iter().take(stages.len().saturating_sub(1)).skip(1) {
            let work = || nodes.iter().copied().filter(|&position| !self.is_free[position]);
            if !falls_back && work().count() < FEWEST_OPS && !work().any(|it| self.is_heavy(it)) {
                reasons.extend(work().map(|position| (position, Why::NotWorthMoving)));
            }
        }

        // From the last region to the first, so that what later ones read is known.
        let mut needed: BTreeSet<Value> = self.module.results.iter().copied().collect();
        let mut regions = Vec::new();
        for (falls_back, own) in self.fewest_stages(&reasons).into_iter().rev() {
            let (nodes, inputs) = self.with_views(&own);
            let made = own.iter().flat_map(|&position| &self.module.nodes[position].outputs);
            regions.push(Region {
                falls_back,
                nodes: nodes.into_iter().collect(),
                outputs: made.copied().filter(|value| needed.contains(value)).collect(),
                releases: inputs.iter().copied().filter(|&value| needed.insert(value)).collect(),
                inputs: inputs.into_iter().collect(),
                reasons: (own.iter().filter(|&&position| !self.is_free[position]))
                    .filter_map(|position| reasons.remove_entry(position))
                    .collect(),
            });
        }
        regions.reverse();
        regions
    }

    /// Whether its work grows faster than its data.
    fn is_heavy(&self, position: usize) -> bool {
        let name = self.module.nodes[position].name();
        name.starts_with("conv") || matches!(name, "matmul" | "einsum" | "attention" | "eigh")
    }

    fn fewest_stages(&self, reasons: &BTreeMap<usize, Why>) -> Vec<(bool, Vec<usize>)> {
        let [device_first, fallback_first] = [false, true].map(|it| self.stages(reasons, it));
        if fallback_first.len() < device_first.len() { fallback_first } else { device_first }
    }

    /// Whether each region falls back, and its own nodes, if the first to have its turn is so.
    fn stages(
        &self,
        reasons: &BTreeMap<usize, Why>,
        first_falls_back: bool,
    ) -> Vec<(bool, Vec<usize>)> {
        let falls_back = |stage: usize| first_falls_back != (stage % 2 == 1);
        let results: BTreeSet<Value> = self.module.results.iter().copied().collect();
        // The stage that computes each value, or the buffer that it views.
        let mut stage_of: Vec<Option<usize>> = self.module.per_value(|| None);
        let mut stages = BTreeMap::<usize, Vec<usize>>::new();
        for (position, node) in self.module.nodes.iter().enumerate() {
            let ready = node.operands.iter().filter_map(|operand| stage_of[operand.index()]).max();
            let earliest = ready.unwrap_or(0);
            let own =
                earliest + usize::from(falls_back(earliest) != reasons.contains_key(&position));
            let stage = if self.is_free[position] { ready } else { Some(own) };
            node.outputs.iter().for_each(|output| stage_of[output.index()] = stage);
            // A result that is a view has to come from some region, and stays with its buffer.
            if !self.is_free[position] || results.contains(&node.outputs[0]) {
                stages.entry(stage.unwrap_or(own)).or_default().push(position);
            }
        }
        stages.into_iter().map(|(stage, nodes)| (falls_back(stage), nodes)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Build, names};

    /// Each region's ops, in brackets if it falls back, for a device that runs only the ops in `runs`.
    fn placed(module: &Module, runs: &[&str]) -> String {
        let nodes = module.nodes.iter().enumerate();
        let declined = nodes.filter(|(_, node)| !runs.contains(&node.name()));
        let regions = Placer::new(module).regions(declined.map(|it| (it.0, "no".into())).collect());
        let text = |region: &Region| {
            let ops: Vec<_> = region.nodes.iter().map(|&at| module.nodes[at].name()).collect();
            if region.falls_back { format!("[{}]", ops.join(" ")) } else { ops.join(" ") }
        };
        regions.iter().map(text).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn independent_ops_of_one_device_share_a_region() {
        let mut m = Module::default();
        let x = m.argument(&[4, 4]);
        let branches = [(); 2].map(|()| {
            let w = m.constant(&[4, 4]);
            let product = m.apply("matmul", &[x, w], "");
            m.apply("relu", &[product], "")
        });
        m.results = vec![m.apply("add", &branches, "")];
        assert_eq!(placed(&m, &["matmul"]), "matmul matmul [relu relu add]");
        assert_eq!(placed(&m, &[]), "[matmul relu matmul relu add]");
    }

    #[test]
    fn the_fallback_goes_first_if_that_saves_a_region() {
        let mut m = Module::default();
        let x = m.argument(&[4, 4]);
        let (square, positive) = (m.apply("matmul", &[x, x], ""), m.apply("relu", &[x], ""));
        m.results = vec![m.apply("matmul", &[square, positive], "")];
        assert_eq!(placed(&m, &["matmul"]), "[relu] matmul matmul");
    }

    #[test]
    fn a_view_is_repeated_where_it_is_read_and_only_its_buffer_crosses() {
        let mut m = Module::default();
        let x = m.argument(&[4, 4]);
        let square = m.apply("matmul", &[x, x], "");
        let turned = m.apply("transpose", &[square], "");
        let flat = m.apply("reshape", &[turned], "shape=16");
        m.results = vec![m.apply("matmul", &[turned, x], ""), flat];
        assert_eq!(placed(&m, &["matmul"]), "matmul transpose matmul [transpose reshape]");

        let placer = Placer::new(&m);
        assert_eq!(names(&placer.alone(2)), "transpose reshape");
        let regions = placer.regions([(2, "no".into())].into());
        assert_eq!(regions[0].outputs, [square, m.results[0]]);
        assert_eq!(
            (&regions[1].inputs[..], &regions[1].releases[..]),
            (&[square][..], &[square][..])
        );
        assert_eq!(regions[1].reasons, [(2, Why::Declined("no".into()))]);
    }

    #[test]
    fn a_little_work_between_two_regions_of_the_fallback_stays_there() {
        let between = |op: &str| {
            let mut m = Module::default();
            let x = m.argument(&[4, 4]);
            let y = m.apply("exp", &[x], "");
            let z = m.apply(op, &[y, y], "");
            m.results = vec![m.apply("exp", &[z], "")];
            placed(&m, &[op])
        };
        assert_eq!([between("add"), between("matmul")], ["[exp add exp]", "[exp] matmul [exp]"]);
    }
}
