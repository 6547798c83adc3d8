report_sources = files(
  'call_stacks.cc',
  'linkage.cc',
  'program.cc',
  'recorder.cc',
  'symbols.cc',
  'trace_file.cc',
  'usage_mirror.cc',
  'usage_report.cc',
)

# libbacktrace comes with GCC, and Clang finds it there. It goes into cucache's
# libraries as one object, so that a static link need not name it.
backtrace_archive = run_command(cxx.cmd_array(), '-print-file-name=libbacktrace.a', check: true).stdout().strip()
assert(fs.is_absolute(backtrace_archive), 'libbacktrace.a, which comes with g++, was not found')
backtrace_headers_dep = declare_dependency(compile_args: '-idirafter' + fs.parent(backtrace_archive) / 'include')
backtrace_object = custom_target(
  'backtrace',
  input: backtrace_archive,
  output: 'backtrace.o',
  command: [find_program('ld'), '-r', '--whole-archive', '@INPUT@', '-o', '@OUTPUT@'],
)
