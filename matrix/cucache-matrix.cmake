# Included by cucache-config.cmake.
_cucache_import(matrix SHARED libcucache-matrix.so cucache::cucache)
_cucache_import(matrix_static STATIC libcucache-matrix.a cucache::static openblas)
