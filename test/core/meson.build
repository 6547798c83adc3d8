core_test = executable(
  'core-test',
  'allocator_test.cc',
  'calls_test.cc',
  'fit_test.cc',
  'graphs_test.cc',
  'irregular_test.cc',
  'keep_to_stream_test.cc',
  'limits_test.cc',
  'models_test.cc',
  'policy_test.cc',
  'stitching_test.cc',
  'stream_forms_test.cc',
  'streams_test.cc',
  'threads_test.cc',
  'views_test.cc',
  dependencies: [cucache_internal_dep, json_dep, test_dep],
  override_options: test_options,
)
test('core', core_test, args: '~[threads]~[.]', suite: 'core', timeout: 300)
test(
  'core-threads',
  core_test,
  args: '[threads]',
  suite: ['core', 'threads'],
  timeout: 300,
)
test(
  'core-files',
  find_program('python3'),
  args: [files('files_test.py'), core_test],
  suite: 'core',
  timeout: 300,
)
# Ten million blocks would take a sanitizer too long.
if get_option('b_sanitize') == 'none'
  test('core-soak', core_test, args: '[soak]', suite: 'footprint', timeout: 600)
endif

host_memory_test = executable(
  'host-memory-test',
  'host_memory_test.cc',
  dependencies: [cucache_internal_dep, test_dep],
  override_options: test_options,
)
test('core-host-memory', host_memory_test, suite: 'core')
