cucache_sources += files(
  'allocate.cc',
  'allocator.cc',
  'debug.cc',
  'devices.cc',
  'engine.cc',
  'fast_path.cc',
  'forwarding.cc',
  'free.cc',
  'graph.cc',
  'pressure.cc',
  'stream.cc',
  'thread_state.cc',
)
