//! Which input elements each output element of `resize` takes along one axis, and with what weights.

/// How an output position maps to a coordinate in the input. The names are ONNX's.
pub(super) const COORDINATES: &[&str] = &[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
];
pub(super) const ROUNDINGS: &[&str] = &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"];

#[derive(Clone, Copy)]
pub(super) enum Filter {
    /// With one of [`ROUNDINGS`].
    Nearest(&'static str),
    Linear,
    /// Keys' cubic convolution, with this coefficient.
    Cubic(f64),
}

/// The resampling of one axis.
pub(super) struct Sampling {
    pub from: usize,
    pub to: usize,
    /// The scale, unless it is `to / from`.
    pub scale: Option<f64>,
    /// The ends of the region of interest, as fractions of the axis.
    pub region: [f64; 2],
    pub coordinates: &'static str,
    pub filter: Filter,
    pub exclude_outside: bool,
    pub antialias: bool,
}

/// What each output element is made of. The first two lists are `[taps, to]`.
pub(super) struct Taps {
    pub positions: Vec<u32>,
    pub weights: Vec<f64>,
    /// For each output element, 1 if it lies within the input and 0 if it is extrapolated.
    pub inside: Vec<u32>,
}

impl Sampling {
    /// A length in the output as a length in the input. Without a scale, a tie stays an exact one.
    fn unscaled(&self, length: f64) -> f64 {
        self.scale.map_or(length * self.from as f64 / self.to as f64, |scale| length / scale)
    }

    fn coordinate(&self, position: usize) -> f64 {
        let (at, from, to) = (position as f64, self.from as f64, self.to as f64);
        let (scaled, [start, end]) = (self.scale.map_or(to, |scale| scale * from), self.region);
        match self.coordinates {
            "pytorch_half_pixel" | "align_corners" if self.to == 1 => 0.0,
            "tf_crop_and_resize" if self.to == 1 => (start + end) * (from - 1.0) / 2.0,
            // These two put the ends on whole elements, whatever the scale is.
            "tf_crop_and_resize" => {
                start * (from - 1.0) + at * (end - start) * (from - 1.0) / (to - 1.0)
            }
            "align_corners" => at * (from - 1.0) / (to - 1.0),
            "asymmetric" => self.unscaled(at),
            "tf_half_pixel_for_nn" => self.unscaled(at + 0.5),
            "half_pixel_symmetric" => {
                from / 2.0 * (1.0 - to / scaled) + self.unscaled(at + 0.5) - 0.5
            }
            _ => self.unscaled(at + 0.5) - 0.5,
        }
    }

    /// How much wider antialiasing makes the filter.
    fn stretch(&self) -> f64 {
        if self.antialias { self.unscaled(1.0).max(1.0) } else { 1.0 }
    }

    /// How many input elements an output element takes.
    pub fn tap_count(&self) -> usize {
        match self.filter {
            Filter::Nearest(_) => 1,
            Filter::Linear => (2.0 * self.stretch()).ceil() as usize,
            Filter::Cubic(_) => (4.0 * self.stretch()).ceil() as usize,
        }
    }

    /// Whether each output element is the input element in its own place.
    pub fn is_identity(&self) -> bool {
        let shifts = self.coordinates == "tf_half_pixel_for_nn" || self.region != [0.0, 1.0];
        self.from == self.to && self.scale.is_none_or(|scale| scale == 1.0) && !shifts
    }

    /// The first input element that `coordinate` takes, which may lie outside the input.
    fn first(&self, coordinate: f64) -> f64 {
        match self.filter {
            Filter::Nearest("floor") => coordinate.floor(),
            Filter::Nearest("ceil") => coordinate.ceil(),
            Filter::Nearest("round_prefer_ceil") => (coordinate + 0.5).floor(),
            Filter::Nearest(_) => (coordinate - 0.5).ceil(),
            Filter::Linear => (coordinate - self.stretch()).floor() + 1.0,
            Filter::Cubic(_) => (coordinate - 2.0 * self.stretch()).floor() + 1.0,
        }
    }

    fn weight(&self, position: f64, coordinate: f64) -> f64 {
        let x = (position - coordinate).abs() / self.stretch();
        match self.filter {
            Filter::Nearest(_) => 1.0,
            _ if self.exclude_outside && !(0.0..self.from as f64).contains(&position) => 0.0,
            Filter::Linear => (1.0 - x).max(0.0),
            Filter::Cubic(a) if x < 1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
            Filter::Cubic(a) if x < 2.0 => a * (x - 1.0) * (x - 2.0) * (x - 2.0),
            Filter::Cubic(_) => 0.0,
        }
    }

    pub fn taps(&self) -> Taps {
        let (count, last) = (self.tap_count(), self.from as f64 - 1.0);
        let (mut positions, mut weights) = (vec![0; count * self.to], vec![0.0; count * self.to]);
        let mut inside = Vec::with_capacity(self.to);
        for output in 0..self.to {
            let coordinate = self.coordinate(output);
            let crops = self.coordinates == "tf_crop_and_resize";
            inside.push(u32::from(!crops || (0.0..=last).contains(&coordinate)));
            let first = self.first(coordinate);
            let weight = |tap: usize| self.weight(first + tap as f64, coordinate);
            let total: f64 = (0..count).map(weight).sum();
            for tap in 0..count {
                positions[tap * self.to + output] = (first + tap as f64).clamp(0.0, last) as u32;
                // If every tap is excluded, they have all been moved to the edge, which is then taken.
                weights[tap * self.to + output] =
                    if total == 0.0 { f64::from(tap == 0) } else { weight(tap) / total };
            }
        }
        Taps { positions, weights, inside }
    }
}
