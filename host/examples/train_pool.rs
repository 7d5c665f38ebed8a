//! Trains one network on several devices, and carries on when one of them dies.
//!
//! ```text
//! cargo run --release --example train_pool -- cuda:0 cuda:1 wgpu:2 -o weights.safetensors
//! ```
//!
//! Each member keeps its own copy of the weights in a worker process. Kill one of the workers that
//! are printed: its shards run again on the others, and the weights come out the same.

mod spirals;

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use clap::Parser;
use registry_host::{DevicePool, OpenOptions, Reduction, Registry, Result, Split, Tensor, files};

/// It divides the batch, so the mean of the shards' gradients is the batch's.
const SHARD: usize = 25;

#[derive(Parser)]
struct Options {
    /// A selector for each member [default: every accelerator]
    devices: Vec<String>,
    #[arg(long, default_value_t = 100)]
    steps: u32,
    /// Save the weights to this .safetensors file
    #[arg(long, short)]
    output: Option<PathBuf>,
}

fn lock(state: &Mutex<Vec<Tensor>>) -> MutexGuard<'_, Vec<Tensor>> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The mean of the shards' gradients, which are stacked in `joined`, on every member.
fn average(pool: &DevicePool, joined: &Tensor) -> Result<Vec<Option<Tensor>>> {
    let shard = |index| joined.slice(0, index..index + 1)?.reshape(&joined.shape()[1..]);
    let shards = (0..joined.shape()[0]).map(shard).collect::<Result<Vec<_>>>()?;
    pool.all_reduce(&shards.iter().collect::<Vec<_>>(), Reduction::Mean)
}

fn main() -> Result<()> {
    registry_host::worker_entry();
    let options = Options::parse();
    let registry = Registry::builder().user_environment(true).build();
    let isolated = OpenOptions::new().isolate(true);
    let pool = match &options.devices[..] {
        [] => DevicePool::accelerators(&registry, &isolated)?,
        selectors => DevicePool::open(&registry, selectors, &isolated)?,
    };
    for skipped in pool.skipped() {
        println!("skipped {}: {}", skipped.id, skipped.reason);
    }
    for device in &pool {
        println!("{} is in process {}", device.id(), device.worker_pid().unwrap_or_default());
    }

    // The batch and the joined results stay in this process, where no worker's death reaches them.
    let home = registry.open("cpu")?;
    let [x, labels] = spirals::data(&home)?;
    let states: Vec<Mutex<Vec<Tensor>>> = pool.iter().map(|_| Mutex::default()).collect();
    for tensor in spirals::untrained(&home)? {
        states
            .iter()
            .zip(pool.broadcast(&tensor)?)
            .for_each(|(state, copy)| lock(state).extend(copy));
    }

    let mut losses_told = 0;
    for step in 1..=options.steps {
        let joined =
            pool.map(&[&x, &labels], Split::along(0).shard_len(SHARD), |member, shard| {
                let (loss, [first, second]) =
                    spirals::gradients(&shard[0], &shard[1], &lock(&states[member]))?;
                [loss, first, second]
                    .iter()
                    .map(|it| it.reshape([&[1], it.shape()].concat()))
                    .collect()
            })?;
        let means = [average(&pool, &joined.outputs[1])?, average(&pool, &joined.outputs[2])?];
        pool.each(|member, _| {
            let gradients: Vec<Tensor> =
                means.iter().filter_map(|mean| mean[member].clone()).collect();
            spirals::update(&mut lock(&states[member]), &gradients, step)
        })?;

        for loss in pool.losses().split_off(losses_told) {
            println!("lost member {} at step {step}: {}", loss.member, loss.error);
            losses_told += 1;
        }
        if step % 10 == 0 {
            let shards: Vec<usize> = (0..pool.len())
                .map(|member| joined.members.iter().filter(|&&it| it == member).count())
                .collect();
            println!(
                "step {step:3}  loss {:.4}  shards {shards:?}",
                joined.outputs[0].mean()?.item::<f32>()?
            );
        }
    }

    let copies = pool.each(|member, _| {
        let state = lock(&states[member]);
        Ok([state[0].to_device(&home)?, state[3].to_device(&home)?])
    })?;
    if let (Some(path), Some([first, second])) = (&options.output, copies.iter().flatten().next()) {
        files::save(path, &[("first", first), ("second", second)])?;
    }
    Ok(())
}
