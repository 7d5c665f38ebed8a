//! A module as text, with one line for each input and node.

use std::fmt::{self, Display, Formatter};

use registry_core::Attr;

use super::{Kind, Module, Node, Role, Value};

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

fn joined(items: impl Iterator<Item = impl Display>) -> String {
    items.map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn attribute(node: &Node, name: &str, value: &Attr) -> String {
    match value {
        Attr::Bool(value) => format!("{name}={value}"),
        Attr::Int(value) => format!("{name}={value}"),
        Attr::Float(value) => format!("{name}={value:?}"),
        Attr::Ints(list) => format!("{name}={list:?}"),
        Attr::Text(text) => format!("{name}={text:?}"),
        Attr::Input(operand) => format!("{name}={}", node.operands[*operand]),
        other => format!("{name}={other:?}"),
    }
}

impl Display for Module {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let typed = |&value: &Value| format!("{value}: {}", self.type_of(value));
        for input in &self.inputs {
            let role = match input.role {
                Role::Argument => "argument",
                Role::State => "state",
                Role::Constant => "constant",
            };
            writeln!(f, "{} = {role}", typed(&input.value))?;
        }
        for node in &self.nodes {
            write!(f, "{} = ", joined(node.outputs.iter().map(typed)))?;
            let attrs: Vec<(&str, &Attr)> = match &node.kind {
                Kind::Number(number) => {
                    writeln!(f, "{number}")?;
                    continue;
                }
                Kind::Op(_, attrs) => attrs.iter().map(|(name, value)| (*name, value)).collect(),
                Kind::Kernel(kernel) => {
                    kernel.named.attrs.iter().map(|(name, value)| (name.as_str(), value)).collect()
                }
                Kind::Copy | Kind::Contiguous => Vec::new(),
            };
            let tensors = attrs.iter().filter(|(_, value)| matches!(value, Attr::Input(_))).count();
            let inputs = node.operands[..node.operands.len() - tensors].iter();
            write!(f, "{}({})", node.name(), joined(inputs))?;
            if !attrs.is_empty() {
                let attrs = attrs.iter().map(|(name, value)| attribute(node, name, value));
                write!(f, " {{{}}}", joined(attrs))?;
            }
            writeln!(f)?;
        }
        for (state, new) in &self.updates {
            writeln!(f, "{state} <- {new}")?;
        }
        write!(f, "return {}", joined(self.results.iter()))
    }
}
