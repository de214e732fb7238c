"""`hosvd tags`. pandas is imported only when one of these commands runs."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hosvd._cli import arguments
from hosvd._cli.arguments import Commands, Options, Parser, given, with_options, words
from hosvd._cli.info import describe_model
from hosvd._cli.output import check_outputs, check_plot, plot_written, print_summary, report, write_table
from hosvd._load import load
from hosvd._runtime.optional import require
from hosvd._runtime.threads import thread_scope

if TYPE_CHECKING:
    import pandas as pd

    from hosvd.tags import TagModel

METHODS = "blend (default), pitf, hosvd, svd or popular"


def add_commands(commands: Commands) -> None:
    about = "Recommend tags and search by them."
    group = commands.add_parser("tags", help=about, description=about).add_subparsers(
        required=True, metavar="COMMAND"
    )

    parser = arguments.add_command(group, "fit", fit)
    _add_taggings(parser)
    _add_modes(parser)
    parser.add_argument("-o", "--output", required=True, metavar="MODEL", help="the model file to write")
    parser.add_argument("--method", default="blend", help=METHODS)
    parser.add_argument(
        "--rank", type=arguments.ranks, help="of the latent spaces: one number, or one for each mode"
    )
    arguments.add_run_options(parser)

    for command in update, forget:
        parser = arguments.add_command(group, command.__name__, command)
        parser.add_argument("model", metavar="MODEL", help="a file written by hosvd tags fit")
        _add_taggings(parser)
        parser.add_argument(
            "-o", "--output", metavar="MODEL", help="the model file to write (default: replace MODEL)"
        )
        arguments.add_run_options(parser, seeded=command is update)

    parser = arguments.add_command(group, "recommend", recommend)
    _add_model_and_query(parser, 5)
    parser.add_argument("--queries", metavar="FILE", help="a table with a query in each row")
    parser.add_argument(
        "--exclude", action="append", metavar="TAG", help="never recommend it; may be repeated"
    )
    parser.add_argument("--split", metavar="MARK", help="what separates the tags that a query has already")
    arguments.add_table_format(parser)
    arguments.add_run_options(parser, seeded=False)

    parser = arguments.add_command(group, "search", search)
    _add_model_and_query(parser, 10)
    parser.add_argument("tags", nargs="+", metavar="TAG")
    parser.add_argument("--of", metavar="MODE", help="the mode to rank (default: item)")

    parser = arguments.add_command(group, "evaluate", evaluate)
    _add_taggings(parser)
    _add_modes(parser)
    parser.add_argument("--task", choices=["recommend", "search"], default="recommend")
    parser.add_argument("--methods", type=words, metavar="A,B", help="default: blend,pitf,hosvd,svd,popular")
    parser.add_argument(
        "--core", type=int, metavar="P", help="keep labels that occur in P posts (default: all)"
    )
    parser.add_argument("--splits", type=int, metavar="N", help="random splits (default: 5)")
    parser.add_argument("-k", type=int, help="results for each query (default: 5; in a search, 10)")
    parser.add_argument("-o", "--output", metavar="CSV", help="write the table here instead of printing it")
    parser.add_argument("--plot", metavar="IMAGE", help="draw precision against recall")
    arguments.add_run_options(parser)


def _add_modes(parser: Parser) -> None:
    parser.add_argument(
        "--modes", type=words, metavar="A,B,C", help="default: user,item,tag and those of --column"
    )
    parser.add_argument(
        "--target", default="tag", metavar="MODE", help="the mode to recommend (default: tag)"
    )
    parser.add_argument(
        "--time", metavar="COLUMN", help="of dates or numbers; recent taggings count for more"
    )
    parser.add_argument("--keep-case", action="store_true", help="tags that differ in letter case stay apart")


def _add_taggings(parser: Parser) -> None:
    parser.add_argument("taggings", metavar="FILE", help="a table with a row for each tagging")
    arguments.add_assignments(
        parser, "--names", "MODE=FILE", "replace a mode's ids from a table of id and name"
    )
    arguments.add_assignments(
        parser, "--name-columns", "MODE=ID,NAME", "the headings or positions in a table of --names"
    )
    parser.add_argument("--split", metavar="MARK", help="what separates several tags in a cell")
    parser.add_argument(
        "--no-split", dest="split", action="store_const", const=False, help="each cell is one tag"
    )
    arguments.add_table_format(parser)


def _add_model_and_query(parser: Parser, k: int) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file written by hosvd tags fit")
    parser.add_argument("--user", metavar="LABEL")
    parser.add_argument("--item", metavar="LABEL")
    arguments.add_assignments(parser, "--where", "MODE=LABEL", "a label in any other mode")
    parser.add_argument("-k", type=int, default=k, help=f"the number of results (default: {k})")
    parser.add_argument(
        "-o", "--output", metavar="CSV", help="write the results here instead of printing them"
    )


def _read(options: Options, *outputs: str | None, verbatim: bool = False) -> "pd.DataFrame":
    from hosvd.tags import read_taggings
    from hosvd.tags._reading import DEFAULT_MODES

    names, columns = dict(options.names), arguments.table_columns(options)
    check_outputs(outputs, [options.taggings, *names.values()])
    return read_taggings(
        options.taggings,
        columns=columns,
        modes=options.modes
        or list(dict.fromkeys([*DEFAULT_MODES, *(m for m in columns if m != options.time)])),
        time=options.time,
        names=names,
        name_columns={mode: _headings_or_positions(text) for mode, text in options.name_columns},
        split=options.split,
        fold_case=not options.keep_case,
        verbatim=verbatim,
        **arguments.table_format(options),
    )


def _settings(options: Options, taggings: "pd.DataFrame") -> dict[str, Any]:
    """Those that `TagRecommender` and `evaluate` share."""
    shared = {name: getattr(options, name) for name in ("target", "time", "threads", "progress")}
    return shared | {
        "modes": [name for name in taggings.columns if name != options.time],
        "rng": options.seed,
    }


def _headings_or_positions(text: str) -> list[str] | list[int]:
    columns = words(text)
    return list(map(int, columns)) if all(map(str.isdecimal, columns)) else columns


def _open_model(path: str) -> "TagModel":
    from hosvd.tags import TagModel

    model = load(path)
    if not isinstance(model, TagModel):
        raise ValueError(f"{path!r} holds a {type(model).__name__} model, not one from hosvd tags fit")
    return model


@contextmanager
def _locked(path: str) -> Iterator[None]:
    """Wait until no other command is changing this model file. Readers need no lock, since a rename is atomic.

    The lock is a file of its own, because each change replaces the model's. The system frees it if its holder dies.
    """
    file = Path(path).resolve()
    if Path(path).exists() and not file.is_file():  # a pipe or a device
        yield
        return
    filelock = require("filelock", "changing a model's file", "tags")
    with filelock.FileLock(file.with_name(f".{file.name}.lock")):
        yield


def _query(options: Options, model: "TagModel") -> dict[str, str]:
    """The labels on the command line. One that the model lacks is ignored, but may well be a slip."""
    query = given(user=options.user, item=options.item) | dict(options.where)
    context = {labels.name: labels for labels in model._labels[:-1]}
    for mode, label in query.items():
        if mode not in context:
            raise ValueError(f"a query cannot give {mode!r}: this model takes {', '.join(context)}")
        if context[mode].code(label) < 0:
            report("warning", f"{context[mode].describe_unknown(label)}: answering without it")
    return query


def _report_unknown(queries: "pd.DataFrame", model: "TagModel") -> None:
    """A whole column is unknown if, say, it holds ids and the model names."""
    for labels in model._labels[:-1]:
        if labels.name in queries:
            column = queries[labels.name]
            if len(unknown := column[(labels.codes(column) < 0) & (column != "")]):
                share = f"{len(unknown)} of {len(column)} queries"
                report(
                    "warning",
                    f"{share} have an unknown {labels.name}, such as {unknown.iloc[0]!r}: answering without it",
                )


def fit(options: Options) -> None:
    """Fit a recommender to a table of taggings."""
    from hosvd.tags import TagRecommender

    taggings = _read(options, options.output)
    model = TagRecommender(options.method, rank=options.rank, **_settings(options, taggings)).fit(taggings)
    # An update that is under way would otherwise put the old model back.
    with _locked(options.output) if Path(options.output).exists() else nullcontext():
        model.save(options.output)
    print_summary(describe_model(model))


def update(options: Options) -> None:
    """Add new taggings to a recommender, without the old ones."""
    _change(
        options, "new", lambda model, rows: model.update(rows, rng=options.seed, progress=options.progress)
    )


def forget(options: Options) -> None:
    """Take taggings out of a recommender, with each user, item and tag that is left with none."""
    _change(options, "forgotten", lambda model, rows: model.forget(rows))


def _change(options: Options, adjective: str, change: "Callable[[TagModel, pd.DataFrame], TagModel]") -> None:
    output = options.output or options.model
    check_outputs([output], [])
    os.stat(options.model)  # a mistyped name should leave no lock file
    with _locked(output):
        old = _open_model(options.model)
        # Whether letter case matters is up to the labels that the model has.
        settings = with_options(options, modes=old.modes, time=old.time, keep_case=True)
        taggings = _read(settings, output, verbatim=old._verbatim)
        with thread_scope(options.threads):
            new = change(old, taggings)
        new.save(output)
    sizes = zip(old.modes, old.shape, new.shape, strict=True)
    labels = ", ".join(f"{mode} ({abs(after - before)})" for mode, before, after in sizes)
    print_summary(
        describe_model(new) | {f"{adjective} taggings": len(taggings), f"{adjective} labels": labels}
    )


def recommend(options: Options) -> None:
    """Recommend tags for a user and an item, or for a table of queries."""
    from hosvd._labels.tables.reader import Format
    from hosvd.tags._reading import read_queries

    check_outputs([options.output], [options.model, options.queries])
    model = _open_model(options.model)
    fixed = _query(options, model)
    queries: Any = fixed
    if options.queries is not None:
        modes = [labels.name for labels in model._labels]
        columns = arguments.table_columns(options)
        format = Format(**arguments.table_format(options), verbatim=model._verbatim)
        queries = read_queries(options.queries, modes, columns, format, fixed, options.split)
        _report_unknown(queries.drop(columns=list(fixed)), model)
    with thread_scope(options.threads):
        found = model.recommend(queries, options.k, exclude=options.exclude, progress=options.progress)
    positions = found.pop("query") if options.queries is None else found["query"]
    if options.queries is not None:
        for place, mode in enumerate(queries.columns.drop(model.target, errors="ignore"), 1):
            found.insert(place, mode, queries[mode].to_numpy()[positions], allow_duplicates=True)
    write_table(found, options.output)


def search(options: Options) -> None:
    """Find the items that suit some tags, optionally for a user."""
    check_outputs([options.output], [options.model])
    model = _open_model(options.model)
    found = model.search(options.tags, options.k, of=options.of, context=_query(options, model))
    write_table(found, options.output)


def evaluate(options: Options) -> None:
    """Compare methods on held-out taggings."""
    import hosvd.plot
    import hosvd.tags

    check_plot(options.plot)
    taggings = _read(options, options.output, options.plot)
    protocol = given(task=options.task, core=options.core, splits=options.splits, k=options.k)
    table = hosvd.tags.evaluate(taggings, options.methods, **protocol, **_settings(options, taggings))
    with plot_written(options.plot, lambda axes: hosvd.plot.precision_recall(table, ax=axes)):
        write_table(table, options.output)
