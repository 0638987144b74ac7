#include "rdma/verbs/message.h"

#include <sys/socket.h>

#include "rdma/verbs/protocol.h"

union descriptors {
	struct cmsghdr header;
	char space[CMSG_SPACE(GREETING_DESCRIPTORS * sizeof(int))];
};

ssize_t message_send(int socket, const void *bytes, size_t length, const int *fds,
		     unsigned int fd_count, int flags)
{
	struct iovec vector = { .iov_base = (void *)bytes, .iov_len = length };
	struct msghdr message = { .msg_iov = &vector, .msg_iovlen = 1 };
	union descriptors control = { .space = { 0 } };

	if (fd_count > 0) {
		control.header.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&control.header), fds, fd_count * sizeof(int));
		message.msg_control = &control;
		message.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
	}
	return sendmsg(socket, &message, flags | MSG_NOSIGNAL);
}

ssize_t message_receive(int socket, void *bytes, size_t length, int *fds, unsigned int fd_count,
			int flags)
{
	struct iovec vector = { .iov_base = bytes, .iov_len = length };
	union descriptors control = { .space = { 0 } };
	struct msghdr message = {
		.msg_iov = &vector,
		.msg_iovlen = 1,
		.msg_control = &control,
		/* Without padding, which would have room for one more. */
		.msg_controllen = fd_count > 0 ? CMSG_LEN(fd_count * sizeof(int)) : 0,
	};
	ssize_t received = recvmsg(socket, &message, flags | MSG_CMSG_CLOEXEC);

	if (received > 0 && fd_count > 0 && control.header.cmsg_type == SCM_RIGHTS)
		memcpy(fds, CMSG_DATA(&control.header), control.header.cmsg_len - CMSG_LEN(0));
	return received;
}
