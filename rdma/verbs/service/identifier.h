/* An application's CM identifiers. Control core only. */
#pragma once

#include "rdma/verbs/service/application.h"

command_step identifier_create;
/* Carries out any command on an existing identifier. */
command_step identifier_command;
void identifier_destroy(struct object *object);
