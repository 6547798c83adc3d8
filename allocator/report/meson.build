cucache_sources += files('output_file.cc', 'recorder.cc', 'usage_report.cc')
