cucache_sources += files('types.cc')
