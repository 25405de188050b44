//! Gives different functions of the same name names that tell them apart.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use perfmon_cli::recording::profile::{Frame, Profile, file_name};

/// Ways to shorten an origin, from the shortest on: the file, that and its line, and all of it.
const FORMS: [fn(&str) -> &str; 3] = [
    |origin| file_name(origin).split(':').next().unwrap_or(origin),
    file_name,
    |origin| origin,
];

/// Profiles that are compared must get the same names. A line may move between two builds, so only
/// functions within one profile count as different.
pub fn tell_apart<'a>(profiles: impl IntoIterator<Item = &'a mut Profile>) {
    let profiles = Vec::from_iter(profiles);
    let mut forms = HashMap::<String, usize>::new();
    let all = Vec::from_iter(profiles.iter().map(|profile| origins(profile)));
    for functions in &all {
        for (&name, origins) in functions.iter().filter(|(_, origins)| origins.len() > 1) {
            let is_enough = |form: &fn(&str) -> &str| {
                BTreeSet::from_iter(origins.iter().map(|origin| form(origin))).len()
                    == origins.len()
            };
            let form = forms.entry(name.into()).or_default();
            *form = FORMS.iter().position(is_enough).unwrap_or(0).max(*form);
        }
    }
    // If a rebuild has changed what tells them apart, they can only be compared together.
    forms.retain(|name, form| {
        let sets = all.iter().filter_map(|origins| origins.get(&**name));
        let sets =
            Vec::from_iter(sets.map(|origins| {
                BTreeSet::from_iter(origins.iter().map(|origin| FORMS[*form](origin)))
            }));
        sets.iter()
            .any(|largest| sets.iter().all(|set| set.is_subset(largest)))
    });
    let rename = |frame: &mut Frame| {
        if let Some((form, origin)) = forms.get(&frame.function).zip(frame.origin.take()) {
            frame.function += &format!(" ({})", FORMS[*form](&origin));
        }
    };
    for profile in profiles {
        profile
            .calls
            .iter_mut()
            .for_each(|call| rename(&mut call.frame));
        for site in &mut profile.sites {
            if site
                .code
                .frames
                .iter()
                .any(|frame| forms.contains_key(&frame.function))
            {
                Arc::make_mut(&mut site.code)
                    .frames
                    .iter_mut()
                    .for_each(rename);
            }
        }
    }
}

/// By the functions' names.
fn origins(profile: &Profile) -> HashMap<&str, BTreeSet<&str>> {
    let mut origins = HashMap::<_, BTreeSet<_>>::new();
    let own = profile.sites.iter().flat_map(|site| &site.code.frames);
    for frame in own.chain(profile.calls.iter().map(|call| &call.frame)) {
        origins
            .entry(&*frame.function)
            .or_default()
            .extend(frame.origin.as_deref());
    }
    origins
}

#[cfg(test)]
mod tests {
    use perfmon_cli::recording::profile::Call;

    use super::*;

    /// The names that each profile's functions `lookup` get, from their origins.
    fn names(sides: [&[&str]; 2]) -> [String; 2] {
        let mut profiles = sides.map(|origins| {
            let calls = origins.iter().map(|&origin| Call {
                frame: Frame {
                    function: "lookup".into(),
                    origin: Some(origin.into()),
                    ..Frame::default()
                },
                is_inlined: false,
                is_runtime: false,
            });
            Profile {
                calls: calls.collect(),
                ..Profile::default()
            }
        });
        tell_apart(&mut profiles);
        profiles.map(|profile| {
            Vec::from_iter(profile.calls.into_iter().map(|call| call.frame.function)).join(" ")
        })
    }

    #[test]
    fn a_rebuild_renames_no_function() {
        assert_eq!(names([&["x/a.c:1"], &["x/a.c:7"]]), ["lookup"; 2]);
        assert_eq!(
            names([&["x/a.c:1"], &["x/a.c:7", "x/b.c:1"]]),
            ["lookup (a.c)", "lookup (a.c) lookup (b.c)"]
        );
        assert_eq!(
            names([&["a.so:0x10", "a.so:0x20"], &["a.so:0x18", "a.so:0x28"]]),
            ["lookup lookup"; 2]
        );
    }
}
