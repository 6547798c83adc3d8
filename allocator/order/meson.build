order_sources = files(
  'capture_gate.cc',
  'devices.cc',
  'registry.cc',
  'stream_resolver.cc',
  'this_thread.cc',
  'timeline.cc',
)
