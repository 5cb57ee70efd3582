// Reads a segment's vectors through the kernel's own `stored`. Rows are padded with zeros to whole quads.

fn row_quad(start: u32, at: u32) -> vec4u {
  if at < job.frame.row_quads { return stored(start + at); }
  return vec4u();
}

fn row_chunk(place: u32, chunk: u32) -> Raw {
  let start = job.frame.vectors_at + place * job.frame.row_quads;
  if job.frame.is_half == 0u {
    let at = 4u * chunk;
    return Raw(stored(start + at), row_quad(start, at + 1u), row_quad(start, at + 2u), row_quad(start, at + 3u));
  }
  let low = halves_at(start + 2u * chunk);
  var high = array<vec4u, 2>();
  if 2u * chunk + 1u < job.frame.row_quads { high = halves_at(start + 2u * chunk + 1u); }
  return Raw(low[0], low[1], high[0], high[1]);
}
