from hosvd._arrays.observed import *  # noqa: F403
