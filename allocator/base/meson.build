cucache_sources += files('lock.cc', 'messages.cc', 'options.cc', 'switch.cc', 'tags.cc', 'types.cc')
