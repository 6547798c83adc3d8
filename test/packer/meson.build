packer_test = executable(
  'packer-test',
  'manager_test.cc',
  'planner_test.cc',
  dependencies: [test_dep, cucache_dep],
  override_options: test_options,
)
test('packer', packer_test, suite: 'packer', timeout: 300)

if have_command
  test(
    'pack-command',
    find_program('command_test.sh'),
    args: cucache_exe,
    suite: 'packer',
    timeout: 300,
  )
endif
