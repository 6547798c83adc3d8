core_test = executable(
  'core-test',
  'calls_test.cc',
  'models_test.cc',
  'policy_test.cc',
  dependencies: [cucache_internal_dep, test_dep],
  override_options: test_options,
)
test('core', core_test, suite: 'core', timeout: 300)
test(
  'core-files',
  find_program('python3'),
  args: [files('files_test.py'), core_test],
  suite: 'core',
  timeout: 300,
)
