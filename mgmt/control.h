/*
 * The control socket. A client sends one line, a command and its arguments, and gets one line of
 * JSON back. Only "verbs" and "capture" keep the connection. Control core only.
 */
#pragma once

/* Claims the socket's path, so that a second daemon stops early. Returns 0, or -1 with an error. */
int control_claim(void);
/* Starts answering. Returns 0, or -1 with an error. */
int control_start(void);
void control_stop(void);
/* Last of all: another daemon may start from now on. */
void control_release(void);
