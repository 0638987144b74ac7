nfs_sources += files(
  'acl.c', 'attributes.c', 'call.c', 'callback.c', 'codec.c', 'data.c', 'monitor.c', 'mount.c',
  'names.c', 'nlm.c', 'nlm_owner.c', 'portmap.c', 'readdir.c')
