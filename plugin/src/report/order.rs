//! What `sort` and `top` rank the rows by.

use super::{Report, Row};
use crate::error::{Code, Error};
use crate::text;

#[derive(Clone, Copy)]
pub(super) enum Order {
    Calls,
    Packets,
    Column(usize),
}

impl Order {
    /// A row with no value comes last.
    pub fn key(self, row: &Row) -> f64 {
        match self {
            Self::Calls => row.calls as f64,
            Self::Packets => row.packets as f64,
            Self::Column(column) => row.value(column).unwrap_or(f64::NEG_INFINITY),
        }
    }
}

impl Report {
    pub(super) fn order(&self) -> Result<Option<Order>, Error> {
        let Some(typed) = &self.query.sort else {
            // `top` alone ranks by the first column that is more than a count.
            let counts = ["calls", "packets", "packets_per_call", "run_time"];
            let first = (self.columns.iter()).position(|c| !counts.contains(&c.name.as_str()));
            return Ok(self
                .query
                .top
                .map(|_| first.map_or(Order::Packets, Order::Column)));
        };
        let typed = typed.to_lowercase();
        let columns = (0..).map(Order::Column).zip(&self.columns);
        let mut choices: Vec<_> = columns.map(|(o, c)| (o, &*c.name, &*c.header)).collect();
        for (order, name) in [(Order::Calls, "calls"), (Order::Packets, "packets")] {
            if self.column(name).is_none() {
                choices.push((order, name, name));
            }
        }
        let is_named = |name: &str| name.to_lowercase() == typed;
        let exact = (choices.iter().find(|choice| is_named(choice.1)))
            .or(choices.iter().find(|choice| is_named(choice.2)));
        let starting = choices
            .iter()
            .filter(|c| c.1.to_lowercase().starts_with(&typed));
        match (exact, starting.collect::<Vec<_>>().as_slice()) {
            (Some(choice), _) | (None, &[choice]) => Ok(Some(choice.0)),
            _ => {
                let names = text::some_of(choices.iter().map(|choice| choice.1));
                let message = format!("cannot sort by '{typed}'; name one of: {names}");
                Err(Error::new(Code::Invalid, text::printable(&message)))
            }
        }
    }
}
