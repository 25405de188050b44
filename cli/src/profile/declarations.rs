//! Where a function is declared, and in which namespaces and classes. An instance only refers to that.

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use gimli::{
    AttributeValue, DebuggingInformationEntry, Dwarf, Unit, UnitHeader, UnitOffset, UnitRef,
    constants,
};

use super::binary::Section;
use super::sources;

/// An inlined instance refers to an abstract one, and that to a declaration.
const MOST_HOPS: usize = 8;

type Entry = DebuggingInformationEntry<Section>;

#[derive(Clone, Default)]
pub struct Declaration {
    /// As in `acl/node.c:40`.
    pub origin: Option<String>,
    /// What to put before a C++ name that the compiler has given bare, as in `flows::Table::`.
    pub scope: String,
}

/// Keeps the units that entries have referred to. A file's sections tell it from another.
#[derive(Default)]
pub struct Declarations {
    headers: HashMap<usize, Vec<UnitHeader<Section>>>,
    units: HashMap<(usize, usize), Rc<Unit<Section>>>,
    /// For each unit: each function or scope within another, and that other.
    parents: HashMap<(usize, usize), HashMap<UnitOffset, UnitOffset>>,
}

pub fn text(bytes: &Section) -> String {
    String::from_utf8_lossy(bytes.bytes()).into_owned()
}

fn identity(dwarf: &Dwarf<Section>) -> usize {
    std::ptr::from_ref(dwarf).addr()
}

fn name_of(unit: UnitRef<Section>, entry: &Entry) -> Option<String> {
    Some(text(
        &unit
            .attr_string(entry.attr_value(constants::DW_AT_name)?)
            .ok()?,
    ))
}

impl Declarations {
    pub fn of(&mut self, first: UnitRef<Section>, mut offset: UnitOffset) -> Declaration {
        let (mut dwarf, mut other) = (first.dwarf, None::<Rc<Unit<Section>>>);
        let (mut file, mut line, mut scope, mut is_bare) =
            (None, None, String::new(), is_cpp(first));
        for _ in 0..MOST_HOPS {
            let held = other.clone();
            let unit = UnitRef::new(dwarf, held.as_deref().unwrap_or(first.unit));
            let Ok(entry) = unit.entry(offset) else { break };
            let number = |name| entry.attr(name).and_then(|value| value.udata_value());
            file = file.or_else(|| file_name(unit, number(constants::DW_AT_decl_file)?));
            line = line.or(number(constants::DW_AT_decl_line));
            is_bare &= [
                constants::DW_AT_linkage_name,
                constants::DW_AT_MIPS_linkage_name,
            ]
            .iter()
            .all(|&name| entry.attr(name).is_none());
            let link = entry
                .attr_value(constants::DW_AT_abstract_origin)
                .or(entry.attr_value(constants::DW_AT_specification));
            let far = match link {
                Some(AttributeValue::UnitRef(near)) => {
                    offset = near;
                    continue;
                }
                Some(AttributeValue::DebugInfoRef(far)) => Some((dwarf, far)),
                Some(AttributeValue::DebugInfoRefSup(far)) => dwarf.sup().zip(Some(far)),
                _ => {
                    if is_bare {
                        scope = self.scope(unit, offset);
                    }
                    None
                }
            };
            let Some((holder, (unit, near))) =
                far.and_then(|(holder, far)| Some((holder, self.unit_at(holder, far)?)))
            else {
                break;
            };
            (dwarf, other, offset) = (holder, Some(unit), near);
        }
        Declaration {
            origin: file.zip(line).map(|(file, line)| format!("{file}:{line}")),
            scope,
        }
    }

    fn unit_at(
        &mut self,
        dwarf: &Dwarf<Section>,
        far: gimli::DebugInfoOffset,
    ) -> Option<(Rc<Unit<Section>>, UnitOffset)> {
        let headers = self.headers.entry(identity(dwarf)).or_insert_with(|| {
            let mut all = dwarf.units();
            std::iter::from_fn(|| all.next().ok()?).collect()
        });
        let header =
            headers[..headers.partition_point(|header| header.offset().0 <= far.0)].last()?;
        let key = (identity(dwarf), header.offset().0);
        let unit = match self.units.get(&key) {
            Some(unit) => unit.clone(),
            None => Rc::new(dwarf.unit(header.clone()).ok()?),
        };
        self.units.insert(key, unit.clone());
        Some((unit, far.to_unit_offset(header)?))
    }

    fn scope(&mut self, unit: UnitRef<Section>, mut offset: UnitOffset) -> String {
        let parents = self
            .parents
            .entry((identity(unit.dwarf), unit.header.offset().0));
        let (parents, mut scope) = (parents.or_insert_with(|| read_parents(unit)), String::new());
        while let Some(entry) = parents
            .get(&offset)
            .and_then(|&parent| unit.entry(parent).ok())
        {
            let name = name_of(unit, &entry).or(match entry.tag() {
                constants::DW_TAG_namespace => Some("(anonymous namespace)".into()),
                constants::DW_TAG_subprogram => None,
                _ => Some("{unnamed}".into()),
            });
            scope.insert_str(0, &name.map(|name| name + "::").unwrap_or_default());
            offset = entry.offset();
        }
        scope
    }
}

fn is_cpp(unit: UnitRef<Section>) -> bool {
    let root = unit.entry(unit.header.root_offset()).ok();
    let language = root.and_then(|root| root.attr_value(constants::DW_AT_language));
    matches!(language, Some(AttributeValue::Language(language)) if language.static_string().is_some_and(|name| name.contains("C_plus_plus")))
}

fn read_parents(unit: UnitRef<Section>) -> HashMap<UnitOffset, UnitOffset> {
    use constants::{
        DW_TAG_class_type, DW_TAG_namespace, DW_TAG_structure_type, DW_TAG_subprogram,
        DW_TAG_union_type,
    };
    let (mut parents, mut open, mut entries) = (
        HashMap::new(),
        Vec::<(isize, UnitOffset)>::new(),
        unit.entries(),
    );
    while let Ok(Some(entry)) = entries.next_dfs() {
        open.truncate(open.partition_point(|&(depth, _)| depth < entry.depth()));
        if [
            DW_TAG_namespace,
            DW_TAG_class_type,
            DW_TAG_structure_type,
            DW_TAG_union_type,
            DW_TAG_subprogram,
        ]
        .contains(&entry.tag())
        {
            parents.extend(open.last().map(|&(_, parent)| (entry.offset(), parent)));
            open.push((entry.depth(), entry.offset()));
        }
    }
    parents
}

/// With its own folder only, since units reach one header by different ways.
fn file_name(unit: UnitRef<Section>, index: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    let parts = file
        .directory(header)
        .into_iter()
        .chain([file.path_name()])
        .filter_map(|part| unit.attr_string(part).ok());
    let path = PathBuf::from_iter(
        unit.comp_dir
            .clone()
            .into_iter()
            .chain(parts)
            .map(|part| text(&part)),
    );
    let names = sources::names(&path);
    let last_two = PathBuf::from_iter(&names[names.len().saturating_sub(2)..]);
    Some(last_two.to_string_lossy().into())
}
