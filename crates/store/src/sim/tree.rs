//! Simulated directories, whose changes are no more durable than a file's.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Component, Path};

use rand::RngExt;
use rand::rngs::StdRng;

use super::content::SimContent;

#[derive(Debug, Clone, Copy)]
pub(super) enum Node {
    File(usize),
    Dir(usize),
}

type Entries = BTreeMap<String, Node>;
/// Names that are set or removed together.
type Edit = Vec<(String, Option<Node>)>;

fn apply(entries: &mut Entries, edit: &Edit) {
    for (name, node) in edit {
        match node {
            Some(node) => entries.insert(name.clone(), *node),
            None => entries.remove(name),
        };
    }
}

#[derive(Clone, Default)]
pub(super) struct Dir {
    pub cached: Entries,
    durable: Entries,
    unsynced: Vec<Edit>,
}

impl Dir {
    pub fn edit(&mut self, edit: Edit) {
        apply(&mut self.cached, &edit);
        self.unsynced.push(edit);
    }

    pub fn sync(&mut self) {
        self.unsynced.clear();
        self.durable = self.cached.clone();
    }

    fn cut_power(&mut self, rng: &mut StdRng) {
        self.unsynced.drain(..).filter(|_| rng.random()).for_each(|edit| apply(&mut self.durable, &edit));
        self.cached = self.durable.clone();
    }
}

/// Every path starts from the first directory. A node that has been removed stays, as it may come back.
#[derive(Clone)]
pub(super) struct Tree {
    pub dirs: Vec<Dir>,
    pub files: Vec<SimContent>,
}

impl Tree {
    pub fn new() -> Self {
        Self { dirs: vec![Dir::default()], files: Vec::new() }
    }

    pub fn find(&self, path: &Path) -> io::Result<Node> {
        path.components().try_fold(Node::Dir(0), |node, component| match (node, component) {
            (Node::Dir(dir), Component::Normal(name)) => {
                self.dirs[dir].cached.get(&*name.to_string_lossy()).copied().ok_or(ErrorKind::NotFound.into())
            }
            (Node::Dir(_), _) => Ok(node),
            (Node::File(_), _) => Err(ErrorKind::NotADirectory.into()),
        })
    }

    pub fn dir(&mut self, path: &Path) -> io::Result<&mut Dir> {
        match self.find(path)? {
            Node::Dir(dir) => Ok(&mut self.dirs[dir]),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    pub fn file(&self, path: &Path) -> io::Result<usize> {
        match self.find(path)? {
            Node::File(file) => Ok(file),
            Node::Dir(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    /// Atomically sets or removes entries of one directory.
    pub fn edit(&mut self, changes: &[(&Path, Option<Node>)]) -> io::Result<()> {
        let parent = changes[0].0.parent().ok_or(ErrorKind::InvalidInput)?;
        let named = changes.iter().map(|&(path, node)| {
            let name = path.file_name().filter(|_| path.parent() == Some(parent))?;
            Some((name.to_string_lossy().into_owned(), node))
        });
        let edit = named.collect::<Option<_>>().ok_or(ErrorKind::InvalidInput)?;
        self.dir(parent).map(|dir| dir.edit(edit))
    }

    pub fn bytes_under(&self, node: Node) -> u64 {
        match node {
            Node::File(file) => self.files[file].cached.size as u64,
            Node::Dir(dir) => self.dirs[dir].cached.values().map(|&node| self.bytes_under(node)).sum(),
        }
    }

    pub fn cut_power(&mut self, rng: &mut StdRng) {
        self.dirs.iter_mut().for_each(|dir| dir.cut_power(rng));
        self.files.iter_mut().for_each(|file| file.cut_power(rng));
    }
}
