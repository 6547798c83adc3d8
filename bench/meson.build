subdir('allocator')
subdir('packer')
subdir('matrix')
