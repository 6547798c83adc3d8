base_sources = files(
  'fork.cc',
  'lock.cc',
  'messages.cc',
  'options.cc',
  'switch.cc',
  'tags.cc',
  'types.cc',
)
