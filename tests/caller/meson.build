executable('rdma-caller', 'rdma_caller.c', dependencies: nfs_offload)
