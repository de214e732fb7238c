from hosvd._arrays.regions import *  # noqa: F403
