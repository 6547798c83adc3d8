driver_test_sources = files('aliases_test.cc', 'contract_test.cc', 'prices_test.cc', 'simulator_test.cc')
driver_test_sources += files('retry_test.cc')
driver_test_deps = [cucache_dep, test_dep]
if have_cuda
  driver_test_sources += files('cuda_driver_test.cc', 'release_test.cc')
  driver_test_deps += standin_dep
endif
driver_test = executable(
  'driver-test',
  driver_test_sources,
  dependencies: driver_test_deps,
  override_options: test_options,
)

test('simulator', driver_test, args: '[simulator]', suite: ['driver', 'threads'], timeout: 300)
test('retry', driver_test, args: '[retry]', suite: 'driver', timeout: 300)
test(
  'contract-simulator',
  driver_test,
  args: '[contract]',
  env: {'CUCACHE_BACKEND': 'sim', 'CUCACHE_SIM_DEVICES': '2'},
  suite: 'driver',
  timeout: 300,
)

if have_cuda
  contract_env = environment({'CUCACHE_BACKEND': 'cuda', 'CUCACHE_SIM_DEVICES': '2'})
  contract_env.prepend('LD_LIBRARY_PATH', standin_dir)
  # Here it runs over the stand-in, and from tools/gpu-check on a GPU.
  test(
    'contract-cuda',
    driver_test,
    args: '[contract]',
    env: contract_env,
    depends: standin_lib,
    suite: ['driver', 'gpu'],
    timeout: 300,
  )
  test(
    'cuda-driver',
    driver_test,
    args: '[standin]',
    env: standin_env,
    depends: standin_lib,
    suite: 'driver',
    timeout: 300,
  )
  test(
    'cuda-free',
    driver_test,
    args: '[release]',
    env: standin_env,
    depends: standin_lib,
    suite: 'driver',
    timeout: 300,
  )
  features_test = executable(
    'features-test',
    'features_test.cc',
    dependencies: driver_test_deps,
    export_dynamic: true,  # The library is to find the calls that it defines.
    override_options: test_options,
  )
  # The runtime counts its devices once, and the second has more.
  foreach name, tags : {'features': [], 'refusals': '[refusals]'}
    test('cuda-' + name, features_test, args: tags, env: standin_env, depends: standin_lib, suite: 'driver')
  endforeach
  test(
    'cuda-runtimes',
    find_program('runtimes_test.sh'),
    args: [standin_lib, cucache_lib, get_variable('cucache_matrix_lib', [])],
    suite: 'tools',
    timeout: 300,
  )
endif

# It packs every job of the suite 'gpu', so the whole build must be finished.
if is_variable('probe_exe')
  test(
    'gpu-check',
    find_program('gpu_check_test.sh'),
    args: [meson.project_source_root() / 'tools/gpu-check', meson.project_build_root()],
    depends: [driver_test, probe_exe, standin_lib],
    suite: 'tools',
    priority: 1,
    timeout: 600,
  )
endif
