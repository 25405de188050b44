//! The binary operators, with perf's answers for zero divisors and NaN.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Operator {
    Or,
    Xor,
    And,
    Less,
    Greater,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Min,
    Max,
    Ratio,
}

impl Operator {
    /// The operator written between its operands as `sign`, and how tightly it binds.
    pub(super) fn infix(sign: char) -> Option<(Self, u8)> {
        Some(match sign {
            '|' => (Self::Or, 0),
            '^' => (Self::Xor, 1),
            '&' => (Self::And, 2),
            '<' => (Self::Less, 3),
            '>' => (Self::Greater, 3),
            '+' => (Self::Add, 4),
            '-' => (Self::Subtract, 4),
            '*' => (Self::Multiply, 5),
            '/' => (Self::Divide, 5),
            '%' => (Self::Remainder, 5),
            _ => return None,
        })
    }

    pub(super) fn apply(self, a: f64, b: f64) -> Option<f64> {
        let is_true = |x: f64| x.is_finite() && x != 0.0;
        let both_finite = a.is_finite() && b.is_finite();
        Some(match self {
            Self::Or if is_true(a) || is_true(b) => 1.0,
            Self::And if a == 0.0 || b == 0.0 => 0.0,
            // perf hands on an infinite operand when the other one decides nothing.
            Self::Or | Self::And if a.is_finite() && !both_finite => b,
            Self::Or | Self::And if b.is_finite() && !both_finite => a,
            Self::Or | Self::Xor | Self::And if !both_finite => f64::NAN,
            Self::Or => 0.0,
            Self::And => 1.0,
            Self::Xor => f64::from((a == 0.0) != (b == 0.0)),
            Self::Less | Self::Greater if a.is_nan() || b.is_nan() => f64::NAN,
            Self::Less => f64::from(a < b),
            Self::Greater => f64::from(a > b),
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide if b == 0.0 => f64::NAN,
            Self::Ratio if b == 0.0 => 0.0,
            Self::Divide | Self::Ratio => a / b,
            Self::Remainder => integer(a).checked_rem(integer(b))? as f64,
            // With a NaN the second argument wins, unlike in `f64::min`.
            Self::Min if a < b => a,
            Self::Max if a > b => a,
            Self::Min | Self::Max => b,
        })
    }
}

/// The C cast on x86-64, where perf's reference values come from: out of range is the lowest integer.
fn integer(x: f64) -> i64 {
    if x.abs() < i64::MAX as f64 {
        x as i64
    } else {
        i64::MIN
    }
}
