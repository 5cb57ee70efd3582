//! The JSON form of each configuration message.

use qdrant_client::qdrant as pb;
use qdrant_client::qdrant::payload_index_params::IndexParams;
use qdrant_client::qdrant::stemming_algorithm::StemmingParams;
use serde::Deserialize;
use serde_json::{Value, json};
use truenear_engine::text::Stopwords;

use super::json_form::{Names, object, objects, read_member, within, write_member};
use super::{JsonForm, Object};

const DISTANCES: Names = &["", "Cosine", "Euclid", "Dot", "Manhattan"];
const DATATYPES: Names = &["", "float32", "uint8", "float16", "turbo4", "turbo8", "turbo16"];
const MEMORIES: Names = &["", "cold", "cached", "pinned"];
const COMPARATORS: Names = &["max_sim"];
const MODIFIERS: Names = &["none", "idf"];
const SHARDING: Names = &["auto", "custom"];
const STATUSES: Names = &["", "green", "yellow", "red", "grey"];
const SCALARS: Names = &["", "int8"];
const RATIOS: Names = &["x4", "x8", "x16", "x32", "x64"];
const ENCODINGS: Names = &["one_bit", "two_bits", "one_and_half_bits"];
const QUERY_ENCODINGS: Names = &["default", "binary", "scalar4bits", "scalar8bits"];
const BITS: Names = &["bits1", "bits1_5", "bits2", "bits4", "bits8"];
const TOKENIZERS: Names = &["", "prefix", "whitespace", "word", "multilingual", "code"];
pub(super) const INDEX_TYPES: Names =
    &["", "keyword", "integer", "float", "geo", "text", "bool", "datetime", "uuid"];

objects! {
    CreateCollection {
        vectors_config as "vectors", sparse_vectors_config as "sparse_vectors", hnsw_config, wal_config,
        optimizers_config, quantization_config, strict_mode_config, metadata, shard_number,
        sharding_method in SHARDING, replication_factor, write_consistency_factor, on_disk_payload, payload,
        id_tracker,
    }
    UpdateCollection {
        vectors_config as "vectors", sparse_vectors_config as "sparse_vectors", hnsw_config, optimizers_config,
        quantization_config, strict_mode_config, metadata, params,
    }
    CollectionInfo {
        status in STATUSES, optimizer_status, segments_count, config, payload_schema, points_count,
        indexed_vectors_count, warnings, update_queue, created_at,
    }
    UpdateQueueInfo { length }
    CollectionWarning { message }
    CollectionConfig {
        params, hnsw_config, optimizer_config, wal_config, quantization_config, strict_mode_config, metadata,
    }
    CollectionParams {
        vectors_config as "vectors", sparse_vectors_config as "sparse_vectors", shard_number,
        sharding_method in SHARDING, replication_factor, write_consistency_factor, read_fan_out_factor,
        read_fan_out_delay_ms, on_disk_payload, payload, id_tracker,
    }
    CollectionParamsDiff {
        replication_factor, write_consistency_factor, read_fan_out_factor, read_fan_out_delay_ms,
        on_disk_payload, payload, id_tracker,
    }
    PayloadStorageParams { memory in MEMORIES }
    IdTrackerParams { memory in MEMORIES }
    StrictModeConfig {
        enabled, max_query_limit, max_timeout, unindexed_filtering_retrieve, unindexed_filtering_update,
        search_max_hnsw_ef, search_allow_exact, search_max_oversampling, upsert_max_batchsize, search_max_batchsize,
        max_collection_vector_size_bytes, read_rate_limit, write_rate_limit, max_collection_payload_size_bytes,
        filter_max_conditions, condition_max_size, multivector_config, sparse_config, max_points_count,
        max_payload_index_count, max_resident_memory_percent,
    }
    StrictModeSparse { max_length }
    StrictModeMultivector { max_vectors }

    VectorParams {
        size, distance in DISTANCES, datatype in DATATYPES, multivector_config, hnsw_config,
        quantization_config, on_disk, memory in MEMORIES,
    }
    VectorParamsDiff { hnsw_config, quantization_config, on_disk, memory in MEMORIES }
    MultiVectorConfig { comparator in COMPARATORS }
    DenseVectorCreationConfig { size, distance in DISTANCES, multivector_config, datatype in DATATYPES }
    SparseVectorCreationConfig { modifier in MODIFIERS, datatype in DATATYPES }
    SparseVectorParams { index, modifier in MODIFIERS }
    SparseIndexConfig { full_scan_threshold, on_disk, datatype in DATATYPES, memory in MEMORIES }

    HnswConfigDiff {
        m, ef_construct, full_scan_threshold, max_indexing_threads, on_disk, payload_m, inline_storage,
        memory in MEMORIES,
    }
    WalConfigDiff { wal_capacity_mb, wal_segments_ahead, wal_retain_closed }
    OptimizersConfigDiff {
        deleted_threshold, vacuum_min_vector_number, default_segment_number, max_segment_size,
        memmap_threshold, indexing_threshold, flush_interval_sec, max_optimization_threads, prevent_unoptimized,
    }
    ScalarQuantization { r#type as "type" in SCALARS, quantile, always_ram, memory in MEMORIES }
    ProductQuantization { compression in RATIOS, always_ram, memory in MEMORIES }
    BinaryQuantization { always_ram, encoding in ENCODINGS, query_encoding, memory in MEMORIES }
    TurboQuantization { always_ram, bits in BITS, memory in MEMORIES }

    PayloadSchemaInfo { data_type in INDEX_TYPES, params, points }
    KeywordIndexParams { is_tenant, on_disk, enable_hnsw, memory in MEMORIES, nested }
    IntegerIndexParams { lookup, range, is_principal, on_disk, enable_hnsw, memory in MEMORIES, nested }
    FloatIndexParams { is_principal, on_disk, enable_hnsw, memory in MEMORIES, nested }
    GeoIndexParams { on_disk, enable_hnsw, memory in MEMORIES, nested }
    BoolIndexParams { on_disk, enable_hnsw, memory in MEMORIES, nested }
    DatetimeIndexParams { is_principal, on_disk, enable_hnsw, memory in MEMORIES, nested }
    UuidIndexParams { is_tenant, on_disk, enable_hnsw, memory in MEMORIES, nested }
    TextIndexParams {
        tokenizer in TOKENIZERS, lowercase, min_token_len, max_token_len, ascii_folding, stopwords, stemmer,
        phrase_matching, scoring, on_disk, enable_hnsw, memory in MEMORIES, nested,
    }
}

/// Gives a message its JSON form by a pair of functions.
macro_rules! by_hand {
    ($message:ident, |$this:ident| $write:expr, |$json:ident| $read:expr) => {
        impl JsonForm for pb::$message {
            fn to_json(&self) -> Value {
                let $this = self;
                $write
            }

            fn from_json($json: &Value) -> Result<Self, String> {
                Ok($read)
            }
        }
    };
}

by_hand!(SparseVectorConfig, |it| it.map.to_json(), |json| Self { map: JsonForm::from_json(json)? });
by_hand!(StrictModeSparseConfig, |it| it.sparse_config.to_json(), |json| Self {
    sparse_config: JsonForm::from_json(json)?
});
by_hand!(StrictModeMultivectorConfig, |it| it.multivector_config.to_json(), |json| Self {
    multivector_config: JsonForm::from_json(json)?
});
by_hand!(OptimizerStatus, |it| if it.ok { json!("ok") } else { json!({"error": it.error}) }, |json| Self {
    ok: json == "ok",
    error: json["error"].as_str().unwrap_or_default().to_owned(),
});

by_hand!(StopwordsSet, |it| json!({"languages": it.languages, "custom": it.custom}), |json| {
    let Stopwords { languages, custom } = Stopwords::deserialize(json).map_err(|error| error.to_string())?;
    Self { languages, custom }
});

by_hand!(
    StemmingAlgorithm,
    |it| match &it.stemming_params {
        Some(StemmingParams::Snowball(it)) => json!({"type": "snowball", "language": it.language}),
        Some(StemmingParams::Disabled(_)) => json!({"type": "none"}),
        None => Value::Null,
    },
    |json| Self {
        stemming_params: Some(match json.get("language").unwrap_or(json).as_str() {
            Some(language) => StemmingParams::Snowball(pb::SnowballParams { language: language.to_owned() }),
            None => StemmingParams::Disabled(pb::DisabledStemmer {}),
        })
    }
);

// Every index of text can rank, and only by BM25.
by_hand!(TextScoringParams, |_it| json!({"type": "bm25"}), |_json| Self::default());

by_hand!(
    MaxOptimizationThreads,
    |it| match it.variant {
        Some(pb::max_optimization_threads::Variant::Value(threads)) => threads.into(),
        _ => "auto".into(),
    },
    |json| {
        use pb::max_optimization_threads::Variant;
        Self {
            variant: Some(if json == "auto" {
                Variant::Setting(0)
            } else {
                Variant::Value(u64::from_json(json)?)
            }),
        }
    }
);

by_hand!(
    BinaryQuantizationQueryEncoding,
    |it| {
        let number =
            it.variant.map(|pb::binary_quantization_query_encoding::Variant::Setting(number)| number);
        json!(number.and_then(|number| QUERY_ENCODINGS.get(number as usize)))
    },
    |json| {
        let number = QUERY_ENCODINGS.iter().position(|name| json == name).ok_or("unknown encoding")?;
        Self { variant: Some(pb::binary_quantization_query_encoding::Variant::Setting(number as i32)) }
    }
);

by_hand!(
    VectorsConfig,
    |it| match &it.config {
        Some(pb::vectors_config::Config::Params(bare)) => bare.to_json(),
        Some(pb::vectors_config::Config::ParamsMap(named)) => named.map.to_json(),
        None => Value::Null,
    },
    |json| {
        use pb::vectors_config::Config;
        let named = || JsonForm::from_json(json).map(|map| Config::ParamsMap(pb::VectorParamsMap { map }));
        let is_named = object(json)?.values().all(Value::is_object);
        Self { config: Some(if is_named { named()? } else { Config::Params(JsonForm::from_json(json)?) }) }
    }
);

by_hand!(
    VectorsConfigDiff,
    |it| match &it.config {
        Some(pb::vectors_config_diff::Config::Params(bare)) => json!({"": bare.to_json()}),
        Some(pb::vectors_config_diff::Config::ParamsMap(named)) => named.map.to_json(),
        None => Value::Null,
    },
    |json| {
        let named = pb::VectorParamsDiffMap { map: JsonForm::from_json(json)? };
        Self { config: Some(pb::vectors_config_diff::Config::ParamsMap(named)) }
    }
);

/// A quantization is an object whose one member names its kind. A change may also be `"Disabled"`.
macro_rules! quantization {
    ($message:ident, $module:ident $(, $disabled:ident)?) => {
        by_hand!(
            $message,
            |it| match &it.quantization {
                Some(pb::$module::Quantization::Scalar(tuning)) => json!({"scalar": tuning.to_json()}),
                Some(pb::$module::Quantization::Product(tuning)) => json!({"product": tuning.to_json()}),
                Some(pb::$module::Quantization::Binary(tuning)) => json!({"binary": tuning.to_json()}),
                Some(pb::$module::Quantization::Turboquant(tuning)) => json!({"turbo": tuning.to_json()}),
                $(Some(pb::$module::Quantization::$disabled(_)) => json!("Disabled"),)?
                None => Value::Null,
            },
            |json| {
                use pb::$module::Quantization as Kind;
                let quantization = match json.as_object().and_then(|object| object.iter().next()) {
                    $(None if json == "Disabled" => Kind::$disabled(pb::Disabled {}),)?
                    Some((kind, tuning)) if kind == "scalar" => Kind::Scalar(JsonForm::from_json(tuning)?),
                    Some((kind, tuning)) if kind == "product" => Kind::Product(JsonForm::from_json(tuning)?),
                    Some((kind, tuning)) if kind == "binary" => Kind::Binary(JsonForm::from_json(tuning)?),
                    Some((kind, tuning)) if kind == "turbo" => Kind::Turboquant(JsonForm::from_json(tuning)?),
                    _ => return Err("expected `scalar`, `product`, `binary` or `turbo`".to_owned()),
                };
                Self { quantization: Some(quantization) }
            }
        );
    };
}

quantization!(QuantizationConfig, quantization_config);
quantization!(QuantizationConfigDiff, quantization_config_diff, Disabled);

/// An index's parameters are an object whose `type` names their kind.
macro_rules! index_params {
    ($($kind:ident = $number:literal),*) => {
        by_hand!(
            PayloadIndexParams,
            |it| {
                let (number, params) = match &it.index_params {
                    $(Some(IndexParams::$kind(params)) => ($number, params.to_json()),)*
                    None => return Value::Null,
                };
                let mut members = params.as_object().cloned().unwrap_or_default();
                write_member(&mut members, "type", &(number as u32), INDEX_TYPES);
                members.into()
            },
            |json| match read_member::<u32>(object(json)?, "type", INDEX_TYPES)? {
                $($number => Self { index_params: Some(IndexParams::$kind(JsonForm::from_json(json)?)) },)*
                _ => return within("type", Err("it is needed".to_owned())),
            }
        );
    };
}

index_params!(
    KeywordIndexParams = 1,
    IntegerIndexParams = 2,
    FloatIndexParams = 3,
    GeoIndexParams = 4,
    TextIndexParams = 5,
    BoolIndexParams = 6,
    DatetimeIndexParams = 7,
    UuidIndexParams = 8
);
