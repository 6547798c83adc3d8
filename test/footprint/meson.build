# The figures are the same in every build, so only a fast one measures them.
if trace_dep.found() and get_option('optimization') != '0' and get_option('b_sanitize') == 'none'
  test(
    'ceilings',
    find_program('python3'),
    args: [files('ceilings_test.py'), footprint_exe],
    suite: 'footprint',
    timeout: 300,
  )
endif
