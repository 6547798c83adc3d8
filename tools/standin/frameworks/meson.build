# What tools/on-standin preloads beside the stand-in runtime. These have a
# folder of their own, so that the tests' LD_LIBRARY_PATH does not find them.
shared_library('cuda', 'libcuda.cc', link_with: standin_lib, dependencies: cuda_headers_dep, soversion: 1)
shared_library('standin-cublas', 'cublas.cc')
