cucache_sources += files(
  'direct_source.cc',
  'exchange.cc',
  'heap.cc',
  'heap_report.cc',
  'mapped_source.cc',
  'pool.cc',
  'segment_source.cc',
  'supplier.cc',
  'supplier_release.cc',
)
