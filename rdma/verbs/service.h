/* The daemon's side of verbs applications. Control core only. */
#pragma once

/* Takes over a control connection that has sent the line "verbs". Closes it in the end. */
void verbs_service_adopt(int fd);

/*
 * Disconnects every application and calls `stopped` once all that they held is freed, possibly
 * before it returns. The cores must run until then.
 */
void verbs_service_stop(void (*stopped)(void));
