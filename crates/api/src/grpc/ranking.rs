//! The members of a `SearchRequest` that say what it ranks by.

use std::mem::take;

use truenear_core::{Dense, Example, Item, Query, Rank, Strategy};
use truenear_proto::v1 as pb;

use super::columns::{given, known, read_dense, read_id, read_matrix};
use super::pool::read_bag;
use super::sparse::read_sparse;
use crate::filters::BatchFilters;
use crate::ranking::{Fusion, FusionOptions, Ranking, by_text, formula, order_by};
use crate::{ApiError, Result};

/// Takes them out of the request, whose prefetches have been read.
pub fn take_ranking(
    request: &mut pb::SearchRequest,
    prefetch: Vec<Query>,
    filters: &mut BatchFilters,
) -> Result<Ranking> {
    let method =
        request.fusion.map(|method| known("fusion", method)).transpose()?.map(|method| match method {
            pb::Fusion::Rrf => Fusion::Rrf,
            pb::Fusion::Dbsf => Fusion::Dbsf,
        });
    let weights = Some(take(&mut request.weights)).filter(|weights| !weights.is_empty());
    let vector = match (take(&mut request.vector), request.multivector.take()) {
        (values, None) => (!values.is_empty()).then_some(Dense::Single(values)),
        (values, Some(vectors)) if values.is_empty() => Some(Dense::Multi(read_matrix(vectors)?)),
        _ => return Err(ApiError::rule("vector", "and `multivector` cannot both be given")),
    };
    Ok(Ranking {
        vector,
        like: request.like.take().map(read_bag).transpose()?,
        recommend: request.recommend.take().map(read_recommend).transpose()?,
        sparse: request
            .sparse
            .take()
            .map(|vector| read_sparse(vector, Item::Member("sparse")))
            .transpose()?,
        sparse_field: given(&request.sparse_field).map(str::to_owned),
        text: by_text(request.text.take(), given(&request.text_key))?,
        corpus: filters.parse(given(&request.corpus))?,
        order_by: order_by(given(&request.order_by), request.descending)?,
        prefetch,
        fusion: FusionOptions { method, weights, rrf_k: request.rrf_k },
        formula: formula(given(&request.formula), given(&request.defaults))?,
        diversity: request.diversity,
        candidates: request.candidates.map(u64::from),
    })
}

fn read_recommend(pb::Recommend { positive, negative, strategy }: pb::Recommend) -> Result<Rank> {
    let read = |examples: Vec<_>| examples.into_iter().map(read_example).collect::<Result<_>>();
    let strategy = match known("strategy", strategy)? {
        pb::Strategy::AverageVector => Strategy::AverageVector,
        pb::Strategy::BestScore => Strategy::BestScore,
        pb::Strategy::SumScores => Strategy::SumScores,
    };
    Ok(Rank::Recommend { positive: read(positive)?, negative: read(negative)?, strategy })
}

fn read_example(pb::Example { kind }: pb::Example) -> Result<Example> {
    use pb::example::Kind;
    let example = match kind {
        Some(Kind::Id(id)) => read_id(Some(id)).map(Example::Id),
        Some(Kind::Vector(vector)) => Some(read_dense(vector)?.into()),
        Some(Kind::Sparse(vector)) => Some(Example::Sparse(read_sparse(vector, Item::Member("recommend"))?)),
        None => None,
    };
    example.ok_or_else(|| ApiError::rule("recommend", "has an example that is neither an id nor a vector"))
}
