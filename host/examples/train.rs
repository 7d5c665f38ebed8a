//! Trains a small network with the backward ops and `adamw_step`, as one graph.
//!
//! ```text
//! cargo run --release --example train -- cuda
//! ```

mod spirals;

use registry_host::{Graph, Registry, Result};

fn main() -> Result<()> {
    registry_host::worker_entry();
    let selector = std::env::args().nth(1).unwrap_or_else(|| "auto".into());
    let device = Registry::builder().user_environment(true).build().open(&selector)?;
    let [x, labels] = spirals::data(&device)?;
    let mut state = spirals::untrained(&device)?;

    // The step number changes between replays, so it is a tensor.
    let train = Graph::with_state(|inputs, state| {
        let (loss, gradients) = spirals::gradients(&inputs[0], &inputs[1], state)?;
        spirals::update(state, &gradients, &inputs[2])?;
        Ok(vec![loss])
    });
    for step in 0..=200 {
        let loss = train.step(&[&x, &labels, &device.scalar(step + 1)?], &mut state)?;
        if step % 50 == 0 {
            println!("step {step:3}  loss {:.4}  on {}", loss[0].item::<f32>()?, device.id());
        }
    }
    Ok(())
}
