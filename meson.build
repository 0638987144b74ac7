project('rnicd', 'c',
  version: '0.1.0',
  license: 'BSD-3-Clause',
  meson_version: '>= 1.0',
  default_options: ['c_std=gnu11', 'cpp_std=c++17', 'warning_level=2', 'werror=true',
                    'buildtype=debugoptimized', 'b_staticpic=false'])

add_project_arguments('-D_GNU_SOURCE', '-DALLOW_EXPERIMENTAL_API', '-Wshadow',
  '-Wmissing-prototypes', '-DRNICD_VERSION="@0@"'.format(meson.project_version()), language: 'c')

root = include_directories('.')
dpdk = dependency('libdpdk', version: '>= 22.11', include_type: 'system')
threads = dependency('threads')
isal = dependency('libisal')
jansson = dependency('jansson')
mnl = dependency('libmnl')
numa = dependency('numa')
sodium = dependency('libsodium')
uring = dependency('liburing')
# The daemon shares rdma-core's types and constants, and links none of it.
verbs_headers = dependency('libibverbs').partial_dependency(compile_args: true)

subdir('dataplane')
subdir('rdma')
subdir('roce')
subdir('iwarp')
subdir('nfs-offload')
subdir('mgmt')
subdir('bench')
subdir('packaging')
subdir('tests')
