cucache_sources += files(
  'graph_pools.cc',
  'handoff.cc',
  'heap.cc',
  'heap_memory.cc',
  'heap_queries.cc',
  'heap_streams.cc',
  'inventory.cc',
  'lanes.cc',
  'pool.cc',
  'refill.cc',
  'refill_release.cc',
  'usable_memory.cc',
)
