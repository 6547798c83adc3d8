subdir('packer')
