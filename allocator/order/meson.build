cucache_sources += files('capture_gate.cc', 'timeline.cc')
