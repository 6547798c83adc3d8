cucache_sources += files('direct.cc', 'mapped.cc', 'segments.cc')
