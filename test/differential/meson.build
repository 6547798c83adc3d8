# Random programs that are right on plain CUDA, through each way into cucache.
if not have_cuda
  subdir_done()
endif

differential_parts = {}
foreach name, sources : {'program': ['main.cc', 'program.cc'], 'cuda': 'cuda_ways.cc', 'cucache': 'cucache_ways.cc'}
  differential_parts += {
    name: static_library(
      'differential-' + name,
      sources,
      dependencies: standin_dep,
      override_options: test_options,
    ),
  }
endforeach
differential_programs = []
foreach name, made_of : {
  'plain': ['cuda', []],
  'wrapped': ['cuda', cucache_wrap_dep],
  'native': ['cucache', cucache_dep],
}
  differential_programs += executable(
    'differential-' + name,
    link_whole: [differential_parts['program'], differential_parts[made_of[0]]],
    dependencies: [standin_dep, threads_dep, made_of[1]],
  )
endforeach
# `cucache run` cannot preload its library ahead of a sanitizer's.
differential_runs = have_command and get_option('b_sanitize') == 'none'
test(
  'differential',
  find_program('compare_test.py'),
  args: [differential_programs, differential_runs ? cucache_exe : []],
  env: standin_env,
  depends: [standin_lib, cucache_preload_lib],
  suite: 'differential',
  timeout: 600,
)

# What CUDA comes through without a leak.
static_plugin = shared_module(
  'static-plugin',
  'plugin.cc',
  dependencies: [cucache_static_dep, standin_dep],
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'plugin.map',
  override_options: test_options,
)
recovery_test = executable(
  'recovery-test',
  'host_failures_test.cc',
  'unload_test.cc',
  dependencies: [cucache_dep, standin_dep, test_dep],
  cpp_args: ['-Wno-missing-field-initializers', '-DCUCACHE_TEST_PLUGIN="@0@"'.format(static_plugin.full_path())],
  override_options: test_options,
)
foreach name, args : {'host-failures': [], 'plug-in-unload': '[unload]'}
  test(
    name,
    recovery_test,
    args: args,
    env: standin_env,
    depends: [standin_lib, static_plugin],
    suite: 'differential',
    timeout: 600,
  )
endforeach
