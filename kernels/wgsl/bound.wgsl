// The bound on a code's error, all in float32.

// A share of ‖q‖·(‖x − μ‖ + ‖μ‖), or for distances of ‖q − μ‖² + ‖x − μ‖². It is 134 roundings, where the final
// score may need 38, normalising both vectors 28, and centring, the terms and the bound itself 34.
const ROUNDING = 8e-6;
// Covers the squares that underflow in a norm of 16,384 components, and the codes of vectors that small.
const NORM_FLOOR = 2e-17;
// Covers the products that underflow in a bound or a score.
const SCORE_FLOOR = 1e-29;

fn above(norm: f32) -> f32 { return fma(norm, 1.0 + ROUNDING, NORM_FLOOR); }

// Never less than the row's score, in the units of cut_for.
// row: scale, bias, norm of the error, norm of the code. query: a factor for each of those.
fn upper_bound(code_product: i32, row: vec4f, query: vec4f) -> f32 {
  return fma(f32(code_product) * row.x, query.x, fma(query.w, row.w, fma(query.z, row.z, query.y * row.y)));
}

// Every row whose final merit is at least `merit` has an upper bound of at least this.
fn cut_for(merit: f32, offset: f32, slack: f32) -> f32 {
  return select(merit, 0.5 * merit * abs(merit), is_distance()) - offset - slack;
}
