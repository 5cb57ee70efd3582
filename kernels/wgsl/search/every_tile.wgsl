// Gives a scan its work: every tile, or those of a sample, for every query. A reader is a query.

fn query_of(reader: u32) -> u32 { return reader; }

fn work_of(item: u32) -> Work {
  let turn = job.task.first_turn + item / job.task.blocks;
  let first_reader = item % job.task.blocks * QUERIES;
  let tile = select(turn, one_in(job.task.sample_stride, turn), job.task.is_sample == 1u);
  let readers = select(0u, min(job.task.queries - first_reader, QUERIES), is_in_source(tile * TILE_ROWS));
  return Work(turn, tile, 0u, NONE, first_reader, readers);
}
