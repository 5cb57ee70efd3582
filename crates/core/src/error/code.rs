//! Stable error codes. Each crate has its own error type, which names one of these.

/// The kind of a failure, which decides its HTTP and gRPC status.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    BadInput,
    TooLarge,
    Unauthenticated,
    Forbidden,
    Missing,
    Conflict,
    Busy,
    Full,
    Unavailable,
    Deadline,
    DataLoss,
    Internal,
}

macro_rules! codes {
    ($($variant:ident = $name:literal, $class:ident;)*) => {
        /// What went wrong, in a word that programs can rely on.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        pub enum Code { $($variant),* }

        impl Code {
            pub const ALL: &[Code] = &[$(Code::$variant),*];

            pub fn as_str(self) -> &'static str {
                match self { $(Code::$variant => $name),* }
            }

            pub fn class(self) -> Class {
                match self { $(Code::$variant => Class::$class),* }
            }
        }
    };
}

codes! {
    InvalidRequest = "invalid_request", BadInput;
    InvalidName = "invalid_name", BadInput;
    InvalidId = "invalid_id", BadInput;
    InvalidVector = "invalid_vector", BadInput;
    InvalidPayload = "invalid_payload", BadInput;
    InvalidFilter = "invalid_filter", BadInput;
    InvalidSnapshot = "invalid_snapshot", BadInput;
    DimensionMismatch = "dimension_mismatch", BadInput;
    UnknownVectorField = "unknown_vector_field", BadInput;
    ZeroQuery = "zero_query", BadInput;
    LimitExceeded = "limit_exceeded", BadInput;
    NoDeviceInput = "no_device_input", BadInput;
    TooLarge = "too_large", TooLarge;
    Unauthenticated = "unauthenticated", Unauthenticated;
    ReadOnly = "read_only", Forbidden;
    Forbidden = "forbidden", Forbidden;
    ForeignOrigin = "foreign_origin", Forbidden;
    MethodNotAllowed = "method_not_allowed", BadInput;
    RouteNotFound = "route_not_found", Missing;
    CollectionNotFound = "collection_not_found", Missing;
    PointNotFound = "point_not_found", Missing;
    AliasNotFound = "alias_not_found", Missing;
    JobNotFound = "job_not_found", Missing;
    SnapshotNotFound = "snapshot_not_found", Missing;
    SessionNotFound = "session_not_found", Missing;
    CollectionExists = "collection_exists", Conflict;
    PointExists = "point_exists", Conflict;
    QueueFull = "queue_full", Busy;
    RateLimited = "rate_limited", Busy;
    QuotaExceeded = "quota_exceeded", Full;
    DiskFull = "disk_full", Full;
    MemoryFull = "memory_full", Full;
    Starting = "starting", Unavailable;
    ShuttingDown = "shutting_down", Unavailable;
    DeviceLost = "device_lost", Unavailable;
    StorageFailed = "storage_failed", Unavailable;
    NoLeader = "no_leader", Unavailable;
    BucketUnavailable = "bucket_unavailable", Unavailable;
    OutcomeUnknown = "outcome_unknown", Unavailable;
    ReplicaBehind = "replica_behind", Unavailable;
    DeadlineExceeded = "deadline_exceeded", Deadline;
    Damaged = "damaged", DataLoss;
    Internal = "internal", Internal;
}

impl Code {
    /// Whether the same request may succeed later with nothing else done.
    pub fn is_retryable(self) -> bool {
        matches!(self.class(), Class::Busy | Class::Unavailable | Class::Deadline)
    }
}
