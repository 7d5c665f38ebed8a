//! Cuts one value out of a module that is still being built.

use std::collections::BTreeMap;

use super::{Module, Node, Role, Value, Values};
use crate::Layout;

impl Module {
    /// A new module that computes `value` alone, and what each of its inputs is in this one. The values
    /// in `given` become inputs that fill their buffers.
    ///
    /// The time that this takes doesn't depend on the rest of the module. No pass may have run on that,
    /// so that its inputs and its nodes are in the order of their values.
    pub fn cone(&self, value: Value, given: impl Fn(Value) -> bool) -> (Self, Vec<Value>) {
        let input = |value| self.inputs.binary_search_by_key(&value, |input| input.value).ok();
        // Each needed value, with its node unless it is to be an input.
        let (mut needed, mut pending) = (BTreeMap::<Value, Option<&Node>>::new(), vec![value]);
        while let Some(value) = pending.pop() {
            needed.entry(value).or_insert_with(|| {
                let is_computed = input(value).is_none() && !given(value);
                let after = self.nodes.partition_point(|node| node.outputs[0] <= value);
                is_computed
                    .then(|| &self.nodes[after - 1])
                    .inspect(|node| pending.extend(&node.operands))
            });
        }

        let (mut cone, mut sources, mut renamed) = (Self::default(), Vec::new(), BTreeMap::new());
        for (old, node) in needed {
            if renamed.contains_key(&old) {
                continue;
            }
            let Some(node) = node else {
                let of = self.type_of(old);
                let (layout, buffer_len) = match input(old).map(|position| &self.inputs[position]) {
                    Some(input) => (input.layout.clone(), input.buffer_len),
                    None => (Layout::contiguous(&of.shape), of.len()),
                };
                renamed.insert(old, cone.input(Role::Constant, of.dtype, layout, buffer_len));
                sources.push(old);
                continue;
            };
            let operands: Values = node.operands.iter().map(|operand| renamed[operand]).collect();
            let outputs = cone.repeat(self, node, &operands);
            renamed.extend(node.outputs.iter().copied().zip(outputs));
        }
        cone.results.push(renamed[&value]);
        (cone, sources)
    }
}

#[cfg(test)]
mod tests {
    use crate::Module;
    use crate::testing::Build;

    #[test]
    fn a_cone_is_renumbered_and_stops_at_the_values_that_it_is_given() {
        let mut m = Module::default();
        let (x, w) = (m.argument(&[4]), m.constant(&[4]));
        let y = m.apply("exp", &[x], "");
        m.apply("abs", &[x], "");
        let z = m.apply("sub", &[y, w], "");
        let (cone, sources) = m.cone(z, |value| value == y);
        let expected =
            "%0: f32[4] = constant\n%1: f32[4] = constant\n%2: f32[4] = sub(%1, %0)\nreturn %2";
        assert_eq!((cone.to_string(), sources), (expected.into(), vec![w, y]));
    }
}
