nfs_lock = declare_dependency(dependencies: dataplane,
  link_with: static_library('nfs_lock', 'interval.c', 'lock.c', dependencies: dataplane))
