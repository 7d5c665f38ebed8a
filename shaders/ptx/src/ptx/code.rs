//! The instruction buffer, and the removal of instructions whose results nothing needs.

use std::collections::{HashMap, HashSet};
use std::fmt::{self, Write};

use super::{Operand, Ty};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Label(u32);

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "$L{}", self.0)
    }
}

/// A point in the code where instructions can be added later.
#[derive(Clone, Copy, Debug)]
pub struct Gap(usize);

enum Line {
    /// Needed only if one of its results is. They are its first `results` registers, after any guard.
    Pure {
        text: String,
        results: usize,
    },
    Effect(String),
    Jump(Option<String>, Label),
    Label(Label),
}

impl Line {
    fn text(&self) -> &str {
        match self {
            Self::Pure { text, .. } | Self::Effect(text) | Self::Jump(Some(text), _) => text,
            _ => "",
        }
    }
}

/// The numbers of the registers that an instruction names, in order.
fn registers(text: &str) -> impl Iterator<Item = usize> {
    text.split('%').skip(1).filter_map(|name| {
        let number = name.get(1..)?;
        number.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    })
}

fn written(text: &str, results: usize) -> impl Iterator<Item = usize> {
    registers(text).skip(usize::from(text.starts_with('@'))).take(results)
}

/// What is known of a 32-bit integer register's bits.
#[derive(Clone, Copy)]
pub(super) struct Facts {
    /// It is this register plus this constant, wrapping.
    pub sum: Option<(Operand, u32)>,
    pub at_most: u32,
}

#[derive(Default)]
pub struct Code {
    finished: Vec<Vec<Line>>,
    current: Vec<Line>,
    registers: u32,
    labels: u32,
    instructions: usize,
    pub(super) facts: HashMap<u32, Facts>,
    /// Whether every float product and sum is rounded on its own, and never contracted into an `fma`.
    pub(super) separate_rounding: bool,
}

/// A kernel's body, and which registers it kept.
pub struct Body {
    pub text: String,
    live: Vec<bool>,
}

impl Body {
    pub fn uses(&self, operand: Operand) -> bool {
        operand.id().is_some_and(|id| self.live[id as usize])
    }
}

impl Code {
    pub fn new(separate_rounding: bool) -> Self {
        Self { separate_rounding, ..Self::default() }
    }

    /// Instructions written so far, discarded ones too.
    pub fn instructions(&self) -> usize {
        self.instructions
    }

    pub fn register(&mut self, ty: Ty) -> Operand {
        self.registers += 1;
        Operand::register(ty, self.registers - 1)
    }

    pub fn label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels)
    }

    pub fn place(&mut self, label: Label) {
        self.current.push(Line::Label(label));
    }

    pub fn jump(&mut self, label: Label) {
        self.current.push(Line::Jump(None, label));
    }

    pub fn jump_unless(&mut self, condition: Operand, label: Label) {
        let condition = self.in_register(condition);
        self.current.push(Line::Jump(Some(format!("@!{condition} ")), label));
    }

    pub fn effect(&mut self, text: String) {
        self.instructions += 1;
        self.current.push(Line::Effect(text));
    }

    pub(super) fn pure(&mut self, results: usize, text: String) {
        self.instructions += 1;
        self.current.push(Line::Pure { text, results });
    }

    /// Writes an instruction with one result and no other effect.
    pub fn op(&mut self, opcode: impl fmt::Display, ty: Ty, inputs: &[Operand]) -> Operand {
        let result = self.register(ty);
        let mut text = format!("{opcode} {result}");
        for &input in inputs {
            // PTX has no literals of these types.
            let literal = !matches!(input.ty, Ty::Bool | Ty::F16);
            let _ = write!(text, ", {}", if literal { input } else { self.in_register(input) });
        }
        self.pure(1, text);
        result
    }

    /// Reads a special register or takes a symbol's address.
    pub fn named(&mut self, ty: Ty, name: &str) -> Operand {
        let result = self.register(ty);
        self.pure(1, format!("mov.{ty} {result}, {name}"));
        result
    }

    pub fn assign(&mut self, register: Operand, value: Operand) {
        self.pure(1, format!("mov.{} {register}, {value}", value.ty.moved()));
    }

    /// A new register with this value, of which nothing is assumed, so it may be assigned again.
    pub fn copy(&mut self, value: Operand) -> Operand {
        let register = self.register(value.ty);
        self.assign(register, value);
        register
    }

    pub(super) fn in_register(&mut self, value: Operand) -> Operand {
        if value.id().is_some() { value } else { self.copy(value) }
    }

    /// A value as inline PTX names it.
    pub fn spelled(&mut self, scalars: &[Operand]) -> String {
        match scalars {
            [only] if !matches!(only.ty, Ty::Bool | Ty::F16) => only.to_string(),
            _ => super::braced(&scalars.iter().map(|&it| self.in_register(it)).collect::<Vec<_>>()),
        }
    }

    pub fn gap(&mut self) -> Gap {
        self.finished.push(std::mem::take(&mut self.current));
        Gap(self.finished.len() - 1)
    }

    /// Adds what `write` writes at `gap`, after anything added there before.
    pub fn fill(&mut self, gap: Gap, write: impl FnOnce(&mut Self)) {
        std::mem::swap(&mut self.current, &mut self.finished[gap.0]);
        write(self);
        std::mem::swap(&mut self.current, &mut self.finished[gap.0]);
    }

    pub fn discard_after(&mut self, gap: Gap) {
        self.finished.truncate(gap.0 + 1);
        self.current.clear();
    }

    pub fn finish(mut self) -> Body {
        self.gap();
        let mut lines: Vec<Line> = self.finished.into_iter().flatten().collect();
        let live = live_registers(&lines, self.registers as usize);
        lines.retain(|line| match line {
            Line::Pure { text, results } => written(text, *results).any(|id| live[id]),
            _ => true,
        });
        let mut text = String::new();
        for (ty, letter) in [("pred", 'p'), ("b16", 'h'), ("b32", 'r'), ("b64", 'd')] {
            let _ = writeln!(text, "\t.reg .{ty} %{letter}<{}>;", self.registers + 1);
        }
        for line in without_idle_jumps(lines) {
            let _ = match &line {
                Line::Label(label) => writeln!(text, "{label}:"),
                Line::Jump(_, label) => writeln!(text, "\t{}bra {label};", line.text()),
                Line::Effect(block) if block.starts_with('{') => writeln!(text, "\t{block}"),
                _ => writeln!(text, "\t{};", line.text()),
            };
        }
        Body { text, live }
    }
}

fn live_registers(lines: &[Line], count: usize) -> Vec<bool> {
    let mut writers = vec![Vec::new(); count];
    let mut needed = Vec::new();
    for line in lines {
        match line {
            Line::Pure { text, results } => {
                written(text, *results).for_each(|id| writers[id].push(text.as_str()));
            }
            _ => needed.push(line.text()),
        }
    }
    let mut live = vec![false; count];
    while let Some(text) = needed.pop() {
        for id in registers(text) {
            live[id] = true;
            needed.append(&mut writers[id]);
        }
    }
    live
}

/// Drops jumps to the next line, and then the labels that nothing jumps to.
fn without_idle_jumps(lines: Vec<Line>) -> Vec<Line> {
    let mut kept: Vec<Line> = Vec::new();
    for line in lines {
        if let (Line::Label(label), Some(Line::Jump(_, target))) = (&line, kept.last())
            && label == target
        {
            kept.pop();
        }
        kept.push(line);
    }
    let target = |line: &Line| if let Line::Jump(_, label) = line { Some(*label) } else { None };
    let targets: HashSet<Label> = kept.iter().filter_map(target).collect();
    kept.retain(|line| !matches!(line, Line::Label(label) if !targets.contains(label)));
    kept
}
