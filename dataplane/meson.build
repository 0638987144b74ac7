dataplane_needs = [dpdk, threads, mnl, numa, sodium]
dataplane = declare_dependency(include_directories: root, dependencies: dataplane_needs)
