adapters_test = executable(
  'adapters-test',
  'adapters_test.cc',
  'c_control_test.cc',
  have_cuda ? ['captures_test.cc', 'devices_test.cc', 'free_modes_test.cc', 'refusals_test.cc', 'wrap_test.cc'] : [],
  dependencies: [test_dep, dl_dep, have_cuda ? [cucache_wrap_dep, standin_dep] : cucache_dep],
  cpp_args: '-Wno-missing-field-initializers',
  override_options: test_options,
)
test(
  'adapters',
  adapters_test,
  env: have_cuda ? standin_env : {},
  depends: have_cuda ? standin_lib : [],
  suite: ['adapters', 'threads'],
  timeout: 300,
)
if have_cuda
  four_devices = environment({'CUCACHE_SIM_DEVICES': '4'})
  four_devices.prepend('LD_LIBRARY_PATH', standin_dir)
  test(
    'adapters-devices',
    adapters_test,
    args: '[devices]',
    env: four_devices,
    depends: standin_lib,
    suite: ['adapters', 'threads'],
    timeout: 300,
  )
endif

test(
  'manual-snippets',
  find_program('check_snippets.py'),
  args: [meson.project_source_root(), 'docs/getting-started.md', 'docs/migration.md'],
  suite: 'adapters',
)

if have_cuda
  test(
    'manual-calls',
    find_program('check_calls.py'),
    args: [meson.project_source_root(), cuda_root / 'include/cuda_runtime_api.h'],
    suite: 'adapters',
  )
endif

# A program that is built without a sanitizer cannot load a library built with one.
unsanitized = get_option('b_sanitize') == 'none'

if have_cuda and have_command and unsanitized
  unchanged_program = executable(
    'unchanged-program',
    'unchanged_program.cc',
    dependencies: standin_dep,
  )
  # A plug-in's runtime is out of the global scope.
  unchanged_plugin = shared_module(
    'unchanged-plugin',
    'unchanged_program.cc',
    dependencies: standin_dep,
  )
  test(
    'run',
    find_program('run_test.py'),
    args: [cucache_exe, unchanged_program, unchanged_plugin, cuda_root, cuda_libdir],
    env: standin_env,
    depends: [cucache_preload_lib, standin_lib],
    suite: 'adapters',
    timeout: 300,
  )
endif

# Whatever `meson install` copies has to be built first.
installed_targets = [cucache_lib, cucache_static_lib]
foreach name : [
  'cucache_preload_lib',
  'cucache_wrap_lib',
  'cucache_matrix_lib',
  'cucache_matrix_static_lib',
  'cucache_exe',
]
  installed_targets += get_variable(name, [])
endforeach

# Slowest first.
consumers = ['tarball', 'subproject', 'headers', 'libraries', 'cmake', 'meson', 'getting-started']
if have_cuda
  consumers += [
    'thrust',
    'cub',
    'cuda12',
    'resource',
    'resource-later',
    'kaldi',
    'nvcc',
    'wrap',
    'run',
    'c',
    'python',
  ]
  foreach framework : ['torch', 'cupy']
    test(
      'real-' + framework,
      find_program('clients/frameworks.py'),
      args: [framework, cucache_lib],
      suite: 'gpu',
      timeout: 300,
    )
  endforeach
endif

if unsanitized
  consumers_script = find_program('consumers.sh')
  foreach name : consumers
    test(
      'consumer-' + name,
      consumers_script,
      args: [name, meson.project_build_root(), have_cuda ? [cuda_root, cuda_libdir] : []],
      depends: [installed_targets, have_cuda ? standin_lib : []],
      suite: 'consumers',
      timeout: 900,
    )
  endforeach
endif
