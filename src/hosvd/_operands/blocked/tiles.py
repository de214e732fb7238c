from hosvd._arrays.tiles import *  # noqa: F403
