//! Adding and subtracting by the same code.

/// Whether one set of totals is added to another or taken from it.
#[derive(Clone, Copy)]
pub(super) enum Sign {
    Plus,
    Minus,
}

impl Sign {
    pub fn whole(self, total: &mut u64, other: u64) {
        *total = match self {
            Self::Plus => total.saturating_add(other),
            Self::Minus => total.saturating_sub(other),
        };
    }

    pub fn real(self, total: &mut f64, other: f64) {
        match self {
            Self::Plus => *total += other,
            Self::Minus => *total -= other,
        }
    }
}
