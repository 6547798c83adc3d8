cucache_sources += files(
  'capture_gate.cc',
  'direct_source.cc',
  'exchange.cc',
  'heap.cc',
  'heap_report.cc',
  'mapped_source.cc',
  'pool.cc',
  'segment_source.cc',
  'supplier.cc',
  'supplier_release.cc',
  'timeline.cc',
)
