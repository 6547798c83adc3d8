# Reading, replaying and plotting traces, over the allocator's public interface
# and the inline functions of its base/text.h.
# Headers are included as "trace/read/load.h".
command_option = get_option('command').disable_auto_if(meson.is_subproject())
simdjson_dep = dependency('simdjson', required: command_option)
zlib_dep = dependency('zlib', required: command_option)

trace_dep = dependency('', required: false)
if not (simdjson_dep.found() and zlib_dep.found())
  subdir_done()
endif

tools_inc = include_directories('..')
trace_lib = static_library(
  'cucache-trace',
  'diagnose/diagnosis.cc',
  'diagnose/expandable.cc',
  'diagnose/holders.cc',
  'diagnose/next_steps.cc',
  'diagnose/profile.cc',
  'diagnose/remedy.cc',
  'diagnose/wording.cc',
  'output_file.cc',
  'page/address_map.cc',
  'page/flame_graph.cc',
  'page/html.cc',
  'page/page.cc',
  'page/pool_sections.cc',
  'page/timeline.cc',
  'read/builder.cc',
  'read/csv_reader.cc',
  'read/csv_splitter.cc',
  'read/input.cc',
  'read/load.cc',
  'read/native_reader.cc',
  'read/pickle.cc',
  'read/plain_digits.cc',
  'read/profiler_reader.cc',
  'read/rmm_reader.cc',
  'read/site_table.cc',
  'read/snapshot_frames.cc',
  'read/snapshot_reader.cc',
  'read/snapshot_state.cc',
  'replay/capacity.cc',
  'replay/player.cc',
  'replay/replay.cc',
  'replay/settings.cc',
  'replay/simulated_device.cc',
  'replay/thread_turns.cc',
  'replay/whole.cc',
  'sites.cc',
  'text.cc',
  'write.cc',
  include_directories: [tools_inc, internal_inc],
  dependencies: [cucache_dep, fmt_dep, simdjson_dep, zlib_dep],
)
trace_dep = declare_dependency(
  link_with: trace_lib,
  include_directories: [tools_inc, internal_inc],
  dependencies: [cucache_dep, fmt_dep, json_dep],
)
