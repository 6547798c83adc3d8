subdir('allocator')
subdir('packer')
subdir('matrix')
subdir('load')
