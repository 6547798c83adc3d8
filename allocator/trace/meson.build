# Reading, replaying and plotting traces, over the allocator's public interface.
# Headers are included as "trace/load.h".
command_option = get_option('command').disable_auto_if(meson.is_subproject())
fmt_dep = dependency('fmt', required: command_option)
simdjson_dep = dependency('simdjson', required: command_option)
zlib_dep = dependency('zlib', required: command_option)

trace_dep = dependency('', required: false)
if not (fmt_dep.found() and simdjson_dep.found() and zlib_dep.found())
  subdir_done()
endif

trace_lib = static_library(
  'cucache-trace',
  'builder.cc',
  'csv_reader.cc',
  'input.cc',
  'load.cc',
  'native_reader.cc',
  'output_file.cc',
  'page.cc',
  'pickle.cc',
  'plain_digits.cc',
  'player.cc',
  'plots.cc',
  'profile.cc',
  'profiler_reader.cc',
  'relay.cc',
  'replay.cc',
  'rmm_reader.cc',
  'snapshot_reader.cc',
  'text.cc',
  'write.cc',
  include_directories: internal_inc,
  dependencies: [cucache_dep, fmt_dep, simdjson_dep, zlib_dep],
)
trace_dep = declare_dependency(
  link_with: trace_lib,
  include_directories: internal_inc,
  dependencies: [cucache_dep, fmt_dep],
)
