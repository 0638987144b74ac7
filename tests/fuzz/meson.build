fuzz_needs = [sim_server, mgmt, iwarp_rig]
fuzz_targets = static_library('fuzz_targets',
  'cm.c', 'control.c', 'exports.c', 'files.c', 'frames.c', 'program_seeds.c', 'programs.c',
  'iwarp.c', 'mutate.c', 'rings.c', 'script.c', 'targets.c', 'transports.c', 'wire.c',
  dependencies: fuzz_needs)

fuzz_replay = executable('fuzz-replay', 'replay.c', link_with: fuzz_targets,
  dependencies: fuzz_needs)
foreach name : ['chunks', 'cm', 'control', 'exports', 'frames', 'mount', 'nfs3', 'nfs4', 'nfsacl',
                'nlm', 'nsm', 'portmap', 'records', 'rings', 'iwarp']
  test(name, fuzz_replay, args: name, suite: 'fuzz', timeout: 120)
endforeach

# Only clang can link it.
executable('fuzz-search', 'search.c', link_with: fuzz_targets, dependencies: fuzz_needs,
  link_args: '-fsanitize=fuzzer', build_by_default: false)
