#include "mgmt/cli/sysfs.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FORMAT_PATH(buffer, format)                                                                \
	do {                                                                                       \
		va_list arguments;                                                                 \
		va_start(arguments, format);                                                       \
		vsnprintf(buffer, sizeof(buffer), format, arguments);                              \
		va_end(arguments);                                                                 \
	} while (0)

struct sysfs_text sysfs_line(const char *path, ...)
{
	struct sysfs_text line = { "" };
	char name[PATH_MAX];

	FORMAT_PATH(name, path);

	FILE *file = fopen(name, "re");

	if (file && fgets(line.text, sizeof(line.text), file))
		line.text[strcspn(line.text, "\n")] = '\0';
	if (file)
		fclose(file);
	return line;
}

long sysfs_number(const char *path, ...)
{
	char name[PATH_MAX];

	FORMAT_PATH(name, path);

	struct sysfs_text line = sysfs_line("%s", name);

	return line.text[0] ? strtol(line.text, NULL, 0) : -1;
}

glob_t sysfs_matches(const char *pattern, ...)
{
	glob_t matches = { 0 };
	char name[PATH_MAX];

	FORMAT_PATH(name, pattern);
	glob(name, 0, NULL, &matches);
	return matches;
}

struct sysfs_text sysfs_name(const char *pattern, ...)
{
	struct sysfs_text last = { "" };
	char name[PATH_MAX];

	FORMAT_PATH(name, pattern);

	glob_t matches = sysfs_matches("%s", name);

	if (matches.gl_pathc > 0 && realpath(matches.gl_pathv[0], name))
		snprintf(last.text, sizeof(last.text), "%s", strrchr(name, '/') + 1);
	globfree(&matches);
	return last;
}
