cucache_sources += files('messages.cc', 'options.cc', 'tags.cc', 'types.cc')
