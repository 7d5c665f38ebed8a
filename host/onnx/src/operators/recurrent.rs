//! Recurrent layers. The inputs' products are made for all steps at once, and the rest is unrolled.

use registry_runtime::Tensor;

use super::activation::SOFTPLUS;
use super::tensors::{dims, part, picked, stacked};
use super::{Call, Operator, Outputs, operator};
use crate::stop::{Result, invalid};

macro_rules! attributes {
    ($own:literal) => {
        concat!(
            "activation_alpha activation_beta clip direction=forward|reverse|bidirectional hidden_size layout=0|1 ",
            "activations=Relu|Tanh|Sigmoid|Affine|LeakyRelu|ThresholdedRelu|ScaledTanh|HardSigmoid|Elu|Softsign|Softplus ",
            $own
        )
    };
}

pub(super) const OPERATORS: &[Operator] = &[
    operator("RNN", attributes!(""), |c| layer(c, &["Tanh"], 1, plain)),
    operator("GRU", attributes!("linear_before_reset"), |c| layer(c, &["Sigmoid", "Tanh"], 1, gru)),
    operator("LSTM", attributes!("input_forget"), |c| {
        layer(c, &["Sigmoid", "Tanh", "Tanh"], 2, lstm)
    }),
];

/// A formula of `a`, with its two parameters `b` and `c`.
type Activation = (&'static str, f64, f64);

fn activations(c: &Call<'_>, defaults: &[&str], directions: usize) -> Result<Vec<Activation>> {
    let names = c
        .texts("activations")?
        .map_or(defaults.repeat(directions), |it| it.iter().map(String::as_str).collect());
    if names.len() < defaults.len() * directions {
        return invalid(format!("it needs {} activations", defaults.len() * directions));
    }
    // Only the functions that have a parameter take one from its list.
    let mut alphas = c.floats("activation_alpha")?.unwrap_or_default().into_iter();
    let mut betas = c.floats("activation_beta")?.unwrap_or_default().into_iter();
    let (mut alpha, mut beta) =
        (|default| alphas.next().unwrap_or(default), |default| betas.next().unwrap_or(default));
    let activation = |name| match name {
        "Relu" => ("relu(a)", 0.0, 0.0),
        "Sigmoid" => ("sigmoid(a)", 0.0, 0.0),
        "Affine" => ("a * b + c", alpha(1.0), beta(0.0)),
        "LeakyRelu" => ("leaky_relu(a, b)", alpha(0.01), 0.0),
        "ThresholdedRelu" => ("where(a > b, a, 0)", alpha(1.0), 0.0),
        "ScaledTanh" => ("b * tanh(a * c)", alpha(1.0), beta(1.0)),
        "HardSigmoid" => ("clip(a * b + c, 0, 1)", alpha(0.2), beta(0.5)),
        "Elu" => ("elu(a, b)", alpha(1.0), 0.0),
        "Softsign" => ("a / (1 + abs(a))", 0.0, 0.0),
        "Softplus" => (SOFTPLUS, 0.0, 0.0),
        _ => ("tanh(a)", 0.0, 0.0),
    };
    Ok(names.into_iter().map(activation).collect())
}

/// One direction of a layer.
struct Cell<'a> {
    c: &'a Call<'a>,
    hidden: usize,
    activations: &'a [Activation],
    recurrence: Tensor,
    bias: Option<Tensor>,
    peepholes: Option<Tensor>,
}

impl Cell<'_> {
    fn activate(&self, which: usize, x: &Tensor) -> Result<Tensor> {
        let (formula, alpha, beta) = self.activations[which];
        Ok(map!(formula, x, alpha, beta))
    }

    /// An activation of a gate's input, which `clip` bounds.
    fn gate(&self, which: usize, x: Tensor) -> Result<Tensor> {
        self.activate(
            which,
            &self.c.maybe_float("clip")?.map_or(Ok(x.clone()), |most| x.clip(-most, most))?,
        )
    }

    /// The part of `x`'s last axis that belongs to one gate.
    fn share(&self, x: &Tensor, gate: usize) -> Result<Tensor> {
        part(x, x.shape().len() - 1, gate * self.hidden, self.hidden)
    }

    /// `h`'s contribution to `count` gates from `first`.
    fn recur(&self, h: &Tensor, first: usize, count: usize) -> Result<Tensor> {
        let rows = |x: &Tensor| part(x, 0, first * self.hidden, count * self.hidden);
        let product = op!("matmul", h, rows(&self.recurrence)?; transpose_b = true);
        Ok(match &self.bias {
            Some(bias) => product.add(&rows(bias)?)?,
            None => product,
        })
    }
}

/// The next states, from the input's contribution to the gates and the last states.
type Step = fn(&Cell<'_>, &Tensor, &[Tensor]) -> Result<Vec<Tensor>>;

fn plain(cell: &Cell<'_>, x: &Tensor, last: &[Tensor]) -> Result<Vec<Tensor>> {
    Ok(vec![cell.gate(0, x.add(&cell.recur(&last[0], 0, 1)?)?)?])
}

fn gru(cell: &Cell<'_>, x: &Tensor, last: &[Tensor]) -> Result<Vec<Tensor>> {
    let h = &last[0];
    let gates = cell.gate(0, part(x, 1, 0, 2 * cell.hidden)?.add(&cell.recur(h, 0, 2)?)?)?;
    let (update, reset) = (cell.share(&gates, 0)?, cell.share(&gates, 1)?);
    let recalled = match cell.c.flag("linear_before_reset", false)? {
        true => reset.mul(&cell.recur(h, 2, 1)?)?,
        false => cell.recur(&reset.mul(h)?, 2, 1)?,
    };
    Ok(vec![map!(
        "(1 - a) * b + a * c",
        update,
        cell.gate(1, cell.share(x, 2)?.add(&recalled)?)?,
        h
    )])
}

fn lstm(cell: &Cell<'_>, x: &Tensor, last: &[Tensor]) -> Result<Vec<Tensor>> {
    let gates = x.add(&cell.recur(&last[0], 0, 4)?)?;
    // The gates are in the order input, output, forget and cell.
    let gate = |which, memory: &Tensor| match &cell.peepholes {
        Some(all) => cell.gate(
            0,
            map!("a + b * c", cell.share(&gates, which)?, cell.share(all, which)?, memory),
        ),
        None => cell.gate(0, cell.share(&gates, which)?),
    };
    let input = gate(0, &last[1])?;
    let forget =
        if cell.c.flag("input_forget", false)? { op!("sub", 1, input) } else { gate(2, &last[1])? };
    let memory =
        map!("a * b + c * d", forget, last[1], input, cell.gate(1, cell.share(&gates, 3)?)?);
    Ok(vec![gate(1, &memory)?.mul(&cell.activate(2, &memory)?)?, memory])
}

fn layer(c: &Call<'_>, defaults: &[&str], states: usize, step: Step) -> Outputs {
    let (batch_first, direction) = (c.flag("layout", false)?, c.text("direction", "forward")?);
    let turned = |x: Tensor| if batch_first { x.transpose(&[1, 0, 2]) } else { Ok(x) };
    let (x, weights, recurrences) = (turned(c.wide(0)?)?, c.wide(1)?, c.wide(2)?);
    let ([steps, batch, _], [_, gates, hidden], _) =
        (dims(&x)?, dims(&recurrences)?, dims::<3>(&weights)?);
    let directions = if direction == "bidirectional" { 2 } else { 1 };
    let activations = activations(c, defaults, directions)?;
    let lengths = c.maybe(4)?.map(|lengths| lengths.reshape([batch, 1])).transpose()?;
    c.unrolled(steps)?;
    let (mut sequences, mut ends) = (Vec::new(), vec![Vec::new(); states]);
    for (side, activations) in activations.chunks(defaults.len()).take(directions).enumerate() {
        let vector = |input| {
            c.maybe_wide(input)?
                .map(|all| dims::<2>(&all).and_then(|_| picked(&all, 0, side)))
                .transpose()
        };
        let (mut inputs, biases) =
            (op!("matmul", x, picked(&weights, 0, side)?; transpose_b = true), vector(3)?);
        if let Some(biases) = &biases {
            inputs = inputs.add(&part(biases, 0, 0, gates)?)?;
        }
        let bias = biases.map(|biases| part(&biases, 0, gates, gates)).transpose()?;
        let cell = Cell {
            c,
            hidden,
            activations,
            recurrence: picked(&recurrences, 0, side)?,
            bias,
            peepholes: vector(7)?,
        };
        let zeros = c.device().zeros(x.dtype(), [batch, hidden])?;
        let first = |state: usize| {
            c.maybe_wide(5 + state)?.map_or(Ok(zeros.clone()), |all| {
                Ok(picked(&turned(all)?, 0, side)?.reshape([batch, hidden])?)
            })
        };
        let (mut state, mut outputs) =
            ((0..states).map(first).collect::<Result<Vec<_>>>()?, vec![zeros.clone(); steps]);
        for time in (0..steps)
            .map(|at| if side == 1 || direction == "reverse" { steps - 1 - at } else { at })
        {
            let mut next = step(&cell, &picked(&inputs, 0, time)?, &state)?;
            outputs[time] = next[0].clone();
            if let Some(lengths) = &lengths {
                let goes_on = op!("gt", lengths, time);
                outputs[time] = goes_on.select(&next[0], &zeros)?;
                next = next
                    .iter()
                    .zip(&state)
                    .map(|(new, old)| goes_on.select(new, old))
                    .collect::<Result<_, _>>()?;
            }
            state = next;
        }
        sequences.push(if steps == 0 {
            zeros.broadcast_to([0, batch, hidden])?
        } else {
            stacked(&outputs, 0)?
        });
        ends.iter_mut().zip(state).for_each(|(ends, end)| ends.push(end));
    }
    let y = stacked(&sequences, 1)?;
    let y = c.like(if batch_first { y.transpose(&[2, 0, 1, 3])? } else { y });
    [y].into_iter().chain(ends.iter().map(|ends| c.like(turned(stacked(ends, 0)?)?))).collect()
}
