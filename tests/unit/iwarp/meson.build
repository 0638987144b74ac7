iwarp_rig = declare_dependency(
  link_with: static_library('iwarp_rig', 'rig.c', dependencies: iwarp),
  dependencies: iwarp)

test('stream', executable('test_stream', 'test_stream.c', dependencies: [cmocka, iwarp_rig]),
  suite: 'iwarp', timeout: 300)
