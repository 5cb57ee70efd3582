//! Which columns hold the id, the vectors and the payload, going by their names.

use std::collections::{BTreeMap, HashSet};

use truenear_core::Quoted;

use crate::{LayoutFault, ReadOptions};

/// The column `vectors.image` holds the vectors of the field `image`.
pub const NAMED_PREFIX: &str = "vectors.";
/// The column `sparse.words` holds the vectors of the sparse field `words`, as REST spells them.
pub const SPARSE_PREFIX: &str = "sparse.";
const ID_FLAG: &str = "--id-column";
const VECTOR_FLAG: &str = "--vector-column";
/// The second pair counts only where the first is absent.
const VECTOR_NAMES: [[&str; 2]; 2] = [["vector", "embedding"], ["vectors", "embeddings"]];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Vector {
    /// Only where there are named vectors.
    Absent,
    Cell(usize),
    /// One value in each.
    Columns(Vec<usize>),
}

/// Columns are known by their positions in `names`.
#[derive(Debug, Clone)]
pub struct Layout {
    pub names: Vec<String>,
    pub id: Option<usize>,
    pub vector: Vector,
    /// The field that takes `vector`.
    pub field: String,
    pub named: Vec<usize>,
    pub sparse: Vec<usize>,
    /// Whether a row is a point even if its `vector` is null.
    pub vector_is_optional: bool,
    pub payload: Vec<usize>,
    /// For each column, whether its numbers are kept as text.
    pub as_text: Vec<bool>,
    /// How many of the columns are in the file. The others, such as those that its folders name, follow them.
    pub stored_count: usize,
}

impl Layout {
    /// `vector_is_optional` says that the file is known to hold points that need no default vector.
    pub fn find(
        names: Vec<String>,
        options: &ReadOptions,
        vector_is_optional: bool,
    ) -> Result<Self, LayoutFault> {
        let is_in = |list: &[String], name: &str| list.iter().any(|listed| same_name(listed, name));
        let mut open: Vec<usize> =
            (0..names.len()).filter(|&at| !is_in(&options.skip_columns, &names[at])).collect();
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
        let [named, sparse]: [Vec<usize>; 2] = [NAMED_PREFIX, SPARSE_PREFIX].map(|prefix| {
            open.extract_if(.., |at| options.vector_column.is_none() && names[*at].starts_with(prefix))
                .collect()
        });
        let vector_is_optional =
            options.vector_column.is_none() && (vector_is_optional || named.len() + sparse.len() > 0);
        let columns = Columns { names: &names, open: &open };
        let vector = match &options.vector_column {
            Some(name) => columns.given_vector(name)?,
            None => columns.usual_vector(vector_is_optional)?,
        };
        let taken: HashSet<usize> = vector.columns().iter().copied().collect();
        open.retain(|at| !taken.contains(at));
        let as_text = names.iter().map(|name| is_in(&options.text_columns, name)).collect();
        let (field, stored_count) = (options.field.clone(), names.len());
        Ok(Self {
            names,
            id,
            vector,
            field,
            named,
            sparse,
            vector_is_optional,
            payload: open,
            as_text,
            stored_count,
        })
    }

    /// Refuses an option that names no column, for a file whose columns are all known.
    pub fn check_options(&self, options: &ReadOptions) -> Result<(), LayoutFault> {
        for (flag, listed) in
            [("--text-column", &options.text_columns), ("--skip-column", &options.skip_columns)]
        {
            if let Some(name) =
                listed.iter().find(|name| !self.names.iter().any(|known| same_name(known, name)))
            {
                return Err(LayoutFault::Missing { flag, name: name.clone(), columns: list(&self.names) });
            }
        }
        Ok(())
    }

    /// The columns that have a role.
    pub fn used(&self) -> Vec<usize> {
        [self.id.as_slice(), self.vector.columns(), &self.named, &self.sparse, &self.payload].concat()
    }

    /// Leaves columns out of the payload.
    pub fn drop_payload(&mut self, unwanted: impl Fn(usize, &str) -> bool) {
        self.payload.retain(|&at| !unwanted(at, &self.names[at]));
    }
}

impl Vector {
    pub fn columns(&self) -> &[usize] {
        match self {
            Self::Absent => &[],
            Self::Cell(column) => std::slice::from_ref(column),
            Self::Columns(columns) => columns,
        }
    }
}

impl LayoutFault {
    pub(crate) fn no_vector(names: &[String]) -> Self {
        Self::NoVector(list(names))
    }
}

fn same_name(a: &str, b: &str) -> bool {
    a.trim().chars().flat_map(char::to_lowercase).eq(b.trim().chars().flat_map(char::to_lowercase))
}

fn list(names: &[String]) -> String {
    const SHOWN_MAX: usize = 12;
    let shown = names.iter().take(SHOWN_MAX).map(|name| Quoted(&crate::error::excerpt(name)).to_string());
    let more = (names.len() > SHOWN_MAX).then(|| format!("{} more", names.len() - SHOWN_MAX));
    let listed: Vec<String> = shown.chain(more).collect();
    if listed.is_empty() { "none".to_owned() } else { listed.join(", ") }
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

    fn missing(&self, name: &str, flag: &'static str) -> LayoutFault {
        LayoutFault::Missing { flag, name: name.to_owned(), columns: list(self.names) }
    }

    fn given(&self, name: &str, flag: &'static str) -> Result<usize, LayoutFault> {
        self.named(&[name], flag)?.ok_or_else(|| self.missing(name, flag))
    }

    fn given_vector(&self, name: &str) -> Result<Vector, LayoutFault> {
        if let Some(column) = self.named(&[name], VECTOR_FLAG)? {
            return Ok(Vector::Cell(column));
        }
        if let Some((first, last)) = name.split_once("..") {
            let (first, last) = (self.given(first, VECTOR_FLAG)?, self.given(last, VECTOR_FLAG)?);
            let between = |at: &usize| (first.min(last)..=first.max(last)).contains(at);
            let mut columns: Vec<usize> = self.open.iter().copied().filter(between).collect();
            if first > last {
                columns.reverse();
            }
            return Ok(Vector::Columns(columns));
        }
        let family =
            self.families().remove(&bare_stem(name)).ok_or_else(|| self.missing(name, VECTOR_FLAG))?;
        self.in_order(family)
    }

    fn usual_vector(&self, is_optional: bool) -> Result<Vector, LayoutFault> {
        for names in VECTOR_NAMES {
            if let Some(column) = self.named(&names, VECTOR_FLAG)? {
                return Ok(Vector::Cell(column));
            }
        }
        if is_optional {
            return Ok(Vector::Absent);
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
            (None, _) => Err(LayoutFault::no_vector(self.names)),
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

    fn in_order(&self, family: Vec<(u32, usize)>) -> Result<Vector, LayoutFault> {
        match family.windows(2).find(|pair| pair[1].0 - pair[0].0 != 1) {
            Some(pair) => Err(LayoutFault::Gap(self.names[pair[0].1].clone(), self.names[pair[1].1].clone())),
            None => Ok(Vector::Columns(family.into_iter().map(|(_, at)| at).collect())),
        }
    }
}
