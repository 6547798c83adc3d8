core_sources = files('arena.cc', 'chunks.cc', 'structures.cc')
