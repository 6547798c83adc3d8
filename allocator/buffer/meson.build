buffer_sources = files(
  'bindings.cc',
  'buffer.cc',
  'context.cc',
  'memory.cc',
  'mirror.cc',
  'mirrored_buffer.cc',
  'port.cc',
  'spiller.cc',
  'use_log.cc',
)
