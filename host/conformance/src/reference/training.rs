//! Gradients, the loss, the optimiser and dequantisation.

use super::linear::{flipped, product};
use super::rows::{along, inverse_deviation, log_softmax, probabilities};
use super::{Settings, Sum, sigmoid, zip};
use crate::array::{Array, each_index};
use crate::tolerance::{Estimate, Expected};

/// The sixteen levels of QLoRA's NormalFloat.
const NF4: [f32; 16] = [
    -1.0,
    -0.696_192_8,
    -0.525_073_05,
    -0.394_917_5,
    -0.284_441_38,
    -0.184_773_43,
    -0.091_050_036,
    0.0,
    0.079_580_3,
    0.160_930_2,
    0.246_112_3,
    0.337_915_24,
    0.440_709_83,
    0.562_617,
    0.722_956_84,
    1.0,
];

pub fn silu_backward(inputs: &[Array]) -> Expected {
    zip(inputs[0].dtype, inputs, |values| {
        let (grad, x) = (values[0].float(), values[1].float());
        let scaled = grad * sigmoid(x);
        Estimate::new(scaled * (1.0 + x * sigmoid(-x)), scaled * (1.0 + x.abs().min(1e3)))
    })
}

pub fn softmax_backward(grad: &Array, y: &Array, settings: &Settings) -> Expected {
    let axis = settings.axis(-1, y.rank());
    let grads = grad.swapped(axis, y.rank() - 1).floats();
    along(y, axis, |number, y| {
        let pairs = || y.iter().zip(&grads[number * y.len()..]);
        let dot = Sum::of(pairs().map(|(y, g)| y * g));
        pairs()
            .map(|(y, g)| Estimate::new(y * (g - dot.value()), y * (g.abs() + dot.magnitude)))
            .collect()
    })
}

pub fn rms_norm_backward(
    grad: &Array,
    x: &Array,
    weight: &Array,
    settings: &Settings,
) -> Vec<Expected> {
    let (grads, weights) = (grad.floats(), weight.floats());
    let len = weights.len();
    let (mut dx, mut dweight) = (Vec::new(), vec![Sum::default(); len]);
    for (x, grad) in x.floats().chunks(len).zip(grads.chunks(len)) {
        let scale = inverse_deviation(x, 0.0, settings);
        let dot = Sum::of((0..len).map(|at| grad[at] * weights[at] * x[at]));
        for at in 0..len {
            let direct = grad[at] * weights[at] * scale;
            let pull = x[at] * scale.powi(3) / len as f64;
            dx.push(Estimate::new(
                direct - pull * dot.value(),
                direct.abs() + pull.abs() * dot.magnitude,
            ));
            dweight[at].add(grad[at] * x[at] * scale);
        }
    }
    let dweight = dweight.into_iter().map(Sum::estimate).collect();
    vec![Array::new(x.dtype, &x.shape, dx), Array::new(x.dtype, &weight.shape, dweight)]
}

/// Sums `gradient` over the axes along which `operand` was broadcast.
fn summed_to(gradient: &Expected, operand: &Array) -> Expected {
    let mut total = operand.map(|_| Estimate::new(0.0, 0.0));
    each_index(&gradient.shape, |index| {
        let (sum, term) = (&mut total.items[operand.position(index)], gradient.at(index));
        *sum =
            Estimate::new(sum.value.float() + term.value.float(), sum.magnitude + term.magnitude);
    });
    total
}

pub fn matmul_backward(grad: &Array, a: &Array, b: &Array, settings: &Settings) -> Vec<Expected> {
    let (flip_a, flip_b) = (settings.flag("transpose_a"), settings.flag("transpose_b"));
    let da = flipped(&product(grad, &flipped(b, !flip_b)), flip_a);
    let db = flipped(&product(&flipped(a, !flip_a), grad), flip_b);
    vec![summed_to(&da, a), summed_to(&db, b)]
}

/// Each row's class, unless it is ignored.
fn classes(targets: &Array, settings: &Settings) -> Vec<Option<usize>> {
    let ignored = settings.int("ignore_index", -100);
    targets
        .items
        .iter()
        .map(|class| (class.int() != ignored).then_some(class.int() as usize))
        .collect()
}

fn divisor(classes: &[Option<usize>], settings: &Settings) -> f64 {
    match settings.text("reduction") {
        None | Some("mean") => classes.iter().flatten().count() as f64,
        Some(_) => 1.0,
    }
}

pub fn cross_entropy(logits: &Array, targets: &Array, settings: &Settings) -> Expected {
    let (classes, values) = (classes(targets, settings), logits.floats());
    let loss = |(row, class): (&[f64], &Option<usize>)| {
        let log = class.map_or(Estimate::new(0.0, 0.0), |class| log_softmax(row)[class]);
        // `logsumexp(row) - row[class]` is as good a form, and rounds at the size of the logits.
        let logit = class.map_or(0.0, |class| row[class].abs());
        Estimate::new(-log.value.float(), log.magnitude + logit / 8.0)
    };
    let rows = values.chunks(logits.shape[logits.rank() - 1]);
    let losses: Vec<Estimate> = rows.zip(&classes).map(loss).collect();
    if settings.text("reduction") == Some("none") {
        return Array::new(logits.dtype, &targets.shape, losses);
    }
    let count = divisor(&classes, settings);
    let total = Sum::of(losses.iter().map(|loss| loss.value.float())).value();
    let magnitude: f64 = losses.iter().map(|loss| loss.magnitude).sum();
    Array::new(logits.dtype, &[], vec![Estimate::new(total / count, magnitude / count)])
}

pub fn cross_entropy_backward(
    logits: &Array,
    targets: &Array,
    grad: Option<&Array>,
    settings: &Settings,
) -> Expected {
    let classes = classes(targets, settings);
    let count = divisor(&classes, settings);
    along(logits, logits.rank() - 1, |number, row| {
        let Some(class) = classes[number] else { return vec![Estimate::new(0.0, 0.0); row.len()] };
        let scale = grad.map_or(1.0, |grad| grad.items[number % grad.items.len()].float()) / count;
        let element = |(at, share): (usize, Estimate)| {
            let hit = f64::from(at == class);
            Estimate::new((share.value.float() - hit) * scale, (share.magnitude + hit) * scale)
        };
        probabilities(row).into_iter().enumerate().map(element).collect()
    })
}

pub fn adamw_step(inputs: &[Array], settings: &Settings) -> Vec<Expected> {
    let [lr, beta1, beta2, eps, decay, step] = [
        ("lr", 1e-3),
        ("beta1", 0.9),
        ("beta2", 0.999),
        ("eps", 1e-8),
        ("weight_decay", 0.01),
        ("step", 1.0),
    ]
    .map(|(name, default)| settings.float(name, default));
    // `1 - beta^step`, without the cancellation.
    let correction = |beta: f64| -(step * beta.ln()).exp_m1();
    let output = |which: usize| {
        zip(inputs[0].dtype, inputs, |values| {
            let [param, m, v, grad] = [0, 1, 2, 3].map(|at| values[at].float());
            let m = Sum::of([beta1 * m, (1.0 - beta1) * grad]);
            let v = beta2 * v + (1.0 - beta2) * grad * grad;
            let rate = lr / correction(beta1) / ((v / correction(beta2)).sqrt() + eps);
            let moved = param * (1.0 - lr * decay) - rate * m.value();
            let param = Estimate::new(moved, param.abs() + rate * m.magnitude);
            [param, m.estimate(), Estimate::relative(v)][which]
        })
    };
    (0..3).map(output).collect()
}

pub fn nf4_dequant(packed: &Array, absmax: &Array, settings: &Settings) -> Expected {
    let block = settings.int("block_size", 64) as usize;
    let shape = settings.shape().unwrap_or(vec![2 * packed.items.len()]);
    let element = |at: usize| {
        let byte = packed.items[at / 2].int() as usize;
        let code = if at.is_multiple_of(2) { byte / 16 } else { byte % 16 };
        Estimate::relative(f64::from(NF4[code]) * absmax.items[at / block].float())
    };
    Array::new(absmax.dtype, &shape, (0..shape.iter().product()).map(element).collect())
}
