//! The task that the training examples share: a small network tells three spirals apart.

use registry_host::{Attrs, DType, Device, Result, Tensor};

const POINTS: usize = 300;
const HIDDEN: usize = 64;
const CLASSES: usize = 3;

/// The points, and the spiral that each is on.
pub fn data(device: &Device) -> Result<[Tensor; 2]> {
    let labels: Vec<i32> = (0..POINTS).map(|point| (point % CLASSES) as i32).collect();
    let points = labels.iter().enumerate().flat_map(|(point, &label)| {
        let radius = 0.2 + 2.0 * point as f32 / POINTS as f32;
        let angle = 2.0 * radius + std::f32::consts::TAU * label as f32 / CLASSES as f32;
        // The constant feature stands in for a bias.
        [radius * angle.cos(), radius * angle.sin(), 1.0]
    });
    Ok([
        device.upload(&points.collect::<Vec<_>>(), [POINTS, 3])?,
        device.upload(&labels, [POINTS])?,
    ])
}

/// Each of the two layers' weights, followed by their two moments.
pub fn untrained(device: &Device) -> Result<Vec<Tensor>> {
    let (mut state, mut random) = (Vec::new(), fastrand::Rng::with_seed(1));
    for shape in [[3, HIDDEN], [HIDDEN, CLASSES]] {
        let scale = (shape[0] as f32).sqrt().recip();
        let weights: Vec<f32> =
            (0..shape[0] * shape[1]).map(|_| scale * (2.0 * random.f32() - 1.0)).collect();
        state.extend([
            device.upload(&weights, shape)?,
            device.zeros(DType::F32, shape)?,
            device.zeros(DType::F32, shape)?,
        ]);
    }
    Ok(state)
}

/// The loss, and the gradient for each layer's weights.
pub fn gradients(x: &Tensor, labels: &Tensor, state: &[Tensor]) -> Result<(Tensor, [Tensor; 2])> {
    let run = |op, inputs: &[&Tensor]| x.device().run(op, inputs, &Attrs::new());
    let (first, second) = (&state[0], &state[3]);
    let before = x.matmul(first)?;
    let hidden = before.silu()?;
    let logits = hidden.matmul(second)?;
    let loss = run("cross_entropy", &[&logits, labels])?.remove(0);

    let for_logits = run("cross_entropy_backward", &[&logits, labels])?;
    let mut for_second = run("matmul_backward", &[&for_logits[0], &hidden, second])?;
    let for_before = run("silu_backward", &[&for_second[0], &before])?;
    let mut for_first = run("matmul_backward", &[&for_before[0], x, first])?;
    Ok((loss, [for_first.remove(1), for_second.remove(1)]))
}

/// Takes step number `step`, which is a number or a 0-d tensor, down the gradients.
pub fn update(
    state: &mut [Tensor],
    gradients: &[Tensor],
    step: impl Into<registry_host::AttrValue>,
) -> Result<()> {
    let attrs = Attrs::new().with("lr", 0.05).with("step", step);
    for (layer, gradient) in state.chunks_mut(3).zip(gradients) {
        let mut layer: Vec<&mut Tensor> = layer.iter_mut().collect();
        gradient.device().run_in_place("adamw_step", &mut layer, &[gradient], &attrs)?;
    }
    Ok(())
}
