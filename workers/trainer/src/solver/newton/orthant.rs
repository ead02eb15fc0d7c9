//! Newton steps under an L1 penalty, which is smooth as long as no weight changes its sign.

/// The sign that each weight has or would take, and which places may move.
pub(super) struct Orthant {
    /// 0 for the bias, and everywhere without L1.
    signs: Vec<i8>,
    pub free: Vec<bool>,
    l1: f64,
}

impl Orthant {
    /// A weight that is zero stays so unless its slope outweighs the penalty.
    pub(super) fn new(weights: &[f64], gradient: &[f64], l1: f64) -> Self {
        let (mut signs, mut free) = (vec![0; gradient.len()], vec![true; gradient.len()]);
        for (place, &weight) in weights.iter().enumerate().filter(|_| l1 > 0.0) {
            let slope = gradient[place];
            free[place] = weight != 0.0 || slope.abs() > l1;
            signs[place] = if weight == 0.0 { -slope } else { weight }.signum() as i8;
        }
        Self { signs, free, l1 }
    }

    /// The gradient with the penalty's slope in it.
    pub(super) fn gradient(&self, smooth: &[f64]) -> Vec<f64> {
        let add = |(slope, &sign): (&f64, &i8)| slope + self.l1 * f64::from(sign);
        smooth.iter().zip(&self.signs).map(add).collect()
    }

    fn is_inward(&self, place: usize, step: f64) -> bool {
        f64::from(self.signs[place]) * step < 0.0
    }

    /// Holds the zeros that `direction` would take out of the orthant, and counts them.
    pub(super) fn hold_zeros(&mut self, point: &[f64], direction: &mut [f64]) -> usize {
        let mut held = 0;
        for (place, step) in direction.iter_mut().enumerate() {
            if point[place] == 0.0 && self.is_inward(place, *step) {
                (*step, self.free[place], held) = (0.0, false, held + 1);
            }
        }
        held
    }

    /// The lengths at which weights reach zero.
    pub(super) fn kinks(&self, point: &[f64], direction: &[f64]) -> impl Iterator<Item = f64> {
        let places = (0..point.len()).filter(|&place| self.is_inward(place, direction[place]));
        places.map(|place| -point[place] / direction[place])
    }

    /// The direction to where a whole step ends, if each weight stops at zero.
    pub(super) fn project(&self, point: &[f64], direction: &[f64]) -> Vec<f64> {
        let stop = |place: usize| match self.is_inward(place, point[place] + direction[place]) {
            true => -point[place],
            false => direction[place],
        };
        (0..point.len()).map(stop).collect()
    }

    /// The point that lies this far along a direction. A weight that reaches zero is exactly that.
    pub(super) fn moved(&self, point: &[f64], direction: &[f64], length: f64) -> Vec<f64> {
        let moved = |((value, step), &sign): ((&f64, &f64), &i8)| {
            let moved = value + length * step;
            let vanishes = sign != 0 && f64::from(sign) * moved <= 1e-12 * value.abs();
            if vanishes { 0.0 } else { moved }
        };
        point
            .iter()
            .zip(direction)
            .zip(&self.signs)
            .map(moved)
            .collect()
    }
}
