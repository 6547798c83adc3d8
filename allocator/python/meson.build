# The Python package. pyproject.toml sets -Dwheel=true, and takes only the files
# that are tagged python-runtime.
bridge_lib = shared_library('cucache-python-bridge', 'bridge.cc', 'stacks.cc', dependencies: cucache_dep)
if not get_option('wheel')
  subdir_done()
endif

package_dir = python.get_install_dir() / 'cucache'
cuda_major = cxx.get_define(
  'CUDART_VERSION',
  prefix: '#include <cuda_runtime_api.h>',
  dependencies: cuda_headers_dep,
).to_int() / 1000

python.install_sources(
  'cucache/__init__.py',
  'cucache/__main__.py',
  'cucache/_compile.py',
  'cucache/_library.py',
  'cucache/_page.py',
  'cucache/_startup.py',
  'cucache/_usage.py',
  'cucache/cupy.py',
  'cucache/py.typed',
  'cucache/torch.py',
  subdir: 'cucache',
)
python.install_sources('cucache.pth')
configure_file(
  input: 'cucache/_build.py.in',
  output: '_build.py',
  configuration: {'cuda_major': cuda_major, 'toolkit': get_option('toolkit')},
  install_dir: package_dir,
  install_tag: 'python-runtime',
)

# What cucache.torch.install() compiles.
install_subdir('c10', install_dir: package_dir, install_tag: 'python-runtime')
install_subdir('../include', install_dir: package_dir, install_tag: 'python-runtime')

# A wheel has no symbolic links, so each library is named by its soname.
patchelf = find_program('patchelf')
binaries = {
  'bin/cucache': cucache_exe,
  'lib/libcucache.so.0': cucache_lib,
  'lib/libcucache-preload.so': cucache_preload_lib,
  'lib/libcucache-python.so': bridge_lib,
}
# The command's libraries, which the machine that installs the wheel may lack.
foreach name : ['fmt', 'simdjson']
  file = dependency(name).get_variable('libdir', default_value: '') / 'lib@0@.so'.format(name)
  if fs.is_file(file)
    soname = run_command(patchelf, '--print-soname', file, check: true).stdout().strip()
    binaries += {'lib' / soname: file}
  endif
endforeach

runtime_dir = '$ORIGIN/../../nvidia/cu@0@/lib'.format(cuda_major)
if get_option('toolkit') != ''
  runtime_dir = cuda_libdir
endif
foreach path, binary : binaries
  custom_target(
    'wheel-' + fs.name(path),
    input: binary,
    output: fs.name(path),
    command: [patchelf, '--set-rpath', '$ORIGIN/../lib:' + runtime_dir, '--output', '@OUTPUT@', '@INPUT@'],
    install: true,
    install_dir: package_dir / fs.parent(path),
    install_tag: 'python-runtime',
  )
endforeach
