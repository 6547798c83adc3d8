cucache_sources += files('arena.cc', 'lock.cc', 'structures.cc')
