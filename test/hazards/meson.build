# These go through the shipped CUDA driver, so they need the stand-in.
if not have_cuda
  subdir_done()
endif

hazards_test = executable(
  'hazards-test',
  'devices_test.cc',
  'graphs_test.cc',
  'handles_test.cc',
  'memory_test.cc',
  'streams_test.cc',
  'workload.cc',
  'workload_test.cc',
  dependencies: [cucache_dep, standin_dep, test_dep],
  override_options: test_options,
)
foreach tag, suites : {
  'streams': ['threads'],
  'devices': [],
  'errors': [],
  'graphs': ['threads'],
  'memory': [],
  'pressure': ['threads'],
  'random': ['threads'],
  'stalls': [],
  'failures': [],
  'gpu': ['gpu'],
}
  test(
    'hazards-' + tag,
    hazards_test,
    args: '[@0@]'.format(tag),
    env: standin_env,
    depends: standin_lib,
    suite: ['hazards'] + suites,
    priority: tag in ['failures', 'random'] ? 1 : 0,  # The slowest start first.
    timeout: 600,
  )
endforeach

# Two libraries from one source, as a program's plug-ins would be.
process_libraries = []
foreach name : ['first', 'second']
  process_libraries += shared_library(
    'hazards-' + name,
    'library.cc',
    cpp_args: '-DLIBRARY=' + name,
    dependencies: cucache_dep,
    include_directories: root_inc,
    gnu_symbol_visibility: 'hidden',
    override_options: test_options,
  )
endforeach
process_test = executable(
  'process-test',
  'process_test.cc',
  link_with: process_libraries,
  dependencies: [cucache_dep, standin_dep],
  override_options: test_options,
)
foreach scenario : ['statics', 'libraries', 'fork', 'fork-before-use']
  test(
    'process-' + scenario,
    find_program('process_test.sh'),
    args: [process_test, scenario],
    env: standin_env,
    depends: standin_lib,
    suite: 'hazards',
    timeout: 300,
  )
endforeach
