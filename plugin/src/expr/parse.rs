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
    depth: usize,
    builder: Builder,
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

    /// `A if C else B`, which chains to the right.
    fn conditional(&mut self) -> Parsed {
        let mut branches = Vec::new();
        let mut value = self.infix()?;
        while self.accept(Token::Word("if")) {
            branches.push((value, self.infix()?));
            if !self.accept(Token::Word("else")) {
                return Err(self.unexpected("'else'"));
            }
            value = self.infix()?;
        }
        for (then, condition) in branches.into_iter().rev() {
            value = self.builder.push(Step::If {
                then,
                condition,
                otherwise: value,
            });
        }
        Ok(value)
    }

    /// Operators wait on a list, so that only parentheses use the stack, which is small in VPP.
    fn infix(&mut self) -> Parsed {
        let mut waiting: Vec<(usize, Operator, u8)> = Vec::new();
        loop {
            let mut value = self.signed()?;
            let following = match self.token {
                Token::Sign(sign) => Operator::infix(sign),
                _ => None,
            };
            let floor = following.map_or(0, |(_, strength)| strength);
            while let Some((left, operator, _)) = waiting.pop_if(|waiting| waiting.2 >= floor) {
                value = self.builder.push(Step::Binary(operator, left, value));
            }
            let Some((operator, strength)) = following else {
                return Ok(value);
            };
            waiting.push((value, operator, strength));
            self.advance();
        }
    }

    fn signed(&mut self) -> Parsed {
        let mut negative = false;
        while self.accept(Token::Sign('-')) {
            negative = !negative;
        }
        let value = match self.token {
            Token::Sign('(') => self.nested(None),
            Token::Word("min") => self.nested(Some(Operator::Min)),
            Token::Word("max") => self.nested(Some(Operator::Max)),
            Token::Word("d_ratio") => self.nested(Some(Operator::Ratio)),
            _ => self.leaf(),
        }?;
        Ok(if negative {
            self.builder.push(Step::Negate(value))
        } else {
            value
        })
    }

    /// Parentheses, or a function of two values.
    fn nested(&mut self, function: Option<Operator>) -> Parsed {
        if self.depth == MAX_NESTING {
            return Err(self.error(format!("parentheses nest deeper than {MAX_NESTING}")));
        }
        self.depth += 1;
        self.advance();
        let value = match function {
            None => self.conditional()?,
            Some(operator) => {
                self.expect('(')?;
                let left = self.infix()?;
                self.expect(',')?;
                let right = self.infix()?;
                self.builder.push(Step::Binary(operator, left, right))
            }
        };
        self.expect(')')?;
        self.depth -= 1;
        Ok(value)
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
            depth: 0,
            builder: Builder::default(),
        };
        if source.len() > MAX_LENGTH {
            return Err(grammar.error(format!("the formula is longer than {MAX_LENGTH} bytes")));
        }
        grammar.advance();
        grammar.conditional()?;
        if grammar.token != Token::End {
            return Err(grammar.unexpected("an operator"));
        }
        Ok(grammar.builder.expr)
    }
}
