//! The limits that every transport enforces.

pub const DIMENSION_MAX: u32 = 16_384;
/// The most that `offset + k` may be.
pub const RANK_MAX: u32 = 65_536;
pub const QUERIES_MAX: usize = 65_536;
/// Hits actually in one reply.
pub const HITS_MAX: usize = 4_194_304;
pub const EXCLUDE_IDS_MAX: usize = 1_048_576;
pub const BODY_BYTES_MAX: usize = 64 << 20;
/// Nested messages in one gRPC request. Each costs far more memory than the two bytes that it may take.
pub const GRPC_MESSAGES_MAX: usize = 1_048_576;
/// Strings, byte strings and packed arrays in one gRPC request.
pub const GRPC_STRINGS_MAX: usize = 12_582_912;
/// Snapshots being saved or restored at once. Each holds a thread.
pub const SNAPSHOTS_MAX: usize = 16;
pub const PAYLOAD_BYTES_MAX: usize = 1 << 20;
/// Levels of nesting in a payload or a filter.
pub const NESTING_MAX: usize = 32;
pub const ID_BYTES_MAX: usize = 256;
pub const NAME_BYTES_MAX: usize = 255;
/// The largest component under all but cosine. It keeps every score finite in float32.
pub const COMPONENT_MAX: f32 = 1e15;
/// Vector fields in one collection.
pub const FIELDS_MAX: usize = 64;
/// Every field's id is below this.
pub const FIELD_IDS_MAX: usize = 1024;
/// Points in one write, ids in one list, and ids over all the bags of one request.
pub const IDS_MAX: usize = 4_194_304;
/// Points that the queries of one request leave out, counting a shared `exclude` once for each `like`.
pub const EXCLUDED_IN_REQUEST_MAX: usize = 16_777_216;
/// Bags in one pool request.
pub const BAGS_MAX: usize = 1_048_576;
/// Points in one page of a scroll.
pub const PAGE_POINTS_MAX: usize = 65_536;
/// Keys in one `unset`.
pub const UNSET_KEYS_MAX: usize = 65_536;
/// Keys in one `with_payload`. Each member of each payload is compared with them all.
pub const PROJECTED_KEYS_MAX: usize = 1024;
/// Payloads, vectors and string ids in one reply.
pub const REPLY_BYTES_MAX: usize = 256 << 20;
/// The payloads that one edit writes, over all its points.
pub const EDIT_BYTES_MAX: usize = 1 << 30;
pub const FILTER_BYTES_MAX: usize = 8 << 20;
/// Conditions in one filter, at all depths.
pub const FILTER_CONDITIONS_MAX: usize = 1024;
/// Entries in all of one filter's `any`, `except` and `has_id` lists.
pub const FILTER_VALUES_MAX: usize = 262_144;
/// Points in all of one filter's polygons.
pub const FILTER_CORNERS_MAX: usize = 4096;
pub const FILTER_KEY_BYTES_MAX: usize = 1024;
pub const FILTER_TEXT_BYTES_MAX: usize = 4096;
/// The text that a query ranks by.
pub const QUERY_TEXT_BYTES_MAX: usize = 64 << 10;
/// Declared payload indexes in one collection.
pub const PAYLOAD_INDEXES_MAX: usize = 100;
/// Ids in one `sum` or `mean` bag, and in one `like`.
pub const BAG_IDS_MAX: usize = 65_536;
/// Rows that the queries of one request rank: their hits, and those that `offset` passes over.
pub const RANKED_MAX: usize = 4 * HITS_MAX;
/// Lists in one index.
pub const LISTS_MAX: usize = 65_536;
/// An index's lists, times its field's dimension.
pub const CENTROID_VALUES_MAX: usize = LISTS_MAX * 768;
/// Points in one collection.
pub const POINTS_MAX: usize = 1 << 31;
/// Terms in one sparse vector, and in all that one write gives to one point.
pub const SPARSE_TERMS_MAX: usize = 65_536;
/// Vectors in one multivector, of a point or of a query.
pub const MULTI_VECTORS_MAX: usize = 4096;
/// Components in all the vectors of one multivector.
pub const MULTI_VALUES_MAX: usize = 1 << 22;
/// Nested keys that one edit removes.
pub const REMOVED_KEYS_MAX: usize = 1024;
/// The text of one collection's settings.
pub const SETTINGS_BYTES_MAX: usize = 128 << 10;
/// Alias changes in one step.
pub const ALIAS_ACTIONS_MAX: usize = 4096;
/// Stages in one query: itself, and its prefetches at all depths.
pub const STAGES_MAX: usize = 64;
/// Examples in one recommendation, discovery or feedback.
pub const EXAMPLES_MAX: usize = 1024;
/// Numbers, variables and operations in one formula.
pub const FORMULA_PARTS_MAX: usize = 1024;
/// Components that one MMR selection multiplies: its limit, times those of all its candidates.
pub const MMR_WORK_MAX: usize = 1 << 34;
/// Distinct values that one facet counts.
pub const FACET_VALUES_MAX: usize = 4_194_304;
/// Jobs of one kind that run at once.
pub const JOBS_RUNNING_MAX: usize = 4;
/// Ended jobs that are remembered. The first to end is the first forgotten.
pub const JOBS_KEPT_MAX: usize = 256;
/// The results of the remembered jobs.
pub const JOB_RESULT_BYTES_MAX: usize = 512 << 20;
/// Points in one map.
pub const MAP_POINTS_MAX: usize = 2_097_152;
