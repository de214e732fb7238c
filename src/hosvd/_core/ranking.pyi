from hosvd._runtime.typing import Array

def pitf_steps(
    post_rows: Array,
    post_starts: Array,
    tags: Array,
    pool: Array,
    draws: Array,
    negatives: int,
    log_expected: Array,
    context_factors: Array,
    tag_factors: Array,
    bias: Array,
    rate: float,
    bias_rate: float,
    penalty: float,
) -> None: ...
def neighbour_votes(
    anchors: Array,
    others: Array,
    directions: Array,
    anchor_starts: Array,
    voters: Array,
    voter_starts: Array,
    slots: Array,
    counts: Array,
    vote_starts: Array,
    votes: Array,
) -> None: ...
