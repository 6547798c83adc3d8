# The random programs need only the simulator. With a toolkit they reach it
# through the shipped CUDA driver.
workload_test = executable(
  'workload-test',
  'actor.cc',
  'actor_graphs.cc',
  have_cuda ? 'machine_standin.cc' : 'machine_direct.cc',
  'workload.cc',
  'workload_test.cc',
  dependencies: [cucache_dep, test_dep] + (have_cuda ? [standin_dep] : []),
  override_options: test_options,
)
foreach tag, suites : {'random': ['threads'], 'failures': []}
  test(
    'hazards-' + tag,
    workload_test,
    args: '[@0@]'.format(tag),
    env: have_cuda ? standin_env : {},
    depends: have_cuda ? [standin_lib] : [],
    suite: ['hazards'] + suites,
    priority: 1,  # The slowest start first.
    timeout: 600,
  )
endforeach

# The rest call CUDA themselves, so they need the stand-in.
hazard_suites = {
  'streams': ['threads'],
  'devices': [],
  'errors': [],
  'graphs': ['threads'],
  'memory': [],
  'no-stream': [],
  'unannounced': ['threads'],
  'pressure': ['threads'],
  'stalls': [],
  'gpu': ['gpu'],
}
process_scenarios = ['statics', 'libraries', 'fork', 'fork-before-use']
if not have_cuda
  skip = ['-c', 'echo "skipped: there is no CUDA toolkit"; exit 77']
  foreach tag : hazard_suites.keys()
    test('hazards-' + tag, find_program('sh'), args: skip, suite: 'hazards')
  endforeach
  foreach scenario : process_scenarios
    test('process-' + scenario, find_program('sh'), args: skip, suite: 'hazards')
  endforeach
  subdir_done()
endif

hazards_test = executable(
  'hazards-test',
  'devices_test.cc',
  'graphs_test.cc',
  'handles_test.cc',
  'memory_test.cc',
  'no_stream_test.cc',
  'stalls_test.cc',
  'streams_test.cc',
  'unannounced_test.cc',
  dependencies: [cucache_dep, standin_dep, test_dep],
  override_options: test_options,
)
foreach tag, suites : hazard_suites
  test(
    'hazards-' + tag,
    hazards_test,
    args: '[@0@]'.format(tag),
    env: standin_env,
    depends: standin_lib,
    suite: ['hazards'] + suites,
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
foreach scenario : process_scenarios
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
