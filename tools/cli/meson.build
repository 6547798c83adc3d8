cli11_dep = dependency('CLI11', required: command_option)
have_command = trace_dep.found() and cli11_dep.found()
if not have_command
  subdir_done()
endif

# The packer's benchmark reads its inputs with this too.
pack_table_source = files('pack_table.cc')
cli_sources = pack_table_source + files(
  'child.cc',
  'convert_command.cc',
  'devices_command.cc',
  'flags.cc',
  'main.cc',
  'pack_command.cc',
  'progress_line.cc',
  'replay_command.cc',
  'replay_output.cc',
  'report_command.cc',
  'run_command.cc',
  'trace_arguments.cc',
)

cucache_exe = executable(
  'cucache',
  cli_sources,
  include_directories: root_inc,
  cpp_args: '-DCUCACHE_VERSION_TEXT="@0@"'.format(meson.project_version()),
  dependencies: [trace_dep, cli11_dep],
  # Its time goes in the libraries, and CLI11 is very slow to optimise.
  override_options: ['optimization=0'],
  install: true,
  install_rpath: '$ORIGIN/..' / get_option('libdir'),
)
