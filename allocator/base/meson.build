cucache_sources += files('lock.cc', 'messages.cc', 'options.cc', 'tags.cc', 'types.cc')
