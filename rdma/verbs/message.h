/* Bytes with descriptors over a Unix socket. Both calls return what sendmsg and recvmsg do. */
#pragma once

#include <sys/types.h>

ssize_t message_send(int socket, const void *bytes, size_t length, const int *fds,
		     unsigned int fd_count, int flags);

/* Sets as many of `fds` as arrive, close-on-exec. The kernel drops any beyond `fd_count`. */
ssize_t message_receive(int socket, void *bytes, size_t length, int *fds, unsigned int fd_count,
			int flags);
