subdir('packer')
subdir('matrix')
