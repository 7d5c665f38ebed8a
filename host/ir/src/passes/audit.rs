//! Prepares a module so that a fault can be traced to the node that raised it.
//!
//! A device has one flag for bad data, which says that some kernel met some. To learn which, the host
//! looks again at each node that could have. This pass lists those nodes, and what each run must keep
//! for that.

use registry_core::Faults;
use rustc_hash::FxHashMap;

use crate::{Kind, Module, Node, Risk, Role};

/// The nodes of a module that can raise a fault.
#[derive(Debug, Default)]
pub struct Audit {
    /// One for each such node, in order.
    pub checks: Vec<Check>,
    /// How many of the module's results are the caller's. The rest are witnesses.
    pub results: usize,
    /// The inputs, by position, that a run keeps so that nodes can be run again.
    pub retained: Vec<usize>,
    /// Whether a check has only the flag as its evidence, so that the run must be judged alone.
    pub is_solitary: bool,
}

/// A node that can raise a fault.
#[derive(Debug)]
pub struct Check {
    /// Its position.
    pub node: usize,
    /// How it can.
    pub risk: Risk,
    /// What tells whether it did.
    pub evidence: Evidence,
}

/// What tells whether a node raised a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// The witness at this position, which holds the node's positions.
    Witness(usize),
    /// Running it again from the retained inputs.
    Rerun,
    /// Nothing but the device's flag: its operands come from state that the run overwrites.
    Flag,
}

fn risk(module: &Module, node: &Node) -> Option<Risk> {
    match &node.kind {
        _ if node.outputs.iter().all(|&output| module.type_of(output).is_empty()) => None,
        Kind::Kernel(kernel) => (kernel.faults != Faults(0)).then_some(Risk::Hidden(kernel.faults)),
        _ => module.with_signature(node, |signature| signature.risk())?,
    }
}

/// Lists the nodes that can fault, and adds the positions that they take to the module's results.
pub fn audit(module: &mut Module) -> Audit {
    let mut audit = Audit { results: module.results.len(), ..Audit::default() };
    // The values that can't be computed again once the state has changed.
    let mut transient = vec![false; module.value_count()];
    for input in &module.inputs {
        transient[input.value.index()] = input.role == Role::State;
    }
    let (mut witnesses, mut needed) = (FxHashMap::default(), vec![false; module.value_count()]);
    for (position, node) in module.nodes.iter().enumerate() {
        let is_transient = node.operands.iter().any(|operand| transient[operand.index()]);
        node.outputs.iter().for_each(|output| transient[output.index()] = is_transient);
        let Some(risk) = risk(module, node) else { continue };
        let evidence = match risk {
            Risk::Positions { operand, .. } => {
                let next = witnesses.len();
                Evidence::Witness(*witnesses.entry(node.operands[operand]).or_insert(next))
            }
            Risk::Hidden(_) if !is_transient => {
                needed[node.outputs[0].index()] = true;
                Evidence::Rerun
            }
            Risk::Hidden(_) => Evidence::Flag,
        };
        audit.is_solitary |= evidence == Evidence::Flag;
        audit.checks.push(Check { node: position, risk, evidence });
    }

    for node in module.nodes.iter().rev() {
        if node.outputs.iter().any(|output| needed[output.index()]) {
            node.operands.iter().for_each(|operand| needed[operand.index()] = true);
        }
    }
    let inputs = module.inputs.iter().enumerate();
    audit.retained =
        inputs.filter(|(_, input)| needed[input.value.index()]).map(|(at, _)| at).collect();
    let mut witnesses: Vec<_> = witnesses.into_iter().collect();
    witnesses.sort_unstable_by_key(|(_, position)| *position);
    module.results.extend(witnesses.into_iter().map(|(value, _)| value));
    audit
}

#[cfg(test)]
mod tests {
    use registry_core::DType;

    use super::*;
    use crate::Layout;
    use crate::testing::Build;

    #[test]
    fn indices_are_kept_once_and_the_data_is_not_kept() {
        let mut m = Module::default();
        let (data, indices) = (m.argument(&[4]), m.typed(DType::I32, &[4]));
        let once = m.apply("gather", &[data, indices], "");
        m.results = vec![m.apply("gather", &[once, indices], "")];
        let audit = audit(&mut m);
        let evidence: Vec<_> = audit.checks.iter().map(|check| check.evidence).collect();
        assert_eq!(evidence, [Evidence::Witness(0); 2]);
        assert_eq!((&m.results[audit.results..], &audit.retained[..]), (&[indices][..], &[][..]));
    }

    #[test]
    fn a_hidden_fault_keeps_the_inputs_behind_it_unless_they_are_state() {
        for (role, evidence, retained) in
            [(Role::Argument, Evidence::Rerun, &[1][..]), (Role::State, Evidence::Flag, &[])]
        {
            let mut m = Module::default();
            m.argument(&[9]);
            let a = m.input(role, DType::F32, Layout::contiguous(&[2, 2]), 4);
            let doubled = m.apply("add", &[a, a], "");
            m.results = vec![m.apply("eigh", &[doubled], "")];
            let audit = audit(&mut m);
            assert_eq!((audit.checks[0].evidence, &audit.retained[..]), (evidence, retained));
        }
    }
}
