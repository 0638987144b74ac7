# Each folder adds its files to this list.
nfs_sources = []

# Pages and files.
subdir('cache')
subdir('fs')

# RPC and its transports.
subdir('rpc')

# Locks, and NFS version 4.
subdir('lock')
subdir('v4')

# NFS version 3 and its side protocols.
subdir('v3')

nfs_sources += files('service.c')

nfs_offload = declare_dependency(
  link_with: static_library('nfs-offload', nfs_sources, dependencies: [roce, sodium, uring]),
  dependencies: [roce, sodium, uring])
