from hosvd._runtime.optional import *  # noqa: F403
