//! Proves that a route computes, with small kernels whose answers are exact in `f32`.

use std::time::Instant;

use registry_core::{BackendEntry, DeviceError, Execution, Reason};
use registry_runtime::{Attrs, Device, Error, OpenOptions, Result};
use serde::{Deserialize, Serialize};

use crate::faults::presentable;
use crate::probe::Prober;
use crate::route::{Route, describe};
use crate::text;
use crate::wire::Json;
use crate::worker::{Request, Worker};

/// The sides of the inputs. They are odd, so that no kernel ends on a whole vector or tile.
const SIDE: usize = 33;

/// What came of running kernels on a route.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "result", rename_all = "kebab-case")]
pub enum Proof {
    /// Every op that ran gave the right answer.
    Passed {
        /// The ops that ran.
        ops: Vec<String>,
        /// Milliseconds that opening took.
        open_ms: f64,
        /// Milliseconds that the ops took, compiling included.
        compute_ms: f64,
    },
    /// The route doesn't claim to run any of the ops.
    Skipped {
        /// Why not.
        message: String,
    },
    /// An op gave a wrong answer or an error.
    Failed {
        /// What was wrong.
        message: String,
    },
    /// The device didn't open, or its process crashed or hung.
    Broken {
        /// Why.
        reason: Reason,
    },
}

/// Proves the route in a worker if there is one, so that a crash or a hang is only a finding.
pub(crate) fn prove(prober: &Prober, entry: &BackendEntry, route: &Route) -> Proof {
    if entry.execution == Some(Execution::None) {
        return Proof::Skipped { message: "it only reports its device".to_owned() };
    }
    let Some(program) = prober.programs.serving(&route.origin) else {
        return prove_here(entry, route);
    };
    let request = Request::Prove { entry: entry.clone().into(), route: route.clone().into() };
    Worker::start(&program, &route.driver.env, &request, prober.timeout)
        .and_then(|mut worker| worker.receive(&describe(&route.driver)))
        .map_or_else(|reason| Proof::Broken { reason: presentable(&reason) }, |Json(proof)| proof)
}

/// Proves the route in this process.
pub(crate) fn prove_here(entry: &BackendEntry, route: &Route) -> Proof {
    let (options, start) = (OpenOptions::new(), Instant::now());
    let device = match route.open_here(&options) {
        Ok(handle) => Device::new(entry.clone(), handle, &options),
        Err(reason) => return Proof::Broken { reason: presentable(&reason) },
    };
    let opened = Instant::now();
    let mut ops = Vec::new();
    for case in cases() {
        match case.run(&device) {
            Ok(None) => ops.push(case.op.to_owned()),
            Ok(Some(message)) => return Proof::Failed { message },
            Err(error) if is_declined(&error) && entry.execution != Some(Execution::Full) => {}
            Err(error) => {
                return Proof::Failed { message: text::one_line(&format!("{}: {error}", case.op)) };
            }
        }
    }
    if ops.is_empty() {
        return Proof::Skipped { message: "it runs none of the ops tried".to_owned() };
    }
    let open_ms = (opened - start).as_secs_f64() * 1e3;
    Proof::Passed { ops, open_ms, compute_ms: opened.elapsed().as_secs_f64() * 1e3 }
}

fn is_declined(error: &Error) -> bool {
    matches!(error, Error::MissingDType { .. })
        || matches!(error.device_error(), Some(DeviceError::Unsupported(_)))
}

struct Case {
    op: &'static str,
    /// Square matrices of side [`SIDE`].
    inputs: Vec<Vec<i32>>,
    expected: Vec<i32>,
}

fn cases() -> [Case; 3] {
    let matrix = |step: i32| (0..(SIDE * SIDE) as i32).map(|at| at * step % 19 - 7).collect();
    let (a, b): (Vec<i32>, Vec<i32>) = (matrix(5), matrix(11));
    let dot =
        |at: usize| (0..SIDE).map(|k| a[at / SIDE * SIDE + k] * b[k * SIDE + at % SIDE]).sum();
    let products = a.iter().zip(&b).map(|(a, b)| a * b).collect();
    let dots = (0..SIDE * SIDE).map(dot).collect();
    [
        Case { op: "mul", inputs: vec![a.clone(), b.clone()], expected: products },
        Case { op: "sum", inputs: vec![a.clone()], expected: vec![a.iter().sum()] },
        Case { op: "matmul", inputs: vec![a, b], expected: dots },
    ]
}

impl Case {
    /// What is wrong with the device's answer, if anything.
    fn run(&self, device: &Device) -> Result<Option<String>> {
        let floats = |whole: &[i32]| whole.iter().map(|&n| n as f32).collect::<Vec<_>>();
        let upload = |input: &Vec<i32>| device.upload(&floats(input), [SIDE, SIDE]);
        let inputs = self.inputs.iter().map(upload).collect::<Result<Vec<_>>>()?;
        let outputs = device.run(self.op, &inputs.iter().collect::<Vec<_>>(), &Attrs::new())?;
        let found = outputs[0].to_vec::<f32>()?;
        let mut pairs = found.into_iter().zip(floats(&self.expected)).enumerate();
        Ok(pairs.find(|(_, (found, expected))| found != expected).map(|(at, (found, expected))| {
            format!("wrong answer: element {at} of {} is {found}, not {expected}", self.op)
        }))
    }
}
