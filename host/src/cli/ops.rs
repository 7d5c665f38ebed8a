//! `registry-host ops`.

use std::collections::BTreeMap;

use clap::Args;
use registry_discovery::table::{Cell, Style, Table};
use serde_json::{Value, json};

use super::Context;
use super::args::DeviceArgs;
use super::failure::{Failure, Outcome};
use crate::{BackendEntry, DType, Execution, Op, Support, ops};

#[derive(Args)]
pub(super) struct Ops {
    /// Show only these ops, with what they compute
    #[arg(value_name = "OP")]
    names: Vec<String>,
    /// The dtype to ask about
    #[arg(long, default_value = "f32", value_parser = super::run::dtype)]
    dtype: DType,
    /// Print the table of the op reference, and open no device
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    #[command(flatten)]
    device: DeviceArgs,
}

/// A route, and how it runs each of the ops shown.
type Column = (BackendEntry, Vec<Support>);

impl Ops {
    pub(super) fn run(self, context: &mut Context) -> Outcome {
        let find = |name: &String| {
            Op::find(name).ok_or_else(|| Failure::from(crate::Error::unknown_op(name, &[])))
        };
        let named = self.names.iter().map(find).collect::<Result<Vec<_>, _>>()?;
        let shown: Vec<&Op> = if named.is_empty() { ops().iter().collect() } else { named };
        if self.markdown {
            context.out.raw(&markdown(&shown));
            return Ok(());
        }
        let entries = self.device.entries(&context.registry, "all")?;
        let several = entries.len() > 1;
        let mut columns = Vec::new();
        for entry in entries {
            let none = |why: String| vec![Support::Unsupported(why); shown.len()];
            let support = match entry.execution {
                Some(Execution::None) => none("the backend only reports devices".to_owned()),
                _ => match self.device.open_entry(&context.registry, &entry) {
                    Ok(device) => shown.iter().map(|op| device.support(op, self.dtype)).collect(),
                    Err(error) if several => none(error.to_string()),
                    Err(error) => return Err(error.into()),
                },
            };
            columns.push((entry, support));
        }
        if context.json {
            context.out.json(&self.json(&shown, &columns));
        } else {
            self.print(context, &shown, &columns);
        }
        Ok(())
    }

    fn json(&self, shown: &[&Op], columns: &[Column]) -> Value {
        let op = |(row, op): (usize, &&Op)| {
            let on = |(entry, support): &Column| {
                let why =
                    if let Support::Unsupported(why) = &support[row] { Some(why) } else { None };
                (entry.id.clone(), json!({"support": support[row].to_string(), "why": why}))
            };
            let attribute = |it: &crate::Attribute| json!({"name": it.name(), "default": it.default(), "takes_tensor": it.takes_tensor()});
            json!({
                "name": op.name(),
                "aliases": op.aliases(),
                "group": op.group(),
                "summary": op.summary(),
                "inputs": op.inputs(),
                "attributes": op.attributes().iter().map(attribute).collect::<Value>(),
                "dtypes": op.dtypes(),
                "devices": columns.iter().map(on).collect::<Value>(),
            })
        };
        let own = columns.iter().map(|(entry, _)| (entry.id.clone(), json!(entry.own_ops)));
        json!({"dtype": self.dtype, "ops": shown.iter().enumerate().map(op).collect::<Value>(), "own_ops": own.collect::<Value>()})
    }

    fn print(&self, context: &mut Context, shown: &[&Op], columns: &[Column]) {
        let heading = format!("OP ({})", self.dtype);
        let mut table =
            Table::new([&heading].into_iter().chain(columns.iter().map(|(entry, _)| &entry.id)));
        let mut notes: BTreeMap<&str, usize> = BTreeMap::new();
        for (row, op) in shown.iter().enumerate() {
            let cells = columns.iter().map(|(_, support)| match &support[row] {
                Support::Native => Cell::new(Style::Good, "native"),
                Support::Unsupported(why) => {
                    let next = notes.len() + 1;
                    Cell::new(Style::Warning, format!("no [{}]", notes.entry(why).or_insert(next)))
                }
                other => other.to_string().into(),
            });
            table.row([op.name().into()].into_iter().chain(cells));
        }
        if self.names.is_empty() {
            let own: std::collections::BTreeSet<&String> =
                columns.iter().flat_map(|(entry, _)| &entry.own_ops).collect();
            for name in own {
                let cell = |(entry, _): &Column| {
                    if entry.own_ops.contains(name) {
                        Cell::new(Style::Good, "native")
                    } else {
                        "-".into()
                    }
                };
                table.row([name.into()].into_iter().chain(columns.iter().map(cell)));
            }
        }
        context.out.table(&table);
        let mut notes: Vec<_> = notes.into_iter().map(|(why, number)| (number, why)).collect();
        notes.sort_unstable();
        for (number, why) in notes {
            context.out.styled(Style::Dim, format!("[{number}] {why}"));
        }
        for op in shown.iter().filter(|_| !self.names.is_empty()) {
            context.out.styled(
                Style::Bold,
                format!("\n{} {} {}", op.name(), op.inputs().join(" "), attributes(op).join(" ")),
            );
            context.out.line(op.summary());
        }
    }
}

fn attributes(op: &Op) -> Vec<String> {
    let spelled = op.attributes().iter().map(|attribute| {
        let mark = if attribute.takes_tensor() { "†" } else { "" };
        format!("{}={}{mark}", attribute.name(), attribute.default().unwrap_or("…"))
    });
    spelled.collect()
}

fn markdown(shown: &[&Op]) -> String {
    let code = |words: &[String]| {
        words.iter().map(|word| format!("`{word}`")).collect::<Vec<_>>().join(", ")
    };
    let mut text = String::new();
    for group in shown.chunk_by(|a, b| a.group() == b.group()) {
        let title = group[0].group()[..1].to_uppercase() + &group[0].group()[1..];
        text += &format!(
            "\n### {title}\n\n| op | inputs | attributes | dtypes | result |\n|---|---|---|---|---|\n"
        );
        for op in group {
            let names: Vec<String> =
                [op.name()].iter().chain(op.aliases()).map(|&name| name.to_owned()).collect();
            let dtypes = match op.dtypes() {
                all if all.len() == DType::ALL.len() => "all",
                bits if bits.contains(&DType::Bool) => "integers, `bool`",
                bytes if bytes.iter().all(|dtype| dtype.size() == 1) => "`u8`, `i8`",
                integers if !integers.contains(&DType::F32) => "integers",
                numbers if numbers.contains(&DType::I32) => "numbers",
                _ => "floats",
            };
            let (inputs, attributes) = (op.inputs().join(", "), code(&attributes(op)));
            text += &format!(
                "| {} | {inputs} | {attributes} | {dtypes} | {} |\n",
                code(&names),
                op.summary()
            );
        }
    }
    text
}
