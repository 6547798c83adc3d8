project('client', 'cpp', default_options: ['cpp_std=c++17'])

executable('app', 'native.cc', dependencies: dependency('cucache'))

wrap = dependency('cucache-wrap', required: false)
if wrap.found()
  add_languages('c', native: false)
  executable('wrap', 'app.c', dependencies: wrap, link_args: '-lcudart')
endif
