fs_groups = ['access', 'data', 'exports', 'failures', 'files', 'model', 'power', 'scale', 'state',
  'threads']
fs_test_sources = ['main.c', 'rig.c']
foreach group : fs_groups
  fs_test_sources += 'test_' + group + '.c'
endforeach
test_fs = executable('test_fs', fs_test_sources, dependencies: [cmocka, nfs_offload])
foreach group : fs_groups
  test(group, test_fs, args: group, suite: 'fs', timeout: 120)
endforeach
