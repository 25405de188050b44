//! perf's ways to write an event, and a list of them.

use crate::bundle::Mode;

/// Terms that only matter to sampling, or to how perf shows a count.
const NO_COUNT_TERMS: &str = "period freq name metric-id time call-graph stack-size max-stack nr \
    inherit no-inherit overwrite no-overwrite branch_type percore aux-output aux-action \
    aux-sample-size ratio-to-prev";
/// Likewise, or to how perf schedules events. `H` leaves out a KVM guest, which no worker runs.
const NO_COUNT_MODIFIERS: &str = "pPSDWebXH";

/// The parts of `NAME`, `NAME:k`, `pmu/NAME,term=1/k` or `NAME@term=1@`.
pub(super) struct Spelling<'a> {
    pub head: &'a str,
    pub terms: Option<&'a str>,
    pub modifiers: &'a str,
}

impl<'a> Spelling<'a> {
    pub fn of(text: &'a str) -> Result<Self, String> {
        let parts: Vec<_> = text.split(['/', '@']).map(str::trim).collect();
        let (head, terms, modifiers) = match parts[..] {
            [name] => {
                // A tracepoint's name has a colon of its own, and so has `TYPE:CONFIG`.
                let split = name.rsplit_once(':').filter(|it| are_modifiers(it.1));
                let (name, modifiers) = split.unwrap_or((name, ""));
                (name, None, modifiers)
            }
            [head, terms, modifiers] => (head, Some(terms), modifiers.trim_start_matches(':')),
            _ => return Err(format!("'{text}' is not of the form pmu/term=value,.../")),
        };
        Ok(Self {
            head,
            terms,
            modifiers,
        })
    }
}

/// The mode that some modifiers ask for, if they ask for one.
pub(super) fn mode(modifiers: &str) -> Result<Option<Mode>, String> {
    let has = |letter| modifiers.contains(letter);
    let is_known = |letter| "ukh".contains(letter) || NO_COUNT_MODIFIERS.contains(letter);
    let reason = match (
        modifiers.chars().find(|&it| !is_known(it)),
        has('u'),
        has('k'),
    ) {
        (Some('R'), ..) => "it is a retire latency, which takes sampling; it cannot be counted",
        (Some('G'), ..) => "the modifier 'G' counts in a KVM guest, and a worker runs none",
        (Some('I'), ..) => "the modifier 'I' is not supported: a worker is never the idle task",
        (Some(other), ..) => {
            return Err(format!(
                "the modifier '{other}' is not supported; u and k are"
            ));
        }
        (None, true, true) => return Ok(Some(Mode::Both)),
        _ if has('h') => "the modifier 'h' is only supported with both u and k, which include it",
        (None, true, false) => return Ok(Some(Mode::User)),
        (None, false, true) => return Ok(Some(Mode::Kernel)),
        (None, false, false) => return Ok(None),
    };
    Err(reason.into())
}

/// Whether any event of a list has the modifier `H`.
pub(crate) fn leaves_out_guests(text: &str) -> bool {
    let has_it = |it: &Listed| Spelling::of(&it.name).is_ok_and(|it| it.modifiers.contains('H'));
    list(text).is_ok_and(|events| events.iter().any(has_it))
}

fn are_modifiers(text: &str) -> bool {
    (text.chars()).all(|letter| "ukhGIR".contains(letter) || NO_COUNT_MODIFIERS.contains(letter))
}

pub(super) fn changes_no_count(term: &str) -> bool {
    let name = term.split('=').next().unwrap_or(term).trim();
    (NO_COUNT_TERMS.split(' ')).any(|it| it.eq_ignore_ascii_case(name))
}

/// One event of a list.
pub(super) struct Listed {
    /// With its group's modifiers.
    pub name: String,
    /// What its `name=` term says.
    pub label: Option<String>,
    /// The same for all in one pair of braces.
    pub group: Option<usize>,
}

/// The events of a list such as `{cycles,instructions}:u,cpu/event=0x3c,name=clocks/`.
pub(super) fn list(text: &str) -> Result<Vec<Listed>, String> {
    let is_separator = |c: &char| ",{}".contains(*c);
    let (mut is_in_terms, mut is_quoted) = (false, false);
    let pieces = text.split_inclusive(|c| {
        is_quoted ^= c == '\'';
        is_in_terms ^= !is_quoted && (c == '/' || c == '@');
        is_separator(&c) && !is_in_terms && !is_quoted
    });
    let (mut events, mut open, mut closed) = (Vec::<Listed>::new(), None, None::<usize>);
    for piece in pieces {
        let separator = piece.chars().last().filter(is_separator);
        let name = piece[..piece.len() - usize::from(separator.is_some())].trim();
        if let Some(first) = closed.take() {
            let modifiers = name.strip_prefix(':').unwrap_or(name).trim();
            if !are_modifiers(modifiers) || separator == Some('{') {
                return Err(format!(
                    "only modifiers and a comma may follow a '}}', not '{piece}'"
                ));
            }
            events[first..]
                .iter_mut()
                .for_each(|it| it.add_modifiers(modifiers));
        } else if !name.is_empty() && separator != Some('{') {
            // What stands before a brace only names the group.
            events.push(Listed::new(name, open));
        }
        match (separator, open) {
            (Some('{'), None) => open = Some(events.len()),
            (Some('{'), Some(_)) => return Err("groups in braces cannot nest".into()),
            (Some('}'), None) => return Err("a '}' has no '{' before it".into()),
            (Some('}'), Some(_)) => closed = open.take(),
            _ => {}
        }
    }
    match open {
        Some(_) => Err("a '{' has no '}' after it".into()),
        None => Ok(events),
    }
}

impl Listed {
    fn new(text: &str, group: Option<usize>) -> Self {
        // A quoted label may hold any sign, so the rest is read without it.
        let quoted =
            (text.split_once("name='")).and_then(|(a, rest)| Some((a, rest.split_once('\'')?)));
        let (name, label) = match quoted {
            Some((before, (label, after))) => ([before, after].concat(), Some(label)),
            None => {
                let terms = Spelling::of(text).ok().and_then(|it| it.terms);
                let mut terms = terms.unwrap_or_default().split(',');
                (
                    text.into(),
                    terms.find_map(|it| it.trim().strip_prefix("name=")),
                )
            }
        };
        let label = label.map(String::from);
        Self { name, label, group }
    }

    fn add_modifiers(&mut self, modifiers: &str) {
        let is_bare = Spelling::of(&self.name).is_ok_and(|it| it.head == self.name);
        if is_bare && !modifiers.is_empty() {
            self.name.push(':');
        }
        self.name += modifiers;
    }
}
