// What a scan reads where it has no first pass. In a centred table, each reader has a code of its own.

fn scanned_chunks() -> u32 { return job.frame.chunks; }
fn scanned_at(place: u32) -> u32 { return chunk_at(place, job.frame.chunks, 0u); }
fn scanned(at: u32) -> vec4u { return source[at]; }
fn scanned_terms_at(place: u32) -> u32 { return job.frame.terms_at + place; }

fn reader_code_at(reader: u32) -> u32 {
  if job.task.is_centred == 1u { return recentred_at(reader); }
  return code_at(query_of(reader));
}

fn reader_terms_at(reader: u32) -> u32 {
  if job.task.is_centred == 1u { return recentred_at(reader) + job.frame.chunks; }
  return query_at(query_of(reader), TERMS);
}

fn final_key(query: u32, place: u32, product: i32, key: u32) -> u32 { return key; }
