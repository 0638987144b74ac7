#pragma once

#include "mgmt/request.h"

/* listeners [add|remove [FAMILY] TRANSPORT [ADDRESS] PORT]. Answers with the list as it is then. */
void listeners_command(struct request *request);
