//! Reading the reasons off a dry sweep.

use std::collections::{HashMap, HashSet};

use gradwright_autodiff::__internal::{Field, OpInfo, PASSED_OVER, Source, Trace};
use gradwright_autodiff::Param;

use super::{OpSite, Reason};
use crate::module_tree::{ModuleTree, is_within};

/// Ops that return values and indices. Where the values go unused, they act as a cut.
const WITH_INDICES: [&str; 4] = ["max", "min", "topk", "bottomk"];

pub(super) struct Analysis<'a> {
    trace: &'a Trace,
    layout: &'a ModuleTree,
    /// The ids of the parameters that get a gradient.
    trained: HashSet<u64>,
    /// Those that would, but for the routes.
    reached: HashSet<u64>,
    /// The ops that read each parameter, by its id.
    param_readers: HashMap<u64, Vec<&'a OpInfo>>,
    /// The ops that read each activation, by its serial number.
    value_readers: HashMap<u32, Vec<&'a OpInfo>>,
    /// The names of the model's parameters that were read.
    read: Vec<&'a str>,
    /// The types of the modules that hold those.
    busy_types: HashSet<&'static str>,
}

impl<'a> Analysis<'a> {
    pub fn new(trace: &'a Trace, layout: &'a ModuleTree, params: &'a [(String, &Param)]) -> Self {
        let mut param_readers = HashMap::<_, Vec<_>>::new();
        let mut value_readers = HashMap::<_, Vec<_>>::new();
        for op in &trace.ops {
            for source in &op.sources {
                let readers = match source {
                    Source::Constant => continue,
                    Source::Param { id, .. } => param_readers.entry(*id).or_default(),
                    Source::Activation(value) => value_readers.entry(value.serial).or_default(),
                };
                readers.push(&op.info);
            }
        }
        let read = params.iter().filter(|(_, param)| param_readers.contains_key(&param.id()));
        let read: Vec<&str> = read.map(|(name, _)| name.as_str()).collect();
        let holders = read.iter().flat_map(|name| layout.fields_to(name));
        Self {
            trace,
            layout,
            trained: trace.trained().into_iter().collect(),
            reached: trace.losses.iter().flat_map(|(loss, _)| trace.reached_from(*loss)).collect(),
            busy_types: holders.map(|field| field.owner).collect(),
            read,
            param_readers,
            value_readers,
        }
    }

    pub fn reason(&self, name: &str, param: &Param) -> Option<Reason> {
        let id = param.id();
        if self.trained.contains(&id) {
            return None;
        }
        let readers = self.param_readers.get(&id);
        if readers.is_some_and(|readers| readers.iter().all(|op| op.name == PASSED_OVER)) {
            return Some(Reason::NoToken);
        }
        if let Some(home) = param.elsewhere().filter(|home| home.is_expert && !param.is_frozen()) {
            return Some(Reason::OnAnotherRank { rank: home.rank });
        }
        Some(match readers {
            Some(_) if self.reached.contains(&id) => Reason::RoutedAway,
            Some(readers) => self.dead_end(readers),
            None if param.is_frozen() => Reason::Frozen,
            None => self.untaken_branch(name).unwrap_or(Reason::NeverRead),
        })
    }

    /// Follows a parameter forwards from its readers, to where each path stops.
    fn dead_end(&self, readers: &[&'a OpInfo]) -> Reason {
        let (mut open, mut seen, mut ends) = (readers.to_vec(), HashSet::new(), Vec::new());
        while let Some(op) = open.pop() {
            if seen.insert(op.value.serial) {
                match self.value_readers.get(&op.value.serial) {
                    Some(next) => open.extend(next),
                    None => ends.push(op),
                }
            }
        }
        ends.sort_by_key(|op| op.value.serial);
        let mut cuts = Vec::new();
        for op in ends.iter().filter(|op| !op.passes_gradient || WITH_INDICES.contains(&op.name)) {
            if !cuts.contains(&OpSite::of(op)) {
                cuts.push(OpSite::of(op));
            }
        }
        match ends.last() {
            Some(last) if cuts.is_empty() => Reason::Unused(OpSite::of(last)),
            _ => Reason::Cut(cuts),
        }
    }

    /// A sweep tells which types' methods ran, and not on which instance. So this starts at the
    /// innermost module known to have run, and goes inwards until a method's run may well
    /// have been another instance's.
    fn untaken_branch(&self, name: &str) -> Option<Reason> {
        let fields = self.layout.fields_to(name);
        let start = fields.iter().rposition(|field| self.owner_ran(field)).unwrap_or(0);
        let (mut reason, mut outer) = (None, None);
        for &field in &fields[start..] {
            if outer.is_some_and(|outer| !self.was_called(outer) && self.has_busy_twin(field)) {
                break;
            }
            (reason, outer) = (self.conditional_read(field).or(reason), Some(field));
        }
        reason
    }

    fn owner_ran(&self, field: &Field) -> bool {
        self.trace.functions.iter().any(|(_, owner)| *owner == field.owner)
            && self.read.iter().any(|name| is_within(name, &field.module))
    }

    /// Whether a module of the type that owns `field` has read a parameter.
    fn has_busy_twin(&self, field: &Field) -> bool {
        self.busy_types.contains(field.owner)
    }

    fn was_called(&self, field: &Field) -> bool {
        let receiver = format!(".{}.", field.ident);
        let mut calls = self.trace.ops.iter().flat_map(|op| &op.calls);
        calls.any(|(_, site)| site.text.contains(&receiver))
    }

    fn conditional_read(&self, field: &Field) -> Option<Reason> {
        let mut methods = self.trace.functions.iter().filter(|(_, owner)| *owner == field.owner);
        methods.find_map(|(method, _)| {
            let mut fields = method.conditional_fields.iter();
            let &(field, line) = fields.find(|(ident, _)| *ident == field.ident)?;
            Some(Reason::BranchNotTaken { field, file: method.site.file, line })
        })
    }
}
