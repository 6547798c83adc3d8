executable('steady', 'steady.cc', dependencies: cucache_dep)
