"""A fitted recommender, which answers in the user's own labels."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hosvd._archive import Archive, write_archive
from hosvd._labels.labels import UNKNOWN, Labels
from hosvd._labels.tables.reader import as_frame
from hosvd._runtime.options import check_choice, check_count, make_generator
from hosvd._runtime.progress import progress_scope
from hosvd._runtime.text import printable
from hosvd._runtime.threads import thread_scope
from hosvd._runtime.typing import File, Seed, Shape
from hosvd.tags._contents import describe_contents, from_archive, to_archive
from hosvd.tags._growth import encode_known, encode_more
from hosvd.tags._queries import Queries, encode_context, encode_queries, encode_search, known_codes
from hosvd.tags._rankings import best_labels, best_tags
from hosvd.tags._reading import read_taggings
from hosvd.tags._scorers.base import Scorer
from hosvd.tags._taggings import FrameOrPath
from hosvd.tags._times import Clock


@dataclass(frozen=True, eq=False, repr=False)
class TagModel:
    """A fitted recommender, as `TagRecommender.fit` returns it and `hosvd.load` opens it.

    A label in a query finds an equal one, or else one that is spelled the same: 52 and 52.0 find "52". A tag is found
    in any letter case, unless the model has tags that differ only in that.

    Attributes
    ----------
    method : str
        The method that was fitted.
    modes : tuple of str
        The names of the modes.

    See Also
    --------
    TagRecommender : The methods and their options.

    Notes
    -----
    Labels keep their type, and are saved as in any model. 7 does not find "007", and letter case matters in every
    mode but that of the tags.

    Examples
    --------
    >>> import pandas as pd
    >>> from hosvd.tags import TagRecommender
    >>> rows = [("ada", 1, "jazz"), ("ada", 2, "folk"), ("bo", 1, "jazz"), ("bo", 3, "jazz")]
    >>> model = TagRecommender().fit(pd.DataFrame(rows, columns=["user", "item", "tag"]))
    >>> model.recommend([{"user": "ada", "item": 2}, {"user": "bo"}], k=1)["tag"].tolist()
    ['folk', 'jazz']
    >>> model.search("jazz", k=1, exclude=[1])["item"].tolist()
    [3]
    >>> model.similar("item", 3, k=1)["item"].tolist()
    [1]
    """

    method: str
    modes: tuple[str, ...]
    _labels: Sequence[Labels]  # with the target last
    _scorer: Scorer
    _clock: Clock | None = None
    _threads: int | None = None

    @property
    def target(self) -> str:
        """The mode that is recommended."""
        return str(self._labels[-1].name)

    @property
    def labels(self) -> dict[str, "pd.Index[Any]"]:
        """The labels that the model knows, by mode."""
        return {mode: self._labels[self._position(mode)].values.copy(deep=True) for mode in self.modes}

    @property
    def shape(self) -> Shape:
        """The number of labels in each mode."""
        return tuple(len(self._labels[self._position(mode)]) for mode in self.modes)

    @property
    def n_taggings(self) -> int:
        """The number of rows that the model was fitted on or updated with, and has not forgotten."""
        return int(self._scorer.counts.totals[-1].sum())

    @property
    def time(self) -> str | None:
        """The column of times, if recent taggings count for more."""
        return self._clock.column if self._clock else None

    @property
    def half_lives(self) -> dict[str, Any]:
        """For each mode but the target, the age at which a tagging counts half: a Timedelta if the times were dates."""
        if self._clock is None:
            return {}
        modes = zip(self._labels, self._scorer.counts.recent, strict=False)
        return {str(labels.name): self._clock.duration(recent.rate.half_life) for labels, recent in modes}

    @property
    def holds(self) -> str:
        """What the model and its file hold about users, in words. The users are the first mode beside the target."""
        return describe_contents(self._labels, self._scorer)

    def __repr__(self) -> str:
        sizes = ", ".join(
            f"{printable(mode)}: {size}" for mode, size in zip(self.modes, self.shape, strict=True)
        )
        return f"<TagModel {self.method!r} of {self.n_taggings} taggings ({sizes})>"

    def recommend(
        self, queries: Queries, k: int = 5, *, exclude: object = None, progress: bool = False
    ) -> pd.DataFrame:
        """The best tags for each query.

        If a label is unknown, missing or left out, the rest of its query is used. A query with no known label
        gets the commonest tags. Scores are computed for one small block of queries at a time.

        Parameters
        ----------
        queries : dict, list of dicts or pandas.DataFrame
            A dict from modes to labels (or to equally long lists of them), a list of such dicts, or a table
            with a row for each query. Under the target mode, a query may have a tag or a list of tags that its post
            has already, which are not recommended.
        k : int
            The number of tags for each query; fewer if the model has no more.
        exclude : label, list of labels, or list of such lists, optional
            Tags never to recommend, or one list of them for each query.
        progress : bool
            Show a progress bar.

        Returns
        -------
        pandas.DataFrame
            Up to `k` rows for each query, with the columns `query` (its position, from 0), `rank` (from 1),
            the target mode, and `score`. For "blend" and "pitf", the scores of all tags add up to 1.

        Raises
        ------
        ValueError
            If the queries have an unknown key in place of a mode, or lists have the wrong lengths.
        MemoryError
            If the result would not fit in memory.

        Warns
        -----
        LabelWarning
            If a DataFrame has other columns, and some of the modes but not all.

        See Also
        --------
        search : The items for given tags.
        """
        k = min(check_count("k", k), len(self._labels[-1]))
        codes, never, excluded = encode_queries(queries, exclude, self._labels)
        with thread_scope(self._threads), progress_scope(progress):
            return best_tags(self._scorer, self._labels[-1], codes, k, never, excluded)

    def search(
        self,
        tags: object,
        k: int = 10,
        *,
        of: str | None = None,
        context: Mapping[str, object] | None = None,
        exclude: object = None,
    ) -> pd.DataFrame:
        """The items that best suit all of the tags, whether or not they were ever given them.

        Parameters
        ----------
        tags : label or list of labels
            The tags to search for.
        k : int
            The number of results.
        of : str, optional
            The mode of the results. By default "item" or, if there is none, the second mode.
        context : dict, optional
            Labels in other modes whose taste should count, such as ``{"user": "ada"}``. An unknown label has
            no effect.
        exclude : label or list of labels, optional
            Results to leave out.

        Returns
        -------
        pandas.DataFrame
            Up to `k` rows, with the columns `rank` (from 1), the mode `of`, and `score`.

        Raises
        ------
        ValueError
            If the model knows none of the tags, or `of` or `context` names a mode that does not apply.

        Warns
        -----
        LabelWarning
            If some of the tags are unknown. They are left out.

        See Also
        --------
        recommend : The tags for a given user and item.
        similar : The labels that are most like a given one.
        """
        k = check_count("k", k)
        names = [labels.name for labels in self._labels[:-1]]
        of = names[self._scorer.item_mode] if of is None else of
        check_choice("of", of, names)
        mode, given = names.index(of), encode_context(context, self._labels[:-1], of)
        codes = encode_search(tags, self._labels[-1])
        with thread_scope(self._threads):
            scores = self._scorer.search_scores(codes, mode, given)
        labels = self._labels[mode]
        return best_labels(labels, scores, k, known_codes(labels, exclude))

    def similar(self, mode: str, label: object, k: int = 10) -> pd.DataFrame:
        """The other labels of a mode that are most like this one.

        Parameters
        ----------
        mode : str
            Any of the model's modes.
        label : object
            A label of that mode.
        k : int
            The number of results.

        Returns
        -------
        pandas.DataFrame
            Up to `k` rows, with the columns `rank` (from 1), the mode, and `score`, a cosine.

        Raises
        ------
        ValueError
            If the model does not know the mode or the label.

        See Also
        --------
        search : The items for given tags.
        """
        k = check_count("k", k)
        check_choice("mode", mode, self.modes)
        labels = self._labels[self._position(mode)]
        if (code := labels.code(label)) == UNKNOWN:
            raise ValueError(labels.describe_unknown(label))
        with thread_scope(self._threads):
            scores = np.clip(self._scorer.similarities(self._position(mode), code), -1, 1)
        return best_labels(labels, scores, k, np.array([code]))

    def update(self, taggings: FrameOrPath, *, rng: Seed = 0, progress: bool = False) -> "TagModel":
        """A model that also knows these new taggings, with any new users, items and tags. This one stays as it is.

        The old taggings are not needed. Counts become those of a fit on all rows, while latent vectors are only
        adjusted. The time is proportional to the new rows, plus that of copying the model.

        Parameters
        ----------
        taggings : pandas.DataFrame or path-like
            Rows that the model has not seen, with the columns that it was fitted on, including any time. A row that
            is given again counts again.
        rng : int, numpy.random.Generator or None
            The seed or generator; None draws a fresh seed.
        progress : bool
            Show a progress bar.

        Returns
        -------
        TagModel
            The updated model, whose new labels follow the old ones.

        Raises
        ------
        TypeError, ValueError
            As `TagRecommender.fit` does, or if the times are dates where the model has numbers, or the reverse.

        Warns
        -----
        LabelWarning
            If rows lack a label or a time, as in `TagRecommender.fit`.

        Notes
        -----
        PITF trains new labels in full, and then all factors gently on the new posts. Latent spaces, "hosvd" and "svd"
        place new labels by projection, unless they were met only with other new ones; the last two also gain the new
        rows. Weights, half-lives and ranks stay as they are. With the part "neighbours", all taggings are sorted
        again.

        Examples
        --------
        >>> import pandas as pd
        >>> from hosvd.tags import TagRecommender
        >>> model = TagRecommender().fit(pd.DataFrame({"user": "ada", "item": [1, 2], "tag": "jazz"}))
        >>> model = model.update(pd.DataFrame({"user": ["bo"], "item": [3], "tag": ["folk"]}))
        >>> model.recommend({"user": "bo"}, k=1)["tag"].tolist()
        ['folk']
        """
        generator = make_generator(rng)
        if not len(table := self._table(taggings)):
            return self
        new, labels = encode_more(table, self._labels, self._clock, self._scorer.counts)
        with thread_scope(self._threads), progress_scope(progress):
            counts = self._scorer.counts.added(new)
            scorer = self._scorer.updated(counts, self._scorer.learn_more(new, counts, generator))
        return replace(self, _labels=labels, _scorer=scorer)

    def forget(self, rows: FrameOrPath) -> "TagModel":
        """A model without these taggings, and without each label that then has none. This one stays as it is.

        To delete a user, give all of their taggings. Counts become those of a fit on the rest, and a dropped label
        loses its vectors. A label that stays keeps its vectors and the time of its latest tagging. Until the next fit
        these may still reflect the forgotten taggings, and allow a dropped vector to be estimated.

        Parameters
        ----------
        rows : pandas.DataFrame or path-like
            Taggings as they were given to `fit` or `update`, including any time, and each as often as it was given.

        Returns
        -------
        TagModel
            The model without them. Its labels keep their order.

        Raises
        ------
        ValueError
            If the model's counts cannot have held the rows, or would be left empty. Otherwise as `update`.

        Notes
        -----
        With `time`, a label's older taggings do not regain weight that had faded away.

        Examples
        --------
        >>> import pandas as pd
        >>> from hosvd.tags import TagRecommender
        >>> log = pd.DataFrame({"user": ["ada", "bo"], "item": 1, "tag": ["jazz", "folk"]})
        >>> TagRecommender().fit(log).forget(log[log["user"] == "bo"]).labels["tag"].tolist()
        ['jazz']
        """
        if not len(table := self._table(rows)):
            return self
        gone = encode_known(table, self._labels, self._clock, self._scorer.counts)
        counts = self._scorer.counts.without(gone, self._labels)
        kept = [totals > 0 for totals in counts.totals]
        with thread_scope(self._threads):
            learnt = {**self._scorer.learnt, **self._scorer.unlearn(gone, kept)}
            scorer = type(self._scorer)(counts.of_labels(kept), learnt, self._scorer.item_mode)
        left = [type(old)(old.name, old.values[marks]) for old, marks in zip(self._labels, kept, strict=True)]
        return replace(self, _labels=left, _scorer=scorer)

    @property
    def _verbatim(self) -> bool:
        """Whether the labels of a file must be read as they are."""
        return any(labels.have_twins for labels in self._labels)

    def _table(self, rows: FrameOrPath) -> pd.DataFrame:
        """Whether letter case matters in a file is up to the labels that the model has."""
        if not isinstance(rows, str | os.PathLike):
            return as_frame(rows)
        return read_taggings(rows, modes=self.modes, time=self.time, fold_case=False, verbatim=self._verbatim)

    def save(self, path: File) -> None:
        """Write the model to a pickle-free file. `holds` says what it tells about users.

        A new file can be read by its owner only. One that is replaced keeps its permissions.

        Parameters
        ----------
        path : str, path-like or file object
            The file to write.

        Raises
        ------
        TypeError
            If a label is of a class that only pickle could store.

        See Also
        --------
        hosvd.load : Opens the file.
        """
        fields = {"method": self.method, "modes": self.modes}
        write_archive(path, to_archive(fields, self._labels, self._scorer, self._clock), private=True)

    @classmethod
    def _from_archive(cls, archive: Archive) -> "TagModel":
        with thread_scope():
            return cls(archive.fields["method"], tuple(archive.fields["modes"]), *from_archive(archive))

    def _position(self, mode: str) -> int:
        return [labels.name for labels in self._labels].index(mode)
