/* A server for `test_programs` on simulated time: on RDMA, and on TCP and UDP at the loopback. */
#pragma once

#include "nfs-offload/rpc/server.h"
#include "tests/unit/rpc/program.h"

extern struct endpoint rdma_server, socket_server;

/* Around all of a program's tests. */
int world_start(void **state);
int world_stop(void **state);

int world_create(void **state);
/* Stops the layer, and checks that every call and every page has come back. */
int world_destroy(void **state);

#define WORLD_TEST(test) cmocka_unit_test_setup_teardown(test, world_create, world_destroy)

/* Runs the cores until nothing is left to do soon. The caller is then the control core. */
void settle(void);
void let_pass(uint64_t time);
/* The core for clients' connections. */
struct core *client_core(void);
void act_as(struct core *core);
/* While it is cut, RoCE packets are lost. */
void cut_wire(bool cut);
/* How much a counter has risen in this test. */
uint64_t counted(const char *name);
