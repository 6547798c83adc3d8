# The figures are the same in every build, and take minutes in an unoptimised one.
if have_command and get_option('optimization') != '0'
  test(
    'ceilings',
    find_program('python3'),
    args: [files('ceilings_test.py'), cucache_exe],
    suite: 'footprint',
    timeout: 300,
  )
endif
