// Gives a scan its work: the ranges of some cells, each for its own readers. The host lists the ranges that lie in this
// segment, and numbers their items: a tile by up to QUERIES readers.

fn query_of(reader: u32) -> u32 { return arguments[job.task.readers_at + reader]; }

fn range_at(number: u32) -> CellRange { return read_cellrange(job.task.ranges_at + number * CELLRANGE_WORDS); }

fn work_of(item: u32) -> Work {
  var number = 0u;
  for (var stride = 1u << firstLeadingBit(job.task.ranges); stride > 0u; stride /= 2u) {
    if number + stride < job.task.ranges && range_at(number + stride).first_item <= item { number += stride; }
  }
  let range = range_at(number);
  let blocks = (range.readers + QUERIES - 1u) / QUERIES;
  let tile = range.first_row / TILE_ROWS + (item - range.first_item) / blocks;
  let before = (item - range.first_item) % blocks * QUERIES;
  let readers = select(0u, min(range.readers - before, QUERIES), tile * TILE_ROWS < range.end_row);
  return Work(tile, tile, range.first_row, range.end_row, range.first_reader + before, readers);
}
