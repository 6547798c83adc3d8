source_sources = files('direct.cc', 'mapped.cc', 'mapped_views.cc', 'segments.cc')
