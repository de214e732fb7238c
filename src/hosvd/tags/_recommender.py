"""The options of a tag recommender."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass

from hosvd._runtime.options import check_choice, check_count, check_flag, make_generator
from hosvd._runtime.progress import progress_scope
from hosvd._runtime.threads import check_threads, thread_scope
from hosvd._runtime.typing import Seed
from hosvd.tags._counts import TagCounts
from hosvd.tags._model import TagModel
from hosvd.tags._reading import DEFAULT_MODES, check_modes
from hosvd.tags._recency import learn_rates
from hosvd.tags._scorers.base import ScorerOptions
from hosvd.tags._scorers.blend import DEFAULT_PARTS, PARTS
from hosvd.tags._scorers.methods import METHODS
from hosvd.tags._taggings import FrameOrPath, encode, item_mode
from hosvd.tags._times import check_time


def target_last(modes: Sequence[str], target: str) -> list[str]:
    return [*(mode for mode in modes if mode != target), target]


@dataclass(frozen=True)
class TagRecommender:
    """Learns from a table of taggings to recommend tags, to search by tags, and to find similar labels.

    Parameters
    ----------
    method : {"blend", "pitf", "hosvd", "svd", "popular"}
        "blend" weighs counts, HOSVD latent spaces and PITF, with weights fitted on posts that it holds out
        from the training data. The others are single methods: pairwise interaction tensor factorisation,
        the plain truncated HOSVD, the SVD of item × tag counts, and counts alone.
    modes : sequence of str
        The columns to use, two or more. The first that is not the target is taken for the user.
    target : str
        The mode to recommend.
    time : str, optional
        A column of dates or numbers. With it, "blend" and "popular" recommend with more weight on recent taggings, at a
        rate that is learnt from each user's latest post.
    rank : int or sequence of int, optional
        The size of the latent spaces: one number, or one for each mode. By default 128 for "blend", whose
        PITF has at most 64 factors, and 64 for the others (less for "hosvd" with more than three modes).
    parts : sequence of {"counts", "latent", "pitf", "neighbours"}
        What "blend" weighs; by default the first three. With "neighbours", the model and its file hold every tagging.
    rng : int, numpy.random.Generator or None
        The seed or generator; None draws a fresh seed.
    threads : int, optional
        The number of threads, for the fit and for the model's answers; by default, all that this process may use.
    progress : bool
        Show progress bars.

    Raises
    ------
    TypeError, ValueError
        If an option is invalid, or a mode has the name of a column of the results, such as "rank" or "score".

    See Also
    --------
    TagModel : What `fit` returns.
    evaluate : Compares methods on held-out taggings.
    read_taggings : Reads a table from a file.

    Notes
    -----
    The same taggings in any order, with the same `rng` and `threads`, give the same model.

    The blend is a softmax of weighted features: a tag's overall frequency, and those of its `parts`. "counts" gives
    the score of "popular", and whether and how often the user and the item had the tag. "latent" gives the user's
    tags, weighted by max(cosine, 0)² to the item in the items' latent space, and likewise the item's tags near the
    user. "pitf" is the mean of two PITF models, trained by a softmax over 32 sampled tags. "neighbours" gives the
    user's tags on similar items, and the item's tags from similar users, weighted by max(cosine, 0)⁴. The weights are
    fitted on 250 to 4000 held-out posts, separately for queries that lack a mode. Smaller data gets fixed weights.

    A mode's latent space is its HOSVD factor, after two changes. The tensor is extended by its margins, so that items
    are linked by any shared tag or user. And each count's square root is divided by the fourth roots of its row's and
    column's totals, so that popular labels do not dominate. A search spreads each tag's counts to nearby items by a
    ridge filter, adds the literal counts, and takes the geometric mean over the tags.

    With `time`, each user and item gets a second set of counts, in which a tagging's weight halves with every
    half-life before that label's latest one. The model's `half_lives` are the data's span times the power of 4 that
    best predicts users' latest posts, or a quarter of the span if the evidence is weak.

    References
    ----------
    S. Rendle and L. Schmidt-Thieme, "Pairwise interaction tensor factorization for personalized tag
    recommendation", WSDM 2010, pp. 81-90 (the model of "pitf").

    P. Shah, C. Wieser and F. Bry, "Parallel higher-order SVD for tag-recommendations" (the methods "hosvd"
    and "svd").

    Examples
    --------
    >>> import pandas as pd
    >>> from hosvd.tags import TagRecommender
    >>> rows = [("ada", 1, "jazz"), ("ada", 2, "folk"), ("bo", 1, "jazz"), ("bo", 3, "jazz")]
    >>> model = TagRecommender().fit(pd.DataFrame(rows, columns=["user", "item", "tag"]))
    >>> model.recommend({"user": "ada", "item": 3}, k=1)["tag"].tolist()
    ['jazz']
    >>> model.search(["folk"], k=1)["item"].tolist()
    [2]
    """

    method: str = "blend"
    _: KW_ONLY
    modes: Sequence[str] = DEFAULT_MODES
    target: str = "tag"
    time: str | None = None
    rank: int | Sequence[int] | None = None
    parts: Sequence[str] = DEFAULT_PARTS
    rng: Seed = 0
    threads: int | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        object.__setattr__(self, "modes", check_modes(self.modes))
        check_choice("target", self.target, self.modes)
        check_time(self.time, tuple(self.modes))
        if self.time is not None and not METHODS[self.method].takes_time:
            raise ValueError(f"time does not apply to the method {self.method!r}: use 'blend' or 'popular'")
        if taken := ({"rank", "score"} & set(self.modes)) | ({"query"} & {self.target}):
            raise ValueError(f"results have their own column {taken.pop()!r}: rename that mode")
        if isinstance(self.rank, Iterable) and not isinstance(self.rank, str):
            ranks = tuple(check_count("rank", rank) for rank in self.rank)
            if len(ranks) != len(self.modes):
                raise ValueError(
                    f"rank must be one number, or one for each of {self.modes}, got {self.rank!r}"
                )
            object.__setattr__(self, "rank", ranks)
        elif self.rank is not None:
            object.__setattr__(self, "rank", check_count("rank", self.rank))
        is_list = isinstance(self.parts, Iterable) and not isinstance(self.parts, str)
        if not is_list or not (parts := tuple(self.parts)):
            raise ValueError(f"parts must be a list of one or more of {PARTS}, got {self.parts!r}")
        object.__setattr__(self, "parts", parts)
        for part in self.parts:
            check_choice("each of parts", part, PARTS)
        make_generator(self.rng)
        check_threads(self.threads)
        check_flag("progress", self.progress)

    def fit(self, taggings: FrameOrPath) -> TagModel:
        """Fit the method to a table of taggings.

        Parameters
        ----------
        taggings : pandas.DataFrame or path-like
            A table with a row for each tagging and a column for each mode, or a file for `read_taggings`.
            Other columns are ignored, and repeated rows add up.

        Returns
        -------
        TagModel
            The fitted model.

        Raises
        ------
        TypeError
            If `taggings` is neither a table nor a path, or a cell holds a list in place of one label.
        ValueError
            If a column is absent or ambiguous, no row is complete, or the times cannot be read.

        Warns
        -----
        LabelWarning
            If rows lack a label. They are left out, and the warning counts them.
            Rows without a time count as the oldest.
        """
        modes = target_last(self.modes, self.target)
        coded, labels, clock = encode(taggings, modes, self.time)
        ranks: list[int] | None
        if isinstance(self.rank, Sequence):
            ranks = [self.rank[self.modes.index(mode)] for mode in modes]
        else:
            ranks = None if self.rank is None else [self.rank] * len(modes)
        method = METHODS[self.method]
        items = item_mode(modes[:-1])
        rng = make_generator(self.rng)
        options = ScorerOptions(ranks, self.parts, rng, learn_rates(coded, rng) if clock else ())
        with thread_scope(self.threads), progress_scope(self.progress):
            learnt = method.learn(coded, items, options)
            scorer = method(TagCounts.of(coded, method.detail(options), options.rates), learnt, items)
            return TagModel(self.method, tuple(self.modes), labels, scorer, clock, self.threads)
