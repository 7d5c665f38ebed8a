//! Pattern rewriting: turns an op that was written out in pieces back into that op, so that a backend
//! can run its own kernel for it.
//!
//! The op gives what its pieces give, to within their rounding. It never overflows where they don't.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use registry_core::{Attr, DType};
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::simplify::Replacements;
use crate::{Attributes, Kind, Module, Node, Number, Op, Value, Values};

/// The op that a pattern stands for, with its inputs and attributes.
type Rewrite = (&'static str, Values, Attributes);
type Pattern = fn(&Matcher<'_>, Value) -> Option<Rewrite>;

/// Each pattern, with the ops that it can end in.
const PATTERNS: &[(&[&str], Pattern)] = &[
    (&["mul", "div"], gelu),
    (&["mul"], silu),
    (&["minimum"], clip),
    (&["div"], softmax),
    (&["mul"], rms_norm),
    (&["add"], layer_norm),
];

/// Replaces each pattern in a [simplified](super::simplify) module.
pub fn rewrite_patterns(module: Module) -> Module {
    rewrite_patterns_with(module, |_, _| {})
}

/// As [`rewrite_patterns`], and tells `replaced` each old value with the one that takes its place.
pub fn rewrite_patterns_with(mut module: Module, mut replaced: impl FnMut(Value, Value)) -> Module {
    let (mut replacements, mut uses) = (Replacements::new(&module), module.use_counts());
    let literals = module.inputs.iter().filter_map(|input| Some((input.value, input.literal?)));
    let literals: FxHashMap<Value, f64> = literals.collect();
    let mut producers = vec![None; module.value_count()];
    for mut node in std::mem::take(&mut module.nodes) {
        replacements.apply(&mut node);
        let (root, patterns) = (node.outputs[0], PATTERNS.iter());
        let patterns = patterns.filter(|(ends, _)| ends.iter().any(|name| node.is(name)));
        let patterns: smallvec::SmallVec<[Pattern; 4]> = patterns.map(|(_, it)| *it).collect();
        producers[root.index()] = Some(module.nodes.len());
        module.nodes.push(node);

        let dtype = module.type_of(root).dtype;
        let matcher = Matcher {
            module: &module,
            producers: &producers,
            uses: &uses,
            literals: &literals,
            dtype,
        };
        let found = patterns.iter().filter(|_| dtype.is_float()).find_map(|it| it(&matcher, root));
        let Some((name, inputs, attrs)) = found else { continue };
        let op = Op::find(name).expect("patterns name ops of the library");
        // The op's own shape rule turns down what only looks like it, such as a weight of another shape.
        let Ok(outputs) = module.op(op, &inputs, attrs) else { continue };
        producers.push(Some(module.nodes.len() - 1));
        uses.push(uses[root.index()]);
        if module.type_of(outputs[0]) == module.type_of(root) {
            replacements.set(root, outputs[0]);
            replaced(root, outputs[0]);
        }
    }
    replacements.finish(module)
}

/// Looks back from a value through the nodes that made it.
struct Matcher<'a> {
    module: &'a Module,
    producers: &'a [Option<usize>],
    uses: &'a [u32],
    literals: &'a FxHashMap<Value, f64>,
    dtype: DType,
}

impl Matcher<'_> {
    fn node(&self, value: Value) -> Option<&Node> {
        Some(&self.module.nodes[self.producers[value.index()]?])
    }

    /// The inputs of the call of `op` that made `value`.
    fn inputs<const N: usize>(&self, value: Value, op: &str) -> Option<[Value; N]> {
        self.node(value).filter(|node| node.is(op))?.operands[..].try_into().ok()
    }

    /// `f` of the inputs of a commutative op, in the order for which it gives something.
    fn either<T>(
        &self,
        value: Value,
        op: &str,
        f: impl Fn(Value, Value) -> Option<T>,
    ) -> Option<T> {
        let [a, b] = self.inputs(value, op)?;
        f(a, b).or_else(|| f(b, a))
    }

    /// What `value` holds, if it is one known number.
    fn number(&self, value: Value) -> Option<f64> {
        let Some(node) = self.node(value) else { return self.literals.get(&value).copied() };
        match (&node.kind, node.attr("value")) {
            (Kind::Number(number), _) => Some(number.to_f64()),
            (_, Some(&Attr::Float(filling))) if node.is("full") => Some(filling),
            (_, Some(&Attr::Int(filling))) if node.is("full") => Some(filling as f64),
            _ => None,
        }
    }

    /// Whether `found` is `wanted`, as nearly as the dtype can say it.
    fn is_close(&self, found: f64, wanted: f64) -> bool {
        let epsilon = match self.dtype {
            DType::F16 => half::f16::EPSILON.into(),
            DType::BF16 => half::bf16::EPSILON.into(),
            DType::F32 => f32::EPSILON.into(),
            _ => f64::EPSILON,
        };
        (found - wanted).abs() <= epsilon * wanted.abs()
    }

    /// The values whose product, times `coefficient`, is `value`, in whatever order they were
    /// multiplied. A product that is also used elsewhere counts as one value.
    fn factors<const N: usize>(&self, value: Value, coefficient: f64) -> Option<[Value; N]> {
        const MOST_STEPS: usize = 12;
        let (mut found, mut factors, mut pending): (f64, Values, Values) =
            (1.0, Values::new(), smallvec![value]);
        for _ in 0..MOST_STEPS {
            let Some(next) = pending.pop() else { break };
            let inputs = |op| {
                self.inputs(next, op).filter(|_| next == value || self.uses[next.index()] == 1)
            };
            let by_number = |op| inputs(op).and_then(|[a, b]| Some((a, self.number(b)?)));
            if let Some(number) = self.number(next) {
                found *= number;
            } else if let Some(both) = inputs("mul") {
                pending.extend(both);
            } else if let Some((dividend, divisor)) = by_number("div") {
                found /= divisor;
                pending.push(dividend);
            } else if let Some((base, power @ (2.0 | 3.0))) = by_number("pow") {
                factors.extend(std::iter::repeat_n(base, power as usize));
            } else {
                factors.push(next);
            }
        }
        (pending.is_empty() && self.is_close(found, coefficient))
            .then(|| factors[..].try_into().ok())?
    }

    /// The input of the reduction `op` that made `value`, and its axes, if those were kept.
    fn reduction(&self, value: Value, op: &str) -> Option<(Value, Vec<usize>)> {
        let ([x], node) = (self.inputs(value, op)?, self.node(value)?);
        let rank = self.module.type_of(x).rank();
        let mut axes = self.module.with_signature(node, |signature| signature.axes(rank))?.ok()?;
        axes.sort_unstable();
        (self.module.type_of(value).rank() == rank).then_some((x, axes))
    }

    /// Whether `axes` are the trailing axes of `x` that `weight` has.
    fn are_trailing(&self, axes: &[usize], x: Value, weight: Value) -> bool {
        let [rank, count] = [x, weight].map(|value| self.module.type_of(value).rank());
        axes.iter().copied().eq(rank.saturating_sub(count)..rank)
    }
}

/// `x / 2 * (1 + erf(x / sqrt(2)))`, or its approximation by `tanh`.
fn gelu(m: &Matcher<'_>, root: Value) -> Option<Rewrite> {
    let with = |x: Value, sum: Value| {
        let curve = m.either(sum, "add", |one, curve| (m.number(one)? == 1.0).then_some(curve))?;
        let approximate = match m.inputs(curve, "erf") {
            Some([scaled]) => (m.factors(scaled, FRAC_1_SQRT_2)? == [x]).then_some("none")?,
            None => {
                let [scaled] = m.inputs(curve, "tanh")?;
                let [cubic] = m.factors(scaled, FRAC_2_SQRT_PI * FRAC_1_SQRT_2)?;
                m.either(cubic, "add", |linear, cube| {
                    (linear == x && m.factors(cube, 0.044715)? == [x; 3]).then_some("tanh")
                })?
            }
        };
        Some(("gelu", smallvec![x], vec![("approximate", Attr::Text(approximate.into()))]))
    };
    let [a, b] = m.factors(root, 0.5)?;
    with(a, b).or_else(|| with(b, a))
}

/// `x * sigmoid(x)`.
fn silu(m: &Matcher<'_>, root: Value) -> Option<Rewrite> {
    m.either(root, "mul", |x, gate| {
        (m.inputs(gate, "sigmoid")? == [x]).then(|| ("silu", smallvec![x], Vec::new()))
    })
}

/// `minimum(maximum(x, min), max)`, for bounds that the dtype holds exactly.
fn clip(m: &Matcher<'_>, root: Value) -> Option<Rewrite> {
    let bound = |value| {
        let number = m.number(value).filter(|&it| Number::Float(it).rounded(m.dtype) == it);
        number.map(Attr::Float)
    };
    let [raised, max] = m.inputs(root, "minimum")?;
    let [x, min] = m.inputs(raised, "maximum")?;
    Some(("clip", smallvec![x], vec![("min", bound(min)?), ("max", bound(max)?)]))
}

/// `e / sum(e)` for `e = exp(x - max(x))`.
fn softmax(m: &Matcher<'_>, root: Value) -> Option<Rewrite> {
    let [exponential, total] = m.inputs(root, "div")?;
    let [x, greatest] = m.inputs(m.inputs::<1>(exponential, "exp")?[0], "sub")?;
    let (summed, axes) = m.reduction(total, "sum")?;
    let &[axis] = &axes[..] else { return None };
    let matches = summed == exponential && m.reduction(greatest, "max")? == (x, axes);
    matches.then(|| ("softmax", smallvec![x], vec![("axis", Attr::Int(axis as i64))]))
}

/// `x / sqrt(mean(x * x) + eps) * weight`, with the division written in any of three ways.
fn rms_norm(m: &Matcher<'_>, root: Value) -> Option<Rewrite> {
    let under_root = |root| m.inputs(root, "sqrt").map(|[radicand]| radicand);
    let under_inverse_root = |inverse| match m.inputs(inverse, "pow") {
        Some([radicand, power]) => (m.number(power)? == -0.5).then_some(radicand),
        None => m
            .inputs(inverse, "div")
            .filter(|&[one, _]| m.number(one) == Some(1.0))
            .and_then(|[_, root]| under_root(root)),
    };
    m.either(root, "mul", |normal, weight| {
        let (x, radicand) = match m.inputs(normal, "div") {
            Some([x, root]) => (x, under_root(root)?),
            None => {
                m.either(normal, "mul", |x, inverse| Some((x, under_inverse_root(inverse)?)))?
            }
        };
        let (mean, eps) = m.either(radicand, "add", |mean, eps| Some((mean, m.number(eps)?)))?;
        let (square, axes) = m.reduction(mean, "mean")?;
        let matches = m.factors(square, 1.0)? == [x; 2] && m.are_trailing(&axes, x, weight);
        matches.then(|| ("rms_norm", smallvec![x, weight], vec![("eps", Attr::Float(eps))]))
    })
}

/// `rms_norm(x - mean(x), weight) + bias`.
fn layer_norm(m: &Matcher<'_>, root: Value) -> Option<Rewrite> {
    m.either(root, "add", |scaled, bias| {
        let [centred, weight] = m.inputs(scaled, "rms_norm")?;
        let [x, mean] = m.inputs(centred, "sub")?;
        let ((averaged, axes), eps) = (m.reduction(mean, "mean")?, m.node(scaled)?.attr("eps")?);
        let matches = averaged == x && m.are_trailing(&axes, x, weight);
        matches.then(|| ("layer_norm", smallvec![x, weight, bias], vec![("eps", eps.clone())]))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Build, names};

    fn rewritten(build: impl Fn(&mut Module, Value) -> Value) -> Module {
        let mut m = Module::default();
        let x = m.argument(&[8, 8]);
        m.results = vec![build(&mut m, x)];
        rewrite_patterns(super::super::simplify(m))
    }

    fn by(m: &mut Module, op: &str, x: Value, number: f64) -> Value {
        m.call(op, &[x.into(), number.into()], "")
    }

    fn exact_gelu(divisor: f64) -> Module {
        rewritten(|m, x| {
            let x = by(m, "mul", x, 3.0);
            let scaled = by(m, "div", x, divisor);
            let erf = m.apply("erf", &[scaled], "");
            let sum = by(m, "add", erf, 1.0);
            let product = m.apply("mul", &[x, sum], "");
            by(m, "mul", product, 0.5)
        })
    }

    #[test]
    fn gelu_is_found_with_its_constants_in_f32_and_not_with_others() {
        assert_eq!(names(&exact_gelu(std::f32::consts::SQRT_2.into())), "number mul gelu");
        assert!(!names(&exact_gelu(1.414)).contains("gelu"));
    }

    #[test]
    fn the_tanh_form_of_gelu_is_told_apart() {
        let m = rewritten(|m, x| {
            let (half, cube) = (by(m, "mul", x, 0.5), by(m, "pow", x, 3.0));
            let cube = by(m, "mul", cube, 0.044715);
            let cubic = m.apply("add", &[x, cube], "");
            let scaled = by(m, "mul", cubic, 0.7978845608028654);
            let tanh = m.apply("tanh", &[scaled], "");
            let sum = by(m, "add", tanh, 1.0);
            m.apply("mul", &[half, sum], "")
        });
        assert_eq!(m.nodes.len(), 1);
        assert!(m.to_string().contains("gelu(%0) {approximate=\"tanh\"}"), "{m}");
    }

    fn norm(axis: i32, centre: bool) -> String {
        let along = format!("axes={axis} keepdims=true");
        names(&rewritten(|m, x| {
            let (weight, bias) = (m.constant(&[8]), m.constant(&[8]));
            let mean = m.apply("mean", &[x], &along);
            let x = if centre { m.apply("sub", &[x, mean], "") } else { x };
            let square = by(m, "pow", x, 2.0);
            let variance = m.apply("mean", &[square], &along);
            let radicand = by(m, "add", variance, 1e-5);
            let root = m.apply("sqrt", &[radicand], "");
            let normal = m.apply("div", &[x, root], "");
            let scaled = m.apply("mul", &[weight, normal], "");
            m.apply("add", &[scaled, bias], "")
        }))
    }

    #[test]
    fn norms_are_found_only_over_the_axes_of_their_weight() {
        assert_eq!(norm(-1, true), "layer_norm");
        assert_eq!(norm(1, false), "rms_norm add");
        assert!(!norm(0, true).contains("norm"));
    }

    #[test]
    fn softmax_needs_one_axis_for_both_reductions() {
        for (axis, found) in [(0, true), (1, false)] {
            let m = rewritten(|m, x| {
                let greatest = m.apply("max", &[x], "axes=0 keepdims=true");
                let shifted = m.apply("sub", &[x, greatest], "");
                let exponential = m.apply("exp", &[shifted], "");
                let total = m.apply("sum", &[exponential], &format!("axes={axis} keepdims=true"));
                m.apply("div", &[exponential, total], "")
            });
            assert_eq!(names(&m) == "softmax", found);
        }
    }
}
