//! Divides the limit on open files between connections and data files.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Connections past the limit that are kept just long enough to answer a probe or to say 429.
const SURPLUS_MAX: usize = 256;
/// Enough to keep the files of some thousands of collections open.
const DATA_FILES_MAX: usize = 8192;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Descriptors {
    pub connections: usize,
    pub surplus_connections: usize,
    /// Those that stay open between uses.
    pub data_files: usize,
}

impl Descriptors {
    /// Raises the limit as far as it goes, and divides it.
    pub fn claim(connections_wanted: usize) -> Self {
        let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
        // If this is refused, the limit stays as it was.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let limit = getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok());
        Self::within(limit.unwrap_or(usize::MAX), connections_wanted)
    }

    fn within(limit: usize, connections_wanted: usize) -> Self {
        let (data_files, surplus_connections) =
            ((limit / 8).min(DATA_FILES_MAX), (limit / 16).min(SURPLUS_MAX));
        // As many data files again may stay open after an erasure. The drivers and files in use need the rest.
        let others = 2 * data_files + surplus_connections + (limit / 4).min(256);
        Self { connections: connections_wanted.min(limit - others), surplus_connections, data_files }
    }
}
