//! Walks a graph's nodes. The same walk records them into a `Graph`, or runs one at once.

use std::collections::BTreeMap;

use crate::fold::fold;
use crate::operators::{Call, Id, Node};
use crate::program::{Body, Program};
use crate::stop::{Result, Stop, invalid};
use crate::value::Value;

/// The values that are live at one point of a graph, apart from the program's constants.
pub(crate) type Scope = BTreeMap<Id, Value>;

/// Runs graphs on the device now.
pub(crate) trait Drive {
    /// Runs the nodes of the body at this position.
    fn drive(&self, body: usize, scope: &mut Scope) -> Result<()>;
}

pub(crate) struct Evaluator<'a> {
    pub program: &'a Program,
    /// It is absent while nodes are recorded, when data can't be read.
    pub driver: Option<&'a dyn Drive>,
}

impl Evaluator<'_> {
    fn value(&self, id: Id, scope: &Scope) -> Value {
        let found = scope.get(&id).or_else(|| self.program.constants.get(&id));
        found.expect("a value is made before it is read, and is kept while it is live").clone()
    }

    /// Evaluates a node, and updates `scope` unless that fails.
    pub fn node(&self, node: &Node, scope: &mut Scope) -> Result<()> {
        let inputs: Vec<_> =
            node.inputs.iter().map(|id| id.map(|id| self.value(id, scope))).collect();
        let is_constant = node.bodies.is_empty() && inputs.iter().flatten().all(Value::is_constant);
        let subgraphs = &|position, inputs| self.body(position, inputs, scope);
        let (device, is_driven) = (&self.program.device, self.driver.is_some());
        let call = Call { node, inputs, device, is_driven, subgraphs };
        let outputs = fold(&call).map_or_else(|| node.operator.expand(&call), |it| Ok(vec![it]));
        let outputs =
            outputs.and_then(|outputs| match node.outputs.iter().rposition(Option::is_some) {
                Some(last) if last >= outputs.len() => invalid(format!("it has no output {last}")),
                _ => Ok(outputs),
            });
        let outputs = outputs.map_err(|stop| match stop {
            Stop::Dynamic => stop,
            _ => Stop::Named(stop.at(&node.label, &self.program.device)),
        })?;
        for (id, value) in node.outputs.iter().zip(outputs) {
            scope.extend(id.map(|id| (id, value.constant_if(is_constant))));
        }
        node.releases.iter().for_each(|id| _ = scope.remove(id));
        Ok(())
    }

    /// The outputs of the body at this position, which takes what it captures from `outer`.
    pub fn body(&self, position: usize, inputs: Vec<Value>, outer: &Scope) -> Result<Vec<Value>> {
        let Body { inputs: ids, captures, nodes, outputs } = &self.program.bodies[position];
        if inputs.len() != ids.len() {
            return invalid(format!(
                "its subgraph takes {} inputs, not {}",
                ids.len(),
                inputs.len()
            ));
        }
        let given = ids.iter().zip(inputs).filter_map(|(id, value)| Some(((*id)?, value)));
        let mut scope: Scope =
            captures.iter().map(|&id| (id, self.value(id, outer))).chain(given).collect();
        match self.driver {
            Some(driver) => driver.drive(position, &mut scope)?,
            None => nodes.iter().try_for_each(|node| self.node(node, &mut scope))?,
        }
        Ok(outputs.iter().map(|&id| self.value(id, &scope)).collect())
    }
}
