# Programs that know nothing of cucache, which must not change what they do. Here
# they run over the stand-in, and from tools/gpu-check on a GPU.
if not (have_cuda and have_command and unsanitized)
  subdir_done()
endif

programs_env = environment({
  'CUCACHE_SIM_CAPACITY': '1GiB',
  'CUCACHE_SIM_DEVICES': '2',
  'CUCACHE_STANDIN_FREE_WAITS': '1',
  'CUCACHE_STANDIN_STRICT': '1',
})
programs_env.prepend('LD_LIBRARY_PATH', standin_dir)

programs = {}
foreach name : [
  'arrays',
  'captured_graph',
  'devices',
  'explicit_graph',
  'ipc',
  'limits',
  'managed',
  'pitched',
  'stream_ordered',
  'streams',
  'textures',
  'volumes',
  'zero_copy',
]
  programs += {
    name: static_library(
      name,
      name + '.cc',
      dependencies: standin_dep,
      override_options: test_options,
    ).extract_all_objects(recursive: false),
  }
endforeach
if nvcc.found()
  programs += {
    'kernels': custom_target(
      input: 'kernels.cu',
      output: 'kernels.o',
      depfile: 'kernels.d',
      command: [nvcc, nvcc_args, '-I' + meson.project_source_root()],
    ),
  }
endif

foreach name, object : programs
  ways = []
  foreach way, wrapper : {'plain': [], 'wrapped': cucache_wrap_dep}
    ways += executable(
      name + '-' + way,
      name == 'kernels' ? object : [],
      objects: name == 'kernels' ? [] : object,
      dependencies: [wrapper, standin_dep, threads_dep],
    )
  endforeach
  test(
    'program-' + name,
    find_program('compare.sh'),
    args: [cucache_exe, ways],
    env: programs_env,
    depends: [standin_lib, cucache_preload_lib],
    suite: ['programs', 'gpu'],
    timeout: 120,
  )
endforeach
