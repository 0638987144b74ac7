roce = declare_dependency(dependencies: [dataplane, isal, verbs_headers])
