//! What Truenear keeps on disk.
