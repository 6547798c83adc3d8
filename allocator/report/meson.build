report_sources = files(
  'call_stacks.cc',
  'output_file.cc',
  'recorder.cc',
  'symbols.cc',
  'usage_report.cc',
)
