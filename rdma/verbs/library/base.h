/* Small definitions for the whole library, which lives in other people's programs. */
#pragma once

#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <sys/single_threaded.h>

/* Stands in for the system's function of that name, whichever version a program asks for. */
#define EXPORT __attribute__((visibility("default")))
#define UNUSED __attribute__((unused))

#define container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

/* Inside the library an error is a negative errno. These turn it into each API's convention. */

static inline void *fail_null(int status)
{
	errno = -status;
	return NULL;
}

static inline int as_errno(int status)
{
	if (status < 0)
		errno = -status;
	return -status;
}

static inline int as_minus_one(int status)
{
	return as_errno(status) ? -1 : 0;
}

static inline bool setting_is(const char *variable, const char *value)
{
	const char *text = getenv(variable);

	return text && strcmp(text, value) == 0;
}

struct held_lock {
	pthread_mutex_t *mutex;
	int cancel_state;
};

static inline struct held_lock lock_take(pthread_mutex_t *mutex)
{
	struct held_lock held = { .mutex = mutex };

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &held.cancel_state);
	pthread_mutex_lock(mutex);
	return held;
}

static inline void lock_release(struct held_lock *held)
{
	pthread_mutex_unlock(held->mutex);
	pthread_setcancelstate(held->cancel_state, NULL);
}

/* Holds `mutex` to the end of the block. The thread cannot be cancelled meanwhile. */
#define LOCK_SCOPE(mutex)                                                                          \
	UNUSED __attribute__((cleanup(lock_release))) struct held_lock held = lock_take(mutex)

/* For the data path. */
static inline void spin_lock(pthread_spinlock_t *lock)
{
	if (!__libc_single_threaded)
		pthread_spin_lock(lock);
}

static inline uint32_t power_of_two_at_least(uint32_t value)
{
	return value <= 1 ? 1 : UINT32_C(2) << (31 - __builtin_clz(value - 1));
}
