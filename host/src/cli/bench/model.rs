//! `registry-host bench MODEL.onnx`.

use std::path::Path;
use std::time::Instant;

use registry_core::expr::cast;
use registry_discovery::table::{Cell, Style, Table};
use serde::Serialize;

use super::{Bench, is_out_of_reach, time, timing};
use crate::cli::failure::FAILED;
use crate::cli::{Context, Failure, Outcome};
use crate::{DType, Device, Dim, Error, Model, ModelInfo, ModelOptions, Result, Tensor, ValueInfo};

#[derive(Default, Serialize)]
struct Measured {
    device: String,
    load_seconds: Option<f64>,
    /// The first run, which compiles.
    first_seconds: Option<f64>,
    seconds: Option<f64>,
    /// Why the device can't run the model.
    skipped: Option<String>,
}

pub(super) fn name_and_length(text: &str) -> Result<(String, usize), String> {
    let parsed = text
        .rsplit_once('=')
        .and_then(|(name, length)| Some((name.to_owned(), length.parse().ok()?)));
    parsed.ok_or_else(|| "expected NAME=LENGTH, such as batch=8".to_owned())
}

impl Bench {
    pub(super) fn run_model(&self, context: &mut Context, path: &Path) -> Outcome {
        let info = ModelInfo::outline(path)?;
        let dims = info.inputs.iter().flat_map(|input| input.shape.iter().flatten());
        let mut known: Vec<&str> = dims
            .filter_map(|dim| if let Dim::Named(name) = dim { Some(&**name) } else { None })
            .collect();
        known.sort_unstable();
        known.dedup();
        if let Some((unknown, _)) = self.dims.iter().find(|(name, _)| !known.contains(&&**name)) {
            return Err(Failure::usage(format!(
                "the model has no dimension `{unknown}`; it has {known:?}"
            )));
        }
        let shapes: Vec<Vec<usize>> = info.inputs.iter().map(|input| self.shape(input)).collect();
        let options = self.loading.options(&context.registry, &self.device, path)?;
        let mut all = Vec::new();
        for entry in self.device.entries(&context.registry, "auto")? {
            let device = self.device.open_entry(&context.registry, &entry)?;
            all.push(match measure(path, &device, &options, &shapes) {
                Err(error) if is_out_of_reach(&error) => Measured {
                    device: entry.id,
                    skipped: Some(error.to_string()),
                    ..Measured::default()
                },
                measured => measured?,
            });
        }
        if context.json {
            let inputs = info.inputs.iter().map(|input| &input.name).zip(&shapes);
            let inputs: std::collections::BTreeMap<_, _> = inputs.collect();
            context.out.json(&serde_json::json!({"shapes": inputs, "devices": all}));
        } else {
            print(context, &all);
        }
        if all.iter().all(|it| it.skipped.is_some()) {
            Err(Failure::silent(FAILED))
        } else {
            Ok(())
        }
    }

    fn shape(&self, input: &ValueInfo) -> Vec<usize> {
        let length = |dim: &Dim| match dim {
            Dim::Fixed(length) => *length,
            Dim::Named(name) => self.dims.iter().rfind(|it| it.0 == *name).map_or(1, |it| it.1),
            Dim::Any => 1,
        };
        input.shape.iter().flatten().map(length).collect()
    }
}

fn measure(
    path: &Path,
    device: &Device,
    options: &ModelOptions,
    shapes: &[Vec<usize>],
) -> Result<Measured> {
    let start = Instant::now();
    let model = Model::open_with(path, device, options)?;
    device.wait()?;
    let load_seconds = Some(start.elapsed().as_secs_f64());
    let ones = |(input, shape): (&ValueInfo, &Vec<usize>)| {
        let unheld = || Error::argument("bench", format!("the device has no {}", input.element));
        let (place, dtype) = model.place_of(input.element).ok_or_else(unheld)?;
        // A partial device may be unable to fill a tensor.
        let one = cast(DType::U8, dtype.stored(), 1).to_le_bytes();
        place.upload_chunks(dtype, shape, |chunk| {
            chunk.chunks_mut(dtype.size()).for_each(|it| it.copy_from_slice(&one[..it.len()]));
            Ok(())
        })
    };
    let tensors = model.inputs().iter().zip(shapes).map(ones).collect::<Result<Vec<Tensor>>>()?;
    let inputs: Vec<_> =
        model.inputs().iter().map(|input| input.name.as_str()).zip(&tensors).collect();
    let start = Instant::now();
    let outputs = model.run(&inputs)?;
    device.wait()?;
    let first_seconds = Some(start.elapsed().as_secs_f64());
    drop(outputs);
    let seconds = Some(timing::median(device, &mut || model.run(&inputs).map(drop))?);
    Ok(Measured {
        device: device.id().to_owned(),
        load_seconds,
        first_seconds,
        seconds,
        skipped: None,
    })
}

fn print(context: &mut Context, all: &[Measured]) {
    let mut table = Table::new(["DEVICE", "LOAD", "FIRST RUN", "MEDIAN"]).right([1, 2, 3]);
    let cell =
        |seconds: Option<f64>| seconds.map_or_else(|| Cell::new(Style::Dim, "skipped"), time);
    for it in all {
        table.row([
            (&it.device).into(),
            cell(it.load_seconds),
            cell(it.first_seconds),
            cell(it.seconds),
        ]);
    }
    context.out.table(&table);
    all.iter()
        .filter_map(|it| it.skipped.as_ref())
        .for_each(|why| context.out.styled(Style::Dim, why));
}
