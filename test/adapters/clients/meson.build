project('client', 'cpp', default_options: ['cpp_std=c++17'])

executable('app', 'native.cc', dependencies: dependency('cucache'))
