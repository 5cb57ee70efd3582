//! Which columns hold the id, the vectors and the payload, going by their names.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use crate::LayoutFault;
use crate::context::{Context, Edit};
use crate::error::list;
use crate::json_text::rest_of_path;

/// The column `vectors.image` holds the vectors of the field `image`.
pub const NAMED_PREFIX: &str = "vectors.";
/// The column `sparse.words` holds the vectors of the sparse field `words`, as REST spells them.
pub const SPARSE_PREFIX: &str = "sparse.";
/// What pandas calls an index that has no name, before its level's number.
pub const UNNAMED_INDEX: &str = "__index_level_";
/// The second pair counts only where the first is absent.
pub const VECTOR_NAMES: [[&str; 2]; 2] = [["vector", "embedding"], ["vectors", "embeddings"]];
pub const VECTOR_FLAG: &str = "--vector-column";
const ID_FLAG: &str = "--id-column";

#[derive(Clone, PartialEq, Eq)]
pub enum VectorColumns {
    /// Only where there are named vectors.
    Absent,
    Cell(usize),
    /// One value in each.
    Spread(Vec<usize>),
}

/// A column that is not in the file.
#[derive(Clone)]
pub enum Derived {
    /// The JSON that a `key=value` folder gives every row.
    Partition(String),
    /// What lies at a path in another column.
    Part(usize, String),
}

/// Columns are known by their positions in `names`.
#[derive(Clone)]
pub struct Layout {
    pub context: Arc<Context>,
    /// The file's own columns, and then those of `derived`.
    pub names: Vec<String>,
    pub derived: Vec<Derived>,
    pub id: Option<usize>,
    pub vector: VectorColumns,
    /// The columns of named fields, dense and sparse.
    pub named: Vec<usize>,
    /// Whether a row is a point even if its `vector` is null.
    pub vector_is_optional: bool,
    pub payload: Vec<usize>,
    /// Whether Truenear wrote the file, so that `payload` holds the keys that have no column, and a null is no key.
    pub is_export: bool,
    /// What the options do to a column, at a path that is empty for the whole of it.
    pub edits: Vec<(usize, String, Edit)>,
}

impl Layout {
    /// `vector_is_optional` says that the file is known to hold points that need no default vector.
    pub fn find(
        mut names: Vec<String>,
        context: &Arc<Context>,
        vector_is_optional: bool,
    ) -> Result<Self, LayoutFault> {
        let (options, mut derived) = (&context.options, Vec::new());
        for (name, json) in &context.partitions {
            if !names.contains(name) {
                names.push(name.clone());
                derived.push(Derived::Partition(json.clone()));
            }
        }
        let mut edits = Vec::new();
        for given in [&options.id_column, &options.vector_column].into_iter().flatten() {
            if let [(column, path)] = &locate(&names, given)[..]
                && !path.is_empty()
            {
                names.push(given.clone());
                derived.push(Derived::Part(*column, path.clone()));
                edits.push((*column, path.clone(), Edit::Remove));
            }
        }
        for (_, given, edit) in context.column_flags() {
            edits.extend(locate(&names, given).into_iter().map(|(column, path)| (column, path, edit)));
        }
        let is_skipped = |at: &usize| edits.contains(&(*at, String::new(), Edit::Remove));
        let mut open: Vec<usize> = (0..names.len()).filter(|at| !is_skipped(at)).collect();
        let mut seen = HashSet::new();
        if let Some(&repeated) = open.iter().find(|&&at| !seen.insert(&names[at])) {
            return Err(LayoutFault::Repeated(names[repeated].clone()));
        }
        let columns = Columns { names: &names, open: &open };
        let id = match &options.id_column {
            Some(name) => Some(columns.given(name, ID_FLAG)?),
            None => columns.named(&["id"], ID_FLAG)?,
        };
        open.retain(|&at| Some(at) != id);
        let is_named = |name: &str| name.starts_with(NAMED_PREFIX) || name.starts_with(SPARSE_PREFIX);
        let is_given = options.vector_column.is_some();
        let named: Vec<_> = open.extract_if(.., |at| !is_given && is_named(&names[*at])).collect();
        let vector_is_optional = !is_given && (vector_is_optional || !named.is_empty());
        let columns = Columns { names: &names, open: &open };
        let vector = match &options.vector_column {
            Some(name) => columns.given_vector(name)?,
            None => columns.usual_vector(vector_is_optional)?,
        };
        let taken: HashSet<usize> = vector.columns().iter().copied().collect();
        open.retain(|at| !taken.contains(at));
        let (context, payload, is_export) = (context.clone(), open, false);
        Ok(Self { context, names, derived, id, vector, named, vector_is_optional, payload, is_export, edits })
    }

    /// Refuses an option that names no column, for a file whose columns are all known.
    pub fn checked(self) -> Result<Self, LayoutFault> {
        let unknown = self.context.column_flags().find(|(_, given, _)| locate(&self.names, given).is_empty());
        let missing = unknown.map(|(flag, given, _)| LayoutFault::missing(given, flag, &self.names));
        missing.map_or(Ok(self), Err)
    }

    /// How many of the columns are in the file.
    pub fn stored(&self) -> usize {
        self.names.len() - self.derived.len()
    }

    /// The columns of the file that must be read, ascending.
    pub fn used(&self) -> Vec<usize> {
        let mut used = [self.id.as_slice(), self.vector.columns(), &self.named, &self.payload].concat();
        used.extend(self.derived.iter().filter_map(|derived| match derived {
            Derived::Part(column, _) => Some(column),
            Derived::Partition(_) => None,
        }));
        used.retain(|&column| column < self.stored());
        used.sort_unstable();
        used.dedup();
        used
    }

    pub fn is_text(&self, column: usize) -> bool {
        self.edits.contains(&(column, String::new(), Edit::ToText))
    }
}

impl VectorColumns {
    pub fn columns(&self) -> &[usize] {
        match self {
            Self::Absent => &[],
            Self::Cell(column) => std::slice::from_ref(column),
            Self::Spread(columns) => columns,
        }
    }
}

impl LayoutFault {
    pub(crate) fn missing(name: &str, flag: &'static str, names: &[String]) -> Self {
        Self::Missing { flag, name: name.to_owned(), columns: list(names) }
    }
}

pub fn same_name(a: &str, b: &str) -> bool {
    a.trim().chars().flat_map(char::to_lowercase).eq(b.trim().chars().flat_map(char::to_lowercase))
}

/// Files of parallel lists name them in the plural. A name that an option gives stays as it is.
pub fn singular(mut names: Vec<String>, context: &Context) -> Vec<String> {
    let given = |name: &str| {
        let flags = context.column_flags().map(|(_, given, _)| given);
        flags.chain(context.options.id_column.as_deref()).any(|given| same_name(given, name))
    };
    for name in names.iter_mut().filter(|name| ["ids", "payloads"].contains(&name.as_str()) && !given(name)) {
        name.pop();
    }
    names
}

/// The columns that an option names, or else the one with which its path begins, each with the rest of that path.
fn locate(names: &[String], given: &str) -> Vec<(usize, String)> {
    let whole = (0..names.len()).filter(|&at| same_name(&names[at], given));
    let whole: Vec<_> = whole.map(|at| (at, String::new())).collect();
    if !whole.is_empty() || given.contains("..") {
        return whole;
    }
    let parts =
        names.iter().enumerate().filter_map(|(at, name)| Some((at, rest_of_path(given, name)?.to_owned())));
    parts.min_by_key(|(_, path)| path.len()).into_iter().collect()
}

/// Splits a name such as `dim_12` or `v[12]` into its stem, in lower case, and its number.
fn numbered(name: &str) -> Option<(String, u32)> {
    let name = name.trim_end_matches([']', ')']);
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    Some((bare_stem(stem), name[stem.len()..].parse().ok()?))
}

fn bare_stem(stem: &str) -> String {
    stem.trim_end_matches(['_', '-', '.', ':', ' ', '[', '(']).to_lowercase()
}

/// The columns that have no role yet.
struct Columns<'a> {
    names: &'a [String],
    open: &'a [usize],
}

impl Columns<'_> {
    /// The one column with one of these names. Of several, one that is spelt exactly so wins.
    fn named(&self, wanted: &[&str], flag: &'static str) -> Result<Option<usize>, LayoutFault> {
        let matching = |same: fn(&str, &str) -> bool| -> Vec<usize> {
            let matches = |&at: &usize| wanted.iter().any(|wanted| same(wanted, &self.names[at]));
            self.open.iter().copied().filter(matches).collect()
        };
        let exact = if wanted.len() == 1 { matching(|a, b| a == b) } else { Vec::new() };
        match if exact.is_empty() { matching(same_name) } else { exact }[..] {
            [] => Ok(None),
            [column] => Ok(Some(column)),
            [first, second, ..] => Err(self.ambiguous(flag, first, second)),
        }
    }

    fn ambiguous(&self, flag: &'static str, first: usize, second: usize) -> LayoutFault {
        LayoutFault::Ambiguous { flag, first: self.names[first].clone(), second: self.names[second].clone() }
    }

    fn given(&self, name: &str, flag: &'static str) -> Result<usize, LayoutFault> {
        self.named(&[name], flag)?.ok_or_else(|| LayoutFault::missing(name, flag, self.names))
    }

    fn given_vector(&self, name: &str) -> Result<VectorColumns, LayoutFault> {
        if let Some(column) = self.named(&[name], VECTOR_FLAG)? {
            return Ok(VectorColumns::Cell(column));
        }
        if let Some((first, last)) = name.split_once("..") {
            let (first, last) = (self.given(first, VECTOR_FLAG)?, self.given(last, VECTOR_FLAG)?);
            let between = |at: &usize| (first.min(last)..=first.max(last)).contains(at);
            let mut columns: Vec<usize> = self.open.iter().copied().filter(between).collect();
            if first > last {
                columns.reverse();
            }
            return Ok(VectorColumns::Spread(columns));
        }
        let family = self.families().remove(&bare_stem(name));
        self.in_order(family.ok_or_else(|| LayoutFault::missing(name, VECTOR_FLAG, self.names))?)
    }

    fn usual_vector(&self, is_optional: bool) -> Result<VectorColumns, LayoutFault> {
        for names in VECTOR_NAMES {
            if let Some(column) = self.named(&names, VECTOR_FLAG)? {
                return Ok(VectorColumns::Cell(column));
            }
        }
        if is_optional {
            return Ok(VectorColumns::Absent);
        }
        // One with a usual name beats any other; otherwise the longest is the vector, if that is clear.
        let rank = |(stem, family): &(String, Vec<(u32, usize)>)| {
            (VECTOR_NAMES.as_flattened().contains(&stem.as_str()), family.len())
        };
        let mut families: Vec<_> = self.families().into_iter().collect();
        families.retain(|family| (rank(family).0 || rank(family).1 > 1) && family.1[0].0 <= 1);
        families.sort_by_key(rank);
        let is_short_for_vector = |stem: &str| ["", "v", "vec", "dim", "emb"].contains(&stem);
        let is_clear = |best: &(String, Vec<_>), next: &(String, Vec<_>)| {
            rank(best).0 != rank(next).0
                || best.1.len() >= 8 * next.1.len()
                || (is_short_for_vector(&best.0) && !is_short_for_vector(&next.0))
        };
        match (families.pop(), families.pop()) {
            (None, _) => Err(LayoutFault::NoVector(list(self.names))),
            (Some(best), Some(next)) if !is_clear(&best, &next) => {
                Err(self.ambiguous(VECTOR_FLAG, next.1[0].1, best.1[0].1))
            }
            (Some((_, family)), _) => self.in_order(family),
        }
    }

    /// Numbered columns by their stem, each with its number, ascending.
    fn families(&self) -> BTreeMap<String, Vec<(u32, usize)>> {
        let mut families = BTreeMap::<_, Vec<_>>::new();
        for &at in self.open {
            if let Some((stem, number)) = numbered(&self.names[at]) {
                families.entry(stem).or_default().push((number, at));
            }
        }
        families.values_mut().for_each(|family| family.sort_unstable());
        families
    }

    fn in_order(&self, family: Vec<(u32, usize)>) -> Result<VectorColumns, LayoutFault> {
        match family.windows(2).find(|pair| pair[1].0 - pair[0].0 != 1) {
            Some(pair) => Err(LayoutFault::Gap(self.names[pair[0].1].clone(), self.names[pair[1].1].clone())),
            None => Ok(VectorColumns::Spread(family.into_iter().map(|(_, at)| at).collect())),
        }
    }
}
