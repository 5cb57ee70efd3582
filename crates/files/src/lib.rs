//! Reads and writes files of vectors, points and hits.
