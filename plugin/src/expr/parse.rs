//! Text to [`Expr`].

use std::str::FromStr;

use super::token::{Token, is_keyword, next, unescape};
use super::{Builder, Expr, MAX_NESTING, Operator, Step, Symbol};

/// The longest formula, in bytes.
const MAX_LENGTH: usize = 64 * 1024;

/// Why a formula does not parse, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem} at character {position}")]
pub struct SyntaxError {
    /// What is wrong.
    pub problem: String,
    /// Counted from 1.
    pub position: usize,
}

struct Grammar<'a> {
    source: &'a str,
    rest: &'a str,
    token: Token<'a>,
    token_start: usize,
    builder: Builder,
}

/// The unfinished parts of a formula, or of one pair of its parentheses.
#[derive(Default)]
struct Level {
    function: Option<Operator>,
    /// Whether a minus sign stands before it.
    is_negative: bool,
    /// A function's first argument, or the `A` of an `A if C` that has not reached its `else`.
    first: Option<usize>,
    /// Each left operand, with its operator and how tightly that binds.
    operators: Vec<(usize, Operator, u8)>,
    /// Each `A if C else`, which chain to the right.
    branches: Vec<(usize, usize)>,
}

type Parsed = Result<usize, SyntaxError>;

impl Grammar<'_> {
    fn advance(&mut self) {
        self.rest = self.rest.trim_start();
        self.token_start = self.source.len() - self.rest.len();
        self.token = next(&mut self.rest);
    }

    fn error(&self, problem: String) -> SyntaxError {
        let position = self.source[..self.token_start].chars().count() + 1;
        SyntaxError { problem, position }
    }

    fn unexpected(&self, wanted: &str) -> SyntaxError {
        let found = &self.source[self.token_start..self.source.len() - self.rest.len()];
        self.error(match self.token {
            Token::End => format!("expected {wanted}, but the formula ends"),
            _ => format!("expected {wanted}, found '{}'", found.escape_debug()),
        })
    }

    fn accept(&mut self, token: Token) -> bool {
        let found = self.token == token;
        if found {
            self.advance();
        }
        found
    }

    fn expect(&mut self, sign: char) -> Result<(), SyntaxError> {
        if self.accept(Token::Sign(sign)) {
            return Ok(());
        }
        Err(self.unexpected(&format!("'{sign}'")))
    }

    /// Open parentheses wait on a list, not on the stack, which is small in VPP.
    fn formula(&mut self) -> Result<(), SyntaxError> {
        let (mut level, mut outer_levels) = (Level::default(), Vec::new());
        loop {
            let mut is_negative = false;
            while self.accept(Token::Sign('-')) {
                is_negative = !is_negative;
            }
            if let Some(inner) = self.opening(is_negative, outer_levels.len())? {
                outer_levels.push(std::mem::replace(&mut level, inner));
                continue;
            }
            let leaf = self.leaf()?;
            let mut operand = self.signed(leaf, is_negative);
            while let Some(value) = self.after_operand(&mut level, operand)? {
                let Some(outer) = outer_levels.pop() else {
                    return Ok(());
                };
                self.expect(')')?;
                operand = self.signed(value, level.is_negative);
                level = outer;
            }
        }
    }

    fn signed(&mut self, value: usize, is_negative: bool) -> usize {
        if is_negative {
            self.builder.push(Step::Negate(value))
        } else {
            value
        }
    }

    /// Takes a parenthesis, or the start of a function of two values, if that comes next.
    fn opening(&mut self, is_negative: bool, depth: usize) -> Result<Option<Level>, SyntaxError> {
        let function = match self.token {
            Token::Sign('(') => None,
            Token::Word("min") => Some(Operator::Min),
            Token::Word("max") => Some(Operator::Max),
            Token::Word("d_ratio") => Some(Operator::Ratio),
            _ => return Ok(None),
        };
        if depth == MAX_NESTING {
            return Err(self.error(format!("parentheses nest deeper than {MAX_NESTING}")));
        }
        self.advance();
        if function.is_some() {
            self.expect('(')?;
        }
        Ok(Some(Level {
            function,
            is_negative,
            ..Level::default()
        }))
    }

    /// The value of the whole level if it ends here, or none if another operand must follow.
    fn after_operand(
        &mut self,
        level: &mut Level,
        mut value: usize,
    ) -> Result<Option<usize>, SyntaxError> {
        let following = match self.token {
            Token::Sign(sign) => Operator::infix(sign),
            _ => None,
        };
        let floor = following.map_or(0, |(_, strength)| strength);
        while let Some((left, operator, _)) = level.operators.pop_if(|open| open.2 >= floor) {
            value = self.builder.push(Step::Binary(operator, left, value));
        }
        if let Some((operator, strength)) = following {
            level.operators.push((value, operator, strength));
            self.advance();
            return Ok(None);
        }
        match (level.function, level.first.take()) {
            (Some(function), Some(left)) => {
                return Ok(Some(self.builder.push(Step::Binary(function, left, value))));
            }
            (Some(_), None) => {
                self.expect(',')?;
                level.first = Some(value);
            }
            (None, Some(then)) if self.accept(Token::Word("else")) => {
                level.branches.push((then, value));
            }
            (None, Some(_)) => return Err(self.unexpected("'else'")),
            (None, None) if self.accept(Token::Word("if")) => level.first = Some(value),
            (None, None) => {
                while let Some((then, condition)) = level.branches.pop() {
                    value = self.builder.push(Step::If {
                        then,
                        condition,
                        otherwise: value,
                    });
                }
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    fn leaf(&mut self) -> Parsed {
        let value = match self.token {
            Token::Number(text) => {
                let number: f64 = text.parse().unwrap_or(f64::INFINITY);
                let underflows = !number.is_normal()
                    && (text.split('e').next()).is_some_and(|digits| digits.contains(is_nonzero));
                if number.is_infinite() || underflows {
                    return Err(self.error(format!("the number {text} is out of range")));
                }
                self.builder.push(Step::Number(number))
            }
            Token::Word("NaN") => self.builder.push(Step::Number(f64::NAN)),
            Token::Word("source_count") => return self.query(Symbol::SourceCount),
            Token::Word("aggr_nr") => {
                return self.query(|event| Symbol::Name(format!("aggr_nr({event})")));
            }
            Token::Word("has_event") => return self.query(Symbol::HasEvent),
            Token::Word("strcmp_cpuid_str") => return self.query(Symbol::CpuIdIs),
            Token::Word(name) if !is_keyword(name) => {
                self.builder.push_symbol(Symbol::Name(unescape(name)))
            }
            Token::Literal(name) => self.builder.push_symbol(Symbol::Literal(name.into())),
            _ => return Err(self.unexpected("a number, a name or '('")),
        };
        self.advance();
        Ok(value)
    }

    /// A function of one name.
    fn query(&mut self, symbol: fn(String) -> Symbol) -> Parsed {
        self.advance();
        self.expect('(')?;
        let Token::Word(name) = self.token else {
            return Err(self.unexpected("a name"));
        };
        self.advance();
        self.expect(')')?;
        Ok(self.builder.push_symbol(symbol(unescape(name))))
    }
}

fn is_nonzero(digit: char) -> bool {
    ('1'..='9').contains(&digit)
}

impl FromStr for Expr {
    type Err = SyntaxError;

    fn from_str(source: &str) -> Result<Self, SyntaxError> {
        let mut grammar = Grammar {
            source,
            rest: source,
            token: Token::End,
            token_start: 0,
            builder: Builder::default(),
        };
        if source.len() > MAX_LENGTH {
            return Err(grammar.error(format!("the formula is longer than {MAX_LENGTH} bytes")));
        }
        grammar.advance();
        grammar.formula()?;
        if grammar.token != Token::End {
            return Err(grammar.unexpected("an operator"));
        }
        Ok(grammar.builder.expr)
    }
}
