//! A profile as a tree: each node, and under each function those that it calls.

use std::collections::HashMap;

use perfmon_cli::recording::profile::{Call, Frame, Profile, Site, Sums};

/// What stands for the node of a sample that is in none.
/// What stands for callers that are missing.
pub const CUT: &str = "(cut short)";

/// Which source lines a stack shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lines {
    None,
    /// That of the sample, as if it were a further call.
    Last,
    /// That of each call too.
    All,
}

impl Lines {
    pub fn all_if(is_wanted: bool) -> Self {
        if is_wanted { Self::All } else { Self::None }
    }
}

/// One level of a stack.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Level {
    pub name: String,
    /// The line that calls it.
    pub called_at: Option<String>,
}

/// From below the node to the sample.
pub fn levels(profile: &Profile, site: &Site, lines: Lines) -> Vec<Level> {
    let plain = |name: &str| Level {
        name: name.into(),
        called_at: None,
    };
    let mut levels = Vec::from_iter(site.is_cut.then(|| plain(CUT)));
    let mut caller = None::<&Frame>;
    for Call {
        frame, is_inlined, ..
    } in profile.stack_of(site)
    {
        // A compiler may split a function, and inline one part in the other.
        let is_a_part =
            *is_inlined && caller.is_some_and(|caller| caller.function == frame.function);
        if !frame.function.is_empty() && !is_a_part {
            let called_at = caller
                .filter(|_| lines == Lines::All)
                .and_then(Frame::place);
            levels.push(Level {
                name: frame.function.clone(),
                called_at,
            });
        }
        caller = Some(frame);
    }
    if lines != Lines::None {
        levels.extend(caller.and_then(Frame::place).map(|place| plain(&place)));
    }
    levels
}

#[derive(Default)]
pub struct Branch {
    /// With all that it calls.
    pub sums: Sums,
    /// Without that.
    pub own: Sums,
    children: HashMap<Level, Branch>,
}

impl Branch {
    pub fn of_node(profile: &Profile, node: Option<&str>, lines: Lines) -> Self {
        let mut root = Self::default();
        for site in profile.sites_of(node) {
            root.sums.add(site.sums);
            let mut branch = &mut root;
            for level in levels(profile, site, lines) {
                branch = branch.children.entry(level).or_default();
                branch.sums.add(site.sums);
            }
            branch.own.add(site.sums);
        }
        root
    }

    /// Those with at least this weight, the heaviest first.
    pub fn children(&self, least: f64) -> Vec<(&Level, &Self)> {
        let mut children = Vec::from_iter(
            self.children
                .iter()
                .filter(|(_, child)| child.sums.weight() >= least),
        );
        children.sort_by(|a, b| {
            b.1.sums
                .weight()
                .total_cmp(&a.1.sums.weight())
                .then(a.0.cmp(b.0))
        });
        children
    }
}
