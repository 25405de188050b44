//! Parses, expands and evaluates any text. `a`, `b` and so on refer to the parts between semicolons.
#![no_main]

use perfmon_plugin::internal::expr::{Expr, Replacement, Symbol};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let parts: Vec<_> = text.split(';').collect();
    let expr = match parts[0].parse::<Expr>() {
        Ok(expr) => expr,
        Err(error) => return assert!(error.position <= parts[0].chars().count() + 1),
    };
    let input = |symbol: &Symbol| symbol.to_string().len() as f64 - 2.0;
    if let Some(value) = expr.evaluate(input) {
        let folded = expr.expand(|symbol| Replacement::Constant(input(symbol)));
        let after = folded.ok().and_then(|folded| folded.evaluate(input));
        assert!(after.is_some_and(|after| after == value || (after.is_nan() && value.is_nan())));
    }
    let expanded = expr.expand(|symbol| match symbol.to_string().as_bytes() {
        &[letter @ b'a'..=b'z'] => (parts.get(usize::from(letter - b'a')))
            .map_or(Replacement::Keep, |&part| Replacement::Formula(part.into())),
        _ => Replacement::Keep,
    });
    if let Ok(expanded) = expanded {
        expanded.evaluate(input);
    }
});
