# The link wrapper, and the CMake package. The other adapters are compiled into
# libcucache, or are headers.
wrap_options = ''
if have_cuda
  # The first makes the linker take the wrappers wherever it meets the archive.
  wrap_options = '--undefined=__wrap_cudaFree'
  # The rest of those in intercepted.h.
  wrapped_calls = own_wrapped_calls + [
    'cudaMalloc3D',
    'cudaMallocHost',
    'cudaIpcGetMemHandle',
    'cudaDeviceReset',
    'cudaDeviceEnablePeerAccess',
    'cudaMemcpyPeerAsync',
    'cudaMallocArray',
    'cudaMalloc3DArray',
    'cudaMallocMipmappedArray',
    'cudaHostRegister',
    'cudaDeviceSetLimit',
    'cudaGetSymbolAddress',
    'cudaFuncGetAttributes',
    'cudaLibraryLoadData',
    'cudaLibraryLoadFromFile',
    'cudaGraphInstantiate',
    'cudaGraphInstantiateWithFlags',
    'cudaMemcpyToSymbol',
    'cudaMemcpyToSymbol_ptds',
  ]
  foreach name : [
    'cudaFreeAsync',
    'cudaMemcpy3DPeerAsync',
    'cudaStreamBeginCapture',
    'cudaStreamBeginCaptureToGraph',
    'cudaStreamEndCapture',
    'cudaStreamAttachMemAsync',
    'cudaMallocAsync',
    'cudaMallocFromPoolAsync',
    'cudaGraphInstantiateWithParams',
    'cudaGraphUpload',
    'cudaGraphLaunch',
    'cudaLaunchKernel',
    '__cudaLaunchKernel',
    'cudaLaunchCooperativeKernel',
    'cudaLaunchKernelExC',
  ]
    wrapped_calls += [name, name + '_ptsz']
  endforeach
  foreach name : wrapped_calls
    wrap_options += ',--wrap=' + name
  endforeach

  # Hidden, so that each shared object reaches the runtime that it was linked to.
  cucache_wrap_lib = static_library(
    'cucache-wrap',
    'wrap.cc',
    'wrap_attaching.cc',
    'wrap_sharing.cc',
    include_directories: [public_inc, internal_inc],
    cpp_args: ['-fno-exceptions', '-fno-plt'],
    dependencies: cuda_headers_dep,
    gnu_symbol_visibility: 'hidden',
    override_options: ['unity=off'],  # The linker takes a file only if it is needed.
    pic: true,
    install: true,
  )
  cucache_wrap_dep = declare_dependency(
    link_with: cucache_wrap_lib,
    link_args: '-Wl,' + wrap_options,
    dependencies: cucache_dep,
  )
  meson.override_dependency('cucache-wrap', cucache_wrap_dep)

  # nvcc rejects -Wl, and g++ rejects -Xlinker=.
  foreach name, prefix : {'cucache-wrap': '-Wl,', 'cucache-wrap-nvcc': '-Xlinker='}
    pkgconfig.generate(
      name: name,
      description: 'Sends a program\'s cudaMalloc and cudaFree to cucache',
      libraries: [prefix + wrap_options, '-L${libdir}', '-lcucache-wrap'],
      requires: 'cucache',
    )
  endforeach
endif

# A relative path where there is one, so that the installed tree can be moved.
include_dir = get_option('prefix') / get_option('includedir')
if not fs.is_absolute(get_option('libdir'))
  include_dir = get_option('includedir')
  foreach part : get_option('libdir').split('/')
    include_dir = '..' / include_dir
  endforeach
endif
cmake_package_dir = get_option('libdir') / 'cmake/cucache'
foreach file : ['cucache-config.cmake', 'cucache-config-version.cmake']
  configure_file(
    input: file + '.in',
    output: file,
    format: 'cmake@',
    configuration: {
      'version': meson.project_version(),
      'major': meson.project_version().split('.')[0],
      'include_dir': include_dir,
      'system_libraries': ' '.join(system_libraries),
      'wrap_options': wrap_options.replace(',', '$<COMMA>'),
    },
    install_dir: cmake_package_dir,
  )
endforeach
