//! Trains a small network to tell three spirals apart, with the backward ops and `adamw_step`.
//!
//! ```text
//! cargo run --release --example train -- cuda
//! ```

use registry_host::{Attrs, DType, Graph, Registry, Result, Tensor};

const POINTS: usize = 300;
const HIDDEN: usize = 64;
const CLASSES: usize = 3;

/// The loss, and the gradient for each layer's weights.
fn gradients(x: &Tensor, labels: &Tensor, first: &Tensor, second: &Tensor) -> Result<(Tensor, [Tensor; 2])> {
    let run = |op, inputs: &[&Tensor]| x.device().run(op, inputs, &Attrs::new());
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

fn main() -> Result<()> {
    registry_host::worker_entry();
    let selector = std::env::args().nth(1).unwrap_or_else(|| "auto".into());
    let device = Registry::builder().user_environment(true).build().open(&selector)?;

    let labels: Vec<i32> = (0..POINTS).map(|point| (point % CLASSES) as i32).collect();
    let points = labels.iter().enumerate().flat_map(|(point, &label)| {
        let radius = 0.2 + 2.0 * point as f32 / POINTS as f32;
        let angle = 2.0 * radius + std::f32::consts::TAU * label as f32 / CLASSES as f32;
        // The constant feature stands in for a bias.
        [radius * angle.cos(), radius * angle.sin(), 1.0]
    });
    let x = device.upload(&points.collect::<Vec<_>>(), [POINTS, 3])?;
    let labels = device.upload(&labels, [POINTS])?;

    // The step number, then each layer's weights and their two moments.
    let mut state = vec![device.scalar(0i32)?];
    let mut random = fastrand::Rng::with_seed(1);
    for shape in [[3, HIDDEN], [HIDDEN, CLASSES]] {
        let scale = (shape[0] as f32).sqrt().recip();
        let weights: Vec<f32> = (0..shape[0] * shape[1]).map(|_| scale * (2.0 * random.f32() - 1.0)).collect();
        state.extend([device.upload(&weights, shape)?, device.zeros(DType::F32, shape)?, device.zeros(DType::F32, shape)?]);
    }

    let train = Graph::with_state(|batch, state| {
        let (loss, gradients) = gradients(&batch[0], &batch[1], &state[1], &state[4])?;
        state[0] = state[0].map("a + 1", &[])?;
        let attrs = Attrs::new().with("lr", 0.05).with("step", &state[0]);
        for (layer, gradient) in state[1..].chunks_mut(3).zip(&gradients) {
            let mut layer: Vec<&mut Tensor> = layer.iter_mut().collect();
            loss.device().run_in_place("adamw_step", &mut layer, &[gradient], &attrs)?;
        }
        Ok(vec![loss])
    });
    for step in 0..=200 {
        let loss = train.step(&[&x, &labels], &mut state)?;
        if step % 50 == 0 {
            println!("step {step:3}  loss {:.4}  on {}", loss[0].item::<f32>()?, device.id());
        }
    }
    Ok(())
}
