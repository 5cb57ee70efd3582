//! Collections: applies writes, plans searches and assembles results.
