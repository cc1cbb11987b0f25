#pragma once

// Marks what is kept only for programs written against an earlier release. A warning would break those that are built
// with -Werror, so a program asks for the warnings by defining HOPCAST_WARN_DEPRECATED.
#ifdef HOPCAST_WARN_DEPRECATED
#define HOPCAST_DEPRECATED(advice) [[deprecated(advice)]]
#else
#define HOPCAST_DEPRECATED(advice)
#endif
