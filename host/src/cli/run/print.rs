//! Results as text or JSON.

use std::path::PathBuf;

use registry_core::expr::cast;
use serde_json::{Value, json};

use crate::cli::Context;
use crate::{DType, Device, Explanation, Profile, Result, Tensor};

/// With more elements than this, text shows only the ends of each axis.
const MOST_SHOWN: usize = 1000;
const ENDS: usize = 3;

/// `names` is empty unless the results have names of their own.
pub(super) fn results(
    context: &mut Context,
    device: &Device,
    results: &[Tensor],
    names: &[String],
    files: &[PathBuf],
) -> Result<()> {
    if context.json {
        let mut outputs = Vec::new();
        for (position, tensor) in results.iter().enumerate() {
            let file = files.get(position).or(files.first());
            let values = if file.is_none() {
                Elements::read(tensor)?.json(tensor.shape(), 0)
            } else {
                Value::Null
            };
            let file = file.map(|file| file.to_string_lossy());
            let output = outputs.push_mut(json!({"dtype": tensor.dtype(), "shape": tensor.shape(), "values": values, "file": file}));
            if let Some(name) = names.get(position) {
                output["name"] = json!(name);
            }
        }
        context.out.line(json!({"device": device.id(), "outputs": outputs}));
    } else if files.is_empty() {
        for (position, tensor) in results.iter().enumerate() {
            if let Some(name) = names.get(position) {
                context.out.line(format!("{} =", registry_discovery::text::printable(name)));
            }
            let prefix = if tensor.dtype() == DType::F32 {
                String::new()
            } else {
                format!("{}:", tensor.dtype())
            };
            let shortened = tensor.len() > MOST_SHOWN;
            let text = Elements::read(tensor)?.text(tensor.shape(), 0, prefix.len(), shortened);
            context.out.line(prefix + &text);
            if shortened {
                log::warn!(
                    "showing the ends of {:?}; -o or --json gives every element",
                    tensor.shape()
                );
            }
        }
    }
    Ok(())
}

/// What a model runs, and how long each step takes.
pub(super) fn steps(
    context: &mut Context,
    explanation: Option<&Explanation>,
    profile: Option<&Profile>,
) {
    if !context.json {
        explanation.into_iter().for_each(|explanation| context.out.line(explanation));
        return profile.into_iter().for_each(|profile| context.out.line(profile));
    }
    let Some(all) = profile.map(|profile| &profile.explanation).or(explanation) else { return };
    let steps = all.steps.iter().enumerate().map(|(at, step)| {
        json!({
            "device": step.device, "kernel": step.kernel, "native": step.native, "ops": step.ops,
            "outputs": step.outputs, "bytes": step.bytes, "seconds": profile.map(|it| it.times[at].as_secs_f64()),
        })
    });
    let regions = all.regions.iter().map(|it| {
        json!({"device": it.device, "start": it.steps.start, "stop": it.steps.end, "reasons": it.reasons})
    });
    context.out.line(json!({
        "module": all.module, "steps": steps.collect::<Value>(), "regions": regions.collect::<Value>(),
        "constant_bytes": all.constant_bytes, "result_bytes": all.result_bytes, "scratch_bytes": all.scratch_bytes,
    }));
}

struct Elements {
    dtype: DType,
    bytes: Vec<u8>,
}

impl Elements {
    fn read(tensor: &Tensor) -> Result<Self> {
        Ok(Self { dtype: tensor.dtype(), bytes: tensor.to_bytes()? })
    }

    /// The shortest text that reads back as the element.
    fn word(&self, position: usize) -> String {
        let bytes = &self.bytes[position * self.dtype.size()..][..self.dtype.size()];
        let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        match self.dtype {
            DType::Bool => (bits != 0).to_string(),
            DType::F64 => format!("{:?}", f64::from_bits(bits)),
            dtype if dtype.is_float() => {
                format!("{:?}", f32::from_bits(cast(dtype, DType::F32, bits) as u32))
            }
            dtype => (cast(dtype, DType::I64, bits) as i64).to_string(),
        }
    }

    /// The block of this `shape` that is number `block` among those like it.
    fn json(&self, shape: &[usize], block: usize) -> Value {
        match shape.split_first() {
            // The other axes of an empty tensor may be of any length.
            _ if shape.contains(&0) => json!([]),
            Some((&extent, inner)) => {
                (0..extent).map(|row| self.json(inner, block * extent + row)).collect()
            }
            // JSON has no NaN or infinity, so those stay text.
            None => {
                serde_json::from_str(&self.word(block)).unwrap_or_else(|_| self.word(block).into())
            }
        }
    }

    fn text(&self, shape: &[usize], block: usize, indent: usize, shortened: bool) -> String {
        let Some((&extent, inner)) = shape.split_first() else { return self.word(block) };
        if shape.contains(&0) {
            return format!("[] of shape {shape:?}");
        }
        let row = |row| self.text(inner, block * extent + row, indent + 1, shortened);
        let rows: Vec<String> = if extent > 2 * ENDS && shortened {
            (0..ENDS)
                .map(row)
                .chain(["...".to_owned()])
                .chain((extent - ENDS..extent).map(row))
                .collect()
        } else {
            (0..extent).map(row).collect()
        };
        let gap =
            if inner.is_empty() { ", ".to_owned() } else { format!(",\n{:1$}", "", indent + 1) };
        format!("[{}]", rows.join(&gap))
    }
}
