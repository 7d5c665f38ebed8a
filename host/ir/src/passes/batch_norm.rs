//! Folds a batch norm into the weights and the bias of the convolution before it.

use registry_core::{Attr, DType};

use super::fold::copyable_constants;
use super::simplify::Replacements;
use crate::ops::list;
use crate::{Kind, Module, Node, Op, Result, Value};

/// `(conv(x, weight, bias) - mean) * factor + shift`, where all but `x` are constants.
struct Normalised {
    conv: Node,
    /// The mean, the factor and the shift, each with one element for each channel.
    parameters: [Value; 3],
}

/// Rewrites each batch norm of a convolution in `f32` as a convolution with other constants. An
/// activation that follows can then be its epilogue.
pub fn fold_batch_norms(mut module: Module) -> Module {
    if !module.nodes.iter().any(is_convolution) {
        return module;
    }
    let (producers, uses, stored) =
        (module.producers(), module.use_counts(), copyable_constants(&module));
    let find = |last: &Node| {
        let (mut node, mut parameters) = (last, [last.outputs[0]; 3]);
        for (name, parameter) in ["sub", "mul", "add"].into_iter().zip(&mut parameters).rev() {
            let &[inner, given] = &node.operands[..] else { return None };
            (node.is(name) && uses[inner.index()] == 1).then_some(())?;
            (node, *parameter) = (&module.nodes[producers[inner.index()]?], given);
        }
        let output = module.type_of(last.outputs[0]);
        let is_by_channel = |value: &Value| {
            let shape = &module.type_of(*value).shape;
            let channels = (shape.len() + 1).checked_sub(output.rank()).map(|axis| shape[axis]);
            channels == Some(output.shape[1]) && module.type_of(*value).len() == output.shape[1]
        };
        let suits = is_convolution(node)
            && output.dtype == DType::F32
            && output == module.type_of(node.outputs[0])
            && output.rank() >= 3
            && output.rank() == module.type_of(node.operands[1]).rank()
            && parameters.iter().all(is_by_channel)
            && node.operands[1..].iter().chain(&parameters).all(|it| stored[it.index()].is_some());
        suits.then(|| Normalised { conv: node.clone(), parameters })
    };
    let found: Vec<_> = module.nodes.iter().map(find).collect();
    let mut replacements = Replacements::new(&module);
    for (mut node, found) in std::mem::take(&mut module.nodes).into_iter().zip(found) {
        replacements.apply(&mut node);
        let old = node.outputs[0];
        module.nodes.push(node);
        if let Some(mut found) = found {
            replacements.apply(&mut found.conv);
            replacements
                .set(old, folded(&mut module, found).expect("the shapes have been checked"));
        }
    }
    replacements.finish(module)
}

fn is_convolution(node: &Node) -> bool {
    (node.is("conv") || node.is("conv2d")) && node.attr("channels_last") != Some(&Attr::Bool(true))
}

/// Adds `conv(x, weight * factor, (bias - mean) * factor + shift)`.
fn folded(module: &mut Module, Normalised { conv, parameters }: Normalised) -> Result<Value> {
    let Kind::Op(op, attrs) = conv.kind else { unreachable!("a convolution is an op") };
    let mut by_filter = module.type_of(conv.operands[1]).shape.clone();
    by_filter[1..].fill(1);
    let mut call = |name, inputs: &[Value], shape: Option<&[usize]>| {
        let attrs = shape.map(|shape| ("shape", list(shape))).into_iter().collect();
        Result::<_>::Ok(module.op(Op::find(name).expect("it is in the library"), inputs, attrs)?[0])
    };
    let [mean, factor, shift] = parameters.map(|it| call("reshape", &[it], Some(&by_filter[..1])));
    let (mean, factor, shift) = (mean?, factor?, shift?);
    let centred = match conv.operands.get(2) {
        Some(&bias) => call("sub", &[bias, mean], None)?,
        None => call("neg", &[mean], None)?,
    };
    let (scaled, factors) =
        (call("mul", &[centred, factor], None)?, call("reshape", &[factor], Some(&by_filter))?);
    let operands = [
        conv.operands[0],
        call("mul", &[conv.operands[1], factors], None)?,
        call("add", &[scaled, shift], None)?,
    ];
    Ok(module.op(op, &operands, attrs)?[0])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::passes::fold_constants;
    use crate::testing::{Build, names};

    /// What is left to run each time.
    fn rest(parameter: &[usize], keeps_sums: bool) -> String {
        let mut m = Module::default();
        let (x, weight) = (m.argument(&[1, 2, 4, 4]), m.constant(&[4, 2, 1, 1]));
        let sums = m.apply("conv", &[x, weight], "");
        let normal = ["sub", "mul", "add"].into_iter().fold(sums, |x, op| {
            let given = m.constant(parameter);
            m.apply(op, &[x, given], "")
        });
        m.results = [normal].into_iter().chain(keeps_sums.then_some(sums)).collect();
        names(&fold_constants(fold_batch_norms(m)).rest)
    }

    #[test]
    fn only_parameters_for_each_channel_of_unshared_sums_are_folded() {
        assert_eq!([rest(&[4, 1, 1], false), rest(&[1, 4, 1, 1], false)], ["conv", "conv"]);
        for (parameter, keeps_sums) in [(&[4][..], false), (&[4, 1], false), (&[4, 1, 1], true)] {
            assert_eq!(rest(parameter, keeps_sums), "conv sub mul add");
        }
    }
}
