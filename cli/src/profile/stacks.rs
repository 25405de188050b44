//! Names a sample's callers, and leaves out those above its node.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use perfmon_cli::recording::profile::{Call, DEEPEST_STACK};
use perfmon_plugin::internal::snapshot::samples::Address;

use super::symbols::Symbols;
use super::unwind::{Callers, End};

/// Each calls a function on a stack of its own: VPP's, for its threads and processes, and the C library's.
const STACK_SWITCHES: [&str; 2] = ["clib_calljmp", "__start_context"];
/// How the hook's functions begin, where it is linked into the host.
const HOOK: [&str; 3] = ["perfmon_plugin::", "<perfmon_plugin::", "perfmon_dispatch_"];

/// A function that an address is in, or that is inlined there.
#[derive(Clone, Copy)]
struct Step {
    /// Its place in [`Stacks::calls`].
    call: u32,
    /// Whether it is perfmon's.
    is_own: bool,
    /// Whether it may also be called from within a node.
    may_be_nested: bool,
    /// Whether it is the function that ends the dispatches, or inlined in that on the way to the end.
    is_dispatcher: bool,
}

pub struct NodeStack {
    /// Places in [`Stacks::calls`], from the outermost on.
    pub calls: Vec<u32>,
    /// Why it does not reach its node.
    pub cut: Option<End>,
}

pub struct Stacks<'a> {
    pub symbols: &'a mut Symbols,
    /// By their functions: what is inlined where each ends a dispatch.
    dispatchers: HashMap<Address, Vec<Vec<Call>>>,
    pub calls: Vec<Call>,
    places: HashMap<Call, u32>,
    steps: HashMap<Address, Rc<[Step]>>,
}

impl<'a> Stacks<'a> {
    pub fn new(symbols: &'a mut Symbols, returns: &BTreeSet<Address>) -> Self {
        let mut dispatchers = HashMap::<_, Vec<_>>::new();
        for call in returns
            .iter()
            .map(|address| Address(address.0.saturating_sub(1)))
        {
            if symbols.file(call).is_some_and(|file| !file.is_own()) {
                dispatchers
                    .entry(symbols.function(call))
                    .or_default()
                    .push(symbols.code(call).calls());
            }
        }
        Self {
            symbols,
            dispatchers,
            calls: Vec::new(),
            places: HashMap::new(),
            steps: HashMap::new(),
        }
    }

    fn place(&mut self, call: Call) -> u32 {
        *self.places.entry(call).or_insert_with_key(|call| {
            self.calls.push(call.clone());
            self.calls.len() as u32 - 1
        })
    }

    fn call(&self, step: Step) -> &Call {
        &self.calls[step.call as usize]
    }

    fn steps(&mut self, address: Address) -> Rc<[Step]> {
        if let Some(steps) = self.steps.get(&address) {
            return steps.clone();
        }
        let calls = self.symbols.code(address).calls();
        let in_common = |end: &Vec<Call>| {
            end.iter()
                .zip(&calls)
                .take_while(|(a, b)| a.frame.function == b.frame.function)
                .count()
        };
        let ends = self.dispatchers.get(&self.symbols.function(address));
        let dispatchers = ends.into_iter().flatten().map(in_common).max().unwrap_or(0);
        let is_own_file = self.symbols.file(address).is_some_and(|file| file.is_own());
        let may_be_nested = self
            .symbols
            .file(address)
            .is_some_and(|file| file.has_stubs());
        let is_own = is_own_file
            || HOOK
                .iter()
                .any(|start| calls[0].frame.function.starts_with(start));
        let steps = calls.into_iter().enumerate().map(|(depth, call)| Step {
            call: self.place(call),
            is_own,
            may_be_nested,
            is_dispatcher: depth < dispatchers,
        });
        let steps = Rc::from_iter(steps);
        self.steps.entry(address).or_insert(steps).clone()
    }

    pub fn of(&mut self, is_in_node: bool, address: Address, callers: &Callers) -> NodeStack {
        let mut steps = Vec::new();
        for &call in callers.calls.iter().rev() {
            let own = self.steps(call);
            // A standard library's inlined layers say nothing of who called.
            steps.extend(own.iter().filter(|&&step| {
                !self.call(step).is_inlined || !self.call(step).frame.is_the_compilers()
            }));
        }
        let innermost = steps.len();
        steps.extend(self.steps(address).iter());

        let switch = steps
            .iter()
            .rposition(|&step| STACK_SWITCHES.contains(&&*self.call(step).frame.function));
        let below = if is_in_node {
            self.node_start(&steps, callers.end == End::ThreadStart)
        } else {
            self.dispatcher_start(&steps)
        };
        let (first, cut) = match (below.max(switch.map(|place| place + 1)), callers.end) {
            (Some(first), _) => (first, None),
            (None, End::ThreadStart) => (self.thread_start(&steps).min(innermost), None),
            (None, End::NoStack) => (0, None),
            (None, end) => (0, Some(end)),
        };
        let least = steps.len().saturating_sub(DEEPEST_STACK);
        let (first, cut) = if first < least {
            (least, Some(End::TooMany))
        } else {
            (first.min(steps.len() - 1), cut)
        };
        // A node's own call of a burst function passes through a stub of ours.
        let hosts = steps
            .iter()
            .rposition(|&step| self.is_the_hosts(step))
            .filter(|_| is_in_node)
            .unwrap_or(0);
        let shown = steps
            .iter()
            .enumerate()
            .skip(first)
            .filter(|&(place, step)| !step.is_own || place > hosts || place == first);
        let mut calls = Vec::from_iter(shown.map(|(_, step)| step.call));
        let mut outermost = Call {
            is_inlined: false,
            ..self.call(steps[first]).clone()
        };
        // The dispatcher stays for the sake of its line, but the node's name stands for it.
        if is_in_node && steps[first].is_dispatcher && calls.len() > 1 {
            (outermost.frame.function, outermost.frame.origin) = (String::new(), None);
        }
        calls[0] = self.place(outermost);
        NodeStack { calls, cut }
    }

    fn is_the_hosts(&self, step: Step) -> bool {
        !step.is_own && !self.call(step).is_runtime
    }

    /// At the host's dispatcher, or below the function of ours that has called the node.
    fn node_start(&self, steps: &[Step], is_whole: bool) -> Option<usize> {
        if !is_whole && steps.iter().any(|step| step.may_be_nested) {
            return None;
        }
        let hosts = steps
            .iter()
            .rposition(|&step| self.is_the_hosts(step))
            .unwrap_or(0);
        let own = steps[..hosts].iter().position(|step| step.is_own);
        let below_own =
            own.map(|own| own + steps[own..].iter().take_while(|step| step.is_own).count());
        let start = below_own.max(steps.iter().rposition(|step| step.is_dispatcher));
        // Our wrapper, just before or after its call.
        start.or_else(|| steps.iter().position(|step| step.is_own))
    }

    fn dispatcher_start(&self, steps: &[Step]) -> Option<usize> {
        steps
            .iter()
            .rposition(|&step| step.is_dispatcher && !self.call(step).is_inlined)
    }

    /// Below what starts every thread.
    fn thread_start(&self, steps: &[Step]) -> usize {
        let starts_threads = |step: &&Step| step.is_own || !self.call(**step).is_the_hosts();
        1 + steps.iter().skip(1).take_while(starts_threads).count()
    }
}
