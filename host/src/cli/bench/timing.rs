//! How a case is timed.

use std::time::Instant;

use crate::{Device, Result};

const SAMPLES: usize = 7;
/// Long enough that the one wait at the end of a sample is under a percent of it.
const SAMPLE_SECONDS: f64 = 0.02;
const MOST_STEPS: usize = 4096;

/// The median time of `step` on the host's clock, when it is queued many times in a row.
pub(super) fn median(device: &Device, step: &mut dyn FnMut() -> Result<()>) -> Result<f64> {
    let mut sample = |steps: usize| {
        let start = Instant::now();
        (0..steps).try_for_each(|_| step())?;
        device.wait().map(|()| start.elapsed().as_secs_f64() / steps as f64)
    };
    // The first run compiles, and those that find the count warm the device up.
    sample(1)?;
    let (mut steps, mut each) = (1, sample(1)?);
    while each * (steps as f64) < SAMPLE_SECONDS && steps < MOST_STEPS {
        steps = ((1.2 * SAMPLE_SECONDS / each) as usize).clamp(steps + 1, MOST_STEPS);
        each = sample(steps)?;
    }
    let samples = if each > 0.25 { 3 } else { SAMPLES };
    let mut times = (0..samples).map(|_| sample(steps)).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[samples / 2])
}
