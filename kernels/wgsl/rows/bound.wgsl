// The bound on a code's error, all in float32.

// The margin for rounding, as a share of ‖q‖·(‖x − μ‖ + ‖μ‖), or for distances of ‖q − μ‖² + ‖x − μ‖². It allows for
// 134 roundings: the final score may need 38, normalising both vectors 28, and centring, the terms and the bound itself
// 34.
const ROUNDING = 8e-6;
// Covers the squares that underflow in a norm of 16,384 components, and the codes of vectors that small.
const NORM_FLOOR = 2e-17;
// Covers the products that underflow in a bound or a score.
const SCORE_FLOOR = 1e-29;
// A query is not scaled by the inverse of a shorter centre.
const CENTRE_NORM_MIN = 1e-10;

fn rounded_up(norm: f32) -> f32 { return fma(norm, 1.0 + ROUNDING, NORM_FLOOR); }

// Never less than the row's score, in the units of threshold_for.
// row: scale, bias, norm of the error, norm of the code. query: a factor for each of those.
fn upper_bound(code_product: i32, row: vec4f, query: vec4f) -> f32 {
  return fma(f32(code_product) * row.x, query.x, fma(query.w, row.w, fma(query.z, row.z, query.y * row.y)));
}

// Every row whose final signed score is at least `signed_score` has an upper bound of at least this.
fn threshold_for(signed_score: f32, offset: f32, slack: f32) -> f32 {
  return select(signed_score, 0.5 * signed_score * abs(signed_score), is_distance()) - offset - slack;
}
