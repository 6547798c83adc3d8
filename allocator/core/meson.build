cucache_sources += files('arena.cc', 'eviction.cc', 'lock.cc', 'structures.cc')
