//! Einstein summation, as one loop over every label.

use std::collections::BTreeMap;

use registry_core::Reducer;

use super::Settings;
use super::reduce::combine;
use crate::array::{Array, Value, each_index};
use crate::tolerance::Expected;

/// A term with digits in place of `...`, which stands for `count` axes.
fn spelled(term: &str, count: usize) -> Vec<char> {
    term.replace("...", &"0123456789"[10 - count..]).chars().collect()
}

pub fn einsum(inputs: &[Array], settings: &Settings) -> Expected {
    let equation = settings.text("equation").unwrap_or_default().replace(' ', "");
    let mut sides = equation.split("->");
    let terms = sides.next().unwrap_or_default().split(',').zip(inputs);
    let terms: Vec<Vec<char>> =
        terms.map(|(term, x)| spelled(term, x.rank() - term.replace("...", "").len())).collect();
    let mut extents = BTreeMap::new();
    for (label, &extent) in terms.iter().zip(inputs).flat_map(|(term, x)| term.iter().zip(&x.shape))
    {
        if extents.get(label).is_none_or(|&known| known == 1) {
            extents.insert(*label, extent);
        }
    }
    let is_single =
        |label: &char| terms.iter().flatten().filter(|&other| other == label).count() == 1;
    let output: Vec<char> = match sides.next() {
        Some(term) => spelled(term, extents.keys().filter(|label| label.is_ascii_digit()).count()),
        None => extents
            .keys()
            .copied()
            .filter(|label| label.is_ascii_digit() || is_single(label))
            .collect(),
    };
    let summed: Vec<char> =
        extents.keys().copied().filter(|label| !output.contains(label)).collect();
    let shape = |labels: &[char]| labels.iter().map(|label| extents[label]).collect::<Vec<_>>();
    let dtype = inputs[0].dtype;
    Array::from_fn(dtype, &shape(&output), |outer| {
        let mut products = Vec::new();
        each_index(&shape(&summed), |inner| {
            let place: BTreeMap<_, _> =
                output.iter().zip(outer).chain(summed.iter().zip(inner)).collect();
            let factor = |(term, x): (&Vec<char>, &Array)| {
                x.at(&term.iter().map(|label| *place[label]).collect::<Vec<_>>())
            };
            let factors: Vec<Value> = terms.iter().zip(inputs).map(factor).collect();
            products.push(combine(Reducer::Product, dtype, &factors).value);
        });
        combine(Reducer::Sum, dtype, &products)
    })
}
