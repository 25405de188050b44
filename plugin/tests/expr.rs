//! The expression language, against the rules of perf's grammar.

use perfmon_plugin::internal::expr::{ExpandError, Expr, MAX_NESTING, Replacement, Symbol};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// `x` is 3, `y` is 4, and `huge` is infinite. Any other name is unknown.
fn input(symbol: &Symbol) -> f64 {
    match symbol.to_string().as_str() {
        "x" => 3.0,
        "y" => 4.0,
        "huge" => f64::INFINITY,
        _ => f64::NAN,
    }
}

fn value(text: &str) -> Option<f64> {
    text.parse::<Expr>().expect(text).evaluate(input)
}

#[test]
fn gives_the_values_that_perf_does() {
    const NAN: f64 = f64::NAN;
    for (text, expected) in [
        ("1 + 2 * 3 - 4 / 8", 6.5),
        ("10 - 3 - 2", 5.0),
        ("--x * -y", -12.0),
        ("5. + .5 + 1e2 + 25e-1", 108.0),
        ("3 > 2 > 1", 0.0),
        ("x > 2 & y < 2 | 0", 0.0),
        ("1 | 0 ^ 1", 1.0),
        ("1 ^ 1 & 0", 1.0),
        ("2 | 4", 1.0),
        ("1 if 0 else 2 if 0 else 3", 3.0),
        ("1 + 1 if x > y else 7", 7.0),
        ("1 if NaN else 2", 1.0),
        ("-7.9 % 4.2", -3.0),
        ("x / 0", NAN),
        ("d_ratio(NaN, 0)", 0.0),
        ("d_ratio(x, y)", 0.75),
        ("unknown < 1", NAN),
        ("max(NaN, 0)", 0.0),
        ("max(0, NaN)", NAN),
        ("min(NaN, 2)", 2.0),
        ("NaN | 1", 1.0),
        ("NaN & 0", 0.0),
        ("NaN | 0", NAN),
        ("NaN ^ 1", NAN),
        ("huge | 0", f64::INFINITY),
        ("1 & huge", f64::INFINITY),
        ("huge & huge", NAN),
        ("1E3", NAN),
        ("\tx\r\n+\u{a0}y ", 7.0),
    ] {
        let found = value(text).expect(text);
        assert!(
            found == expected || (found.is_nan() && expected.is_nan()),
            "{text} gave {found}"
        );
    }
    assert_eq!(value("1 if 1 else x % 0"), None);
    assert_eq!(value("x % 0.5"), None);
}

#[test]
fn reads_names_as_perf_does() {
    let text = r"cpu@A.B\,cmask\=1@k + 2nd\-level + #SMT_on-1 + has_event(a\-b) + 1e+3 + maxi";
    let expr: Expr = text.parse().unwrap();
    let names: Vec<_> = expr.symbols().iter().map(Symbol::to_string).collect();
    let expected = "cpu@A.B,cmask=1@k 2nd-level #SMT_on-1 has_event(a-b) 1e maxi";
    assert_eq!(names.join(" "), expected);
}

#[test]
fn says_where_a_formula_is_broken() {
    for (text, position) in [
        ("", 1),
        ("x +", 4),
        ("(x", 3),
        ("x y", 3),
        ("2 >= 1", 4),
        ("+1", 1),
        ("1 if x", 7),
        ("min(1 if x else 2, 3)", 7),
        ("x * 1e999", 5),
        ("has_event(1)", 11),
        ("x × y", 3),
    ] {
        let error = text.parse::<Expr>().unwrap_err();
        assert_eq!(error.position, position, "{text}: {error}");
    }
}

#[test]
fn the_deepest_formula_fits_a_small_stack() {
    let nested = |depth: usize| format!("{}x{}", "(".repeat(depth), ")".repeat(depth));
    let on_small_stack = move || {
        assert!(nested(MAX_NESTING + 1).parse::<Expr>().is_err());
        assert_eq!(value(&("-".repeat(60_000) + "x")), Some(3.0));
        assert_eq!(value(&("1+".repeat(30_000) + "1")), Some(30_001.0));
        let chain = |length: usize| {
            let expr: Expr = "m1".parse().unwrap();
            expr.expand(|symbol| match symbol.to_string()[1..].parse::<usize>() {
                Ok(last) if last == length => Replacement::Formula(nested(MAX_NESTING)),
                Ok(n) => Replacement::Formula(format!("m{0} + m{0}", n + 1)),
                Err(_) => Replacement::Keep,
            })
        };
        let doubled = chain(MAX_NESTING).unwrap().evaluate(input);
        assert_eq!(doubled, Some(3.0 * 2f64.powi(127)));
        assert_eq!(chain(MAX_NESTING + 1), Err(ExpandError::TooLarge));
    };
    let thread = std::thread::Builder::new().stack_size(256 << 10);
    thread.spawn(on_small_stack).unwrap().join().unwrap();
}

/// A sum of products with no parentheses, and its value worked out term by term.
fn polynomial() -> impl Strategy<Value = (String, f64)> {
    let term = (any::<bool>(), prop::collection::vec(0..50u32, 1..4));
    prop::collection::vec(term, 1..8).prop_map(|terms| {
        let (mut text, mut sum) = (String::from("0"), 0.0);
        for (is_negative, factors) in terms {
            let product = f64::from(factors.iter().product::<u32>());
            let factors: Vec<_> = factors.iter().map(u32::to_string).collect();
            text += &format!(
                " {} {}",
                ["+", "-"][usize::from(is_negative)],
                factors.join("*")
            );
            sum += if is_negative { -product } else { product };
        }
        (text, sum)
    })
}

fn well_formed() -> impl Strategy<Value = String> {
    "x|y|huge|other|NaN|0|1|2\\.5".prop_recursive(5, 40, 3, |inner| {
        let parts = (inner.clone(), inner.clone(), inner, "[-+*/<>|&^]", 0..4);
        parts.prop_map(|(a, b, c, sign, form)| match form {
            0 => format!("({a} if {b} else {c})"),
            1 => format!("d_ratio({a}, max({b}, -{c}))"),
            _ => format!("{a} {sign} {b}"),
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(500)
    })]

    #[test]
    fn arithmetic_keeps_its_precedence((text, sum) in polynomial()) {
        prop_assert_eq!(value(&text), Some(sum));
    }

    #[test]
    fn folding_constants_keeps_the_value(text in well_formed()) {
        let expr: Expr = text.parse().unwrap();
        let folded = expr.expand(|symbol| Replacement::Constant(input(symbol))).unwrap();
        prop_assert!(folded.symbols().is_empty());
        let [before, after] = [expr, folded].map(|e| format!("{:?}", e.evaluate(input)));
        prop_assert_eq!(before, after);
    }

    #[test]
    fn any_text_parses_or_gets_a_position_within_it(
        text in r"([-+*/%<>|&^(),#\\@?.=é ]|if|else|min|has_event|1e|x|0|9){0,24}"
    ) {
        match text.parse::<Expr>() {
            Ok(expr) => prop_assert!(text.contains('%') || expr.evaluate(input).is_some()),
            Err(error) => prop_assert!((1..=text.chars().count() + 1).contains(&error.position)),
        }
    }
}
