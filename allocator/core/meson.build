cucache_sources += files('arena.cc', 'structures.cc')
