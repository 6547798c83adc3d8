if not trace_dep.found()
  subdir_done()
endif

trace_test = executable(
  'trace_test',
  'load_test.cc',
  'replay_test.cc',
  'round_trip_test.cc',
  'fuzz_main.cc',
  dependencies: [test_dep, trace_dep],
  override_options: test_options,
)
test('trace', trace_test, args: '~[threads]~[real-files]', suite: 'trace', timeout: 300)
test('trace-threads', trace_test, args: '[threads]', suite: ['trace', 'threads'], timeout: 300)
# Other people's files cannot be in the repository: see tools/trace/README.md.
run_target('trace-real-files', command: [trace_test, '[real-files]'])

if have_command
  # Each of its calls must leave a frame.
  planted = executable('planted', 'planted.cc', dependencies: cucache_dep, override_options: test_options)
  foreach name, suites : {'command': 'trace', 'verdict': 'trace', 'recording': 'trace', 'snapshot': 'trace', 'page': ['tools', 'browser']}
    test(
      name,
      find_program('python3'),
      args: [files(name + '_test.py'), cucache_exe] + (name in ['verdict', 'recording'] ? [planted] : []),
      suite: suites,
      timeout: 300,
    )
  endforeach
endif
