nfs_sources += files('cache.c', 'disk.c', 'file.c', 'index.c', 'share.c', 'transfer.c', 'warm.c')
