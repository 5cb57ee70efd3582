//! Exact search on one device: the worker thread, the sieve and the back ends.
