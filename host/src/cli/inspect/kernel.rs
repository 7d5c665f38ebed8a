//! `registry-host inspect KERNEL.wgsl`.

use std::path::Path;

use registry_discovery::table::{Cell, Style, Table};
use registry_discovery::text::printable;
use serde_json::json;

use super::Record;
use crate::cli::run::read_source;
use crate::cli::{Context, Failure, Outcome};
use crate::wgsl::{EntryPoint, Interface, Parts, Space, Variable};

pub(super) fn inspect(context: &mut Context, path: &Path, record: &mut Record) -> Outcome {
    let interface = registry_wgsl::interface(&read_source(path)?)
        .map_err(|error| Failure::usage(format!("{}: {error}", path.display())))?;
    if context.json {
        let record = record.insert(json!(interface));
        record["path"] = json!(path.to_string_lossy());
    } else {
        context.out.table(&table(path, &interface));
    }
    Ok(())
}

fn table(path: &Path, interface: &Interface) -> Table {
    let mut table = Table::default();
    let mut row =
        |name, text: String| table.row([Cell::new(Style::Dim, name), Cell::from(printable(&text))]);
    row("file", path.display().to_string());
    interface.entry_points.iter().for_each(|entry| row("entry point", entry_point(entry)));
    interface.variables.iter().for_each(|it| row("binding", variable(interface, it)));
    for declared in &interface.overrides {
        let id = declared.id.map(|id| format!("@id({id}) ")).unwrap_or_default();
        let default = declared
            .default
            .as_ref()
            .map_or(", which needs a value".into(), |it| format!(" = {it}"));
        row("override", format!("{id}{}: {}{default}", declared.name, declared.ty));
    }
    for ty in &interface.types {
        let Parts::Members(members) = &ty.parts else { continue };
        row("struct", format!("{}, {} bytes", ty.name, ty.bytes));
        for member in members {
            row(
                "",
                format!(
                    "  {}: {}, at {}",
                    member.name, interface.types[member.ty].name, member.offset
                ),
            );
        }
    }
    table
}

fn entry_point(entry: &EntryPoint) -> String {
    let [x, y, z] = &entry.workgroup_size;
    let mut text = format!("{}, @workgroup_size({x}, {y}, {z})", entry.name);
    let (written, read): (Vec<_>, Vec<_>) =
        entry.uses.iter().cloned().partition(|it| entry.writes.contains(it));
    for (verb, names) in [("reads", read), ("writes", written)] {
        if !names.is_empty() {
            text += &format!("; {verb} {}", names.join(", "));
        }
    }
    text
}

fn variable(interface: &Interface, variable: &Variable) -> String {
    let place = variable.group.zip(variable.binding);
    let place = place.map(|(group, binding)| format!("@group({group}) @binding({binding}) "));
    let (space, ty) = (variable.space, &interface.types[variable.ty].name);
    let note = if space == Space::Handle { ", which can't be bound" } else { "" };
    format!("{}{space} {}: {ty}{note}", place.unwrap_or_default(), variable.name)
}
