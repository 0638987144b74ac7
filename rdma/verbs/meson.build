verbs_service = declare_dependency(
  link_with: static_library('verbs_service',
    'message.c',
    'service/application.c',
    'service/channel.c',
    'service/commands.c',
    'service/cq.c',
    'service/device.c',
    'service/domain.c',
    'service/doorbell.c',
    'service/identifier.c',
    'service/objects.c',
    'service/queue_pair.c',
    'service/redial.c',
    'service/user.c',
    'service/view.c',
    'service/work.c',
    dependencies: rdma),
  dependencies: rdma)

# It is loaded into programs that were built without sanitizers.
verbs_plain_build = ['b_sanitize=none']
verbs_library_folder = get_option('libdir') / 'rnicd'
verbs_memory_map_sources = files('library/coverage.c', 'library/mappings.c')
verbs_library = shared_library('rnic-verbs',
  'message.c',
  'library/cm_endpoint.c',
  'library/cm_event.c',
  'library/cm_id.c',
  'library/cm_multicast.c',
  'library/cm_qp.c',
  'library/cq.c',
  'library/device.c',
  'library/device_files.c',
  'library/domain.c',
  verbs_memory_map_sources,
  'library/memory.c',
  'library/mirror.c',
  'library/object.c',
  'library/post.c',
  'library/qp.c',
  'library/query.c',
  'library/region.c',
  'library/session.c',
  'library/unsupported.c',
  include_directories: root,
  dependencies: [threads, verbs_headers],
  # Prefetching for a write. Every x86-64 processor takes the instruction.
  c_args: meson.get_compiler('c').get_supported_arguments('-mprfchw', '-fno-plt'),
  link_args: ['-Wl,-z,initfirst', '-Wl,-z,now', '-Wl,-Bsymbolic-functions'],
  gnu_symbol_visibility: 'hidden',
  override_options: verbs_plain_build,
  install: true,
  install_dir: verbs_library_folder)

# Where `rnic run` looks for it.
verbs_location = declare_dependency(include_directories: root, compile_args: [
  '-DVERBS_LIBRARY_FOLDER="@0@"'.format(verbs_library_folder),
])
