# What a build by pip needs, all checked at once so that one message can name
# everything that is missing.
missing = []
foreach name, package : {
  'CLI11': 'libcli11-dev',
  'fmt': 'libfmt-dev',
  'nlohmann_json': 'nlohmann-json3-dev',
  'simdjson': 'libsimdjson-dev',
  'zlib': 'zlib1g-dev',
}
  if not dependency(name, required: false).found()
    missing += package
  endif
endforeach
if not cxx.has_header('utf8cpp/utf8.h')
  missing += 'libutfcpp-dev'
endif
if missing.length() > 0
  error(
    'cucache cannot be built without some C++ libraries. On Debian or Ubuntu, run:',
    'apt-get install pkg-config', ' '.join(missing),
  )
endif

python = import('python').find_installation(pure: false)
if toolkit == ''
  toolkit = meson.current_build_dir() / 'toolkit'
  run_command(python, files('link_toolkit.py'), toolkit, check: true)
endif
