nfs_sources += files('interval.c', 'lock.c')
