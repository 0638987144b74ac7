if not get_option('tests')
  subdir_done()
endif

cmocka = dependency('cmocka')

# The simulation, and unit tests of the dataplane and the transport.
subdir('sim')
subdir('unit/dataplane')
subdir('unit/iwarp')

# Unit tests of the cache and the file operations.
subdir('unit/fs')

# Unit tests of RPC.
subdir('unit/rpc')

# Unit tests of locks and NFS version 4.
subdir('unit/lock')
subdir('unit/nfs')
subdir('caller')

# Unit tests of the verbs library.
subdir('unit/verbs')
subdir('verbs')

# Fuzz targets.
subdir('fuzz')

shared_module('late-threads', 'lab/late_threads.c', override_options: verbs_plain_build)
