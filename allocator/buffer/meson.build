buffer_sources = files(
  'bindings.cc',
  'buffer.cc',
  'context.cc',
  'device_link.cc',
  'memory.cc',
  'mirror.cc',
  'mirrored_buffer.cc',
  'spiller.cc',
  'use_log.cc',
)
