cli11_dep = dependency('CLI11', required: command_option)
have_command = trace_dep.found() and cli11_dep.found()
if not have_command
  subdir_done()
endif

# The packer's benchmark reads its inputs with this too.
pack_table_source = files('pack_table.cc')
cli_sources = pack_table_source + files(
  'child.cc',
  'command.cc',
  'convert_command.cc',
  'devices_command.cc',
  'pack_command.cc',
  'progress_line.cc',
  'replay_command.cc',
  'report_command.cc',
  'run_command.cc',
  'trace_arguments.cc',
)

# CLI11 runs once for each process, and is slow to optimise.
cli_main = static_library(
  'cli-main',
  'main.cc',
  include_directories: [root_inc, public_inc],
  cpp_args: '-DCUCACHE_VERSION="@0@"'.format(meson.project_version()),
  dependencies: cli11_dep,
  override_options: ['optimization=0'],
)
cucache_exe = executable(
  'cucache',
  cli_sources,
  link_whole: cli_main,
  include_directories: root_inc,
  dependencies: trace_dep,
  install: true,
  install_rpath: '$ORIGIN/..' / get_option('libdir'),
)
