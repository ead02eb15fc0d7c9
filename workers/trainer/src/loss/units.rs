//! Units in which targets, scores and the loss are about 1.

/// How the solver's numbers map to the user's: `factor × ours + offset`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Units {
    pub target: Affine,
    /// Its factor is a power of two, so weights convert exactly.
    pub score: Affine,
    pub loss: Affine,
}

impl Units {
    pub(crate) const NATURAL: Self = Self {
        target: Affine::IDENTITY,
        score: Affine::IDENTITY,
        loss: Affine::IDENTITY,
    };
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Affine {
    pub factor: f64,
    pub offset: f64,
}

impl Affine {
    const IDENTITY: Self = Self {
        factor: 1.0,
        offset: 0.0,
    };

    pub(crate) fn outward(self, ours: f64) -> f64 {
        self.factor * ours + self.offset
    }

    pub(crate) fn inward(self, theirs: f64) -> f64 {
        (theirs - self.offset) / self.factor
    }
}
