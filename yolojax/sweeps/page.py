"""The page that shows a sweep: its ranking, its curves and the effect of each key."""

import statistics
from collections.abc import Callable, Sequence

from yolojax.display.page import Html, figures, page, section, table, tag
from yolojax.display.svg_chart import Axis, Colour, Point, Series, chart
from yolojax.sweeps.ranking import Standing, TrialResult, has_winner
from yolojax.sweeps.results import figure, ranking, tally
from yolojax.sweeps.search import Categorical, Search

MOST_CURVES = 100  # settings

_COLOURS: tuple[Colour, ...] = ("red", "blue", "green", "amber")
_ROOM_FOR_LABELS = 36  # characters, along an axis on a phone
_STYLE = """
#verdict p { margin: 4px 0 0; overflow-wrap: anywhere; }
#ranking.won tbody tr:first-child { font-weight: 600; }
#trials :is(th, td):last-child { text-align: left; }
#effects .columns { grid-template-columns: repeat(auto-fill, minmax(min(420px, 100%), 1fr)); }
"""


def sweep_page(
    title: str, standings: Sequence[Standing], search: Search, findings: Sequence[str]
) -> str:
    trials = [trial for standing in standings for trial in standing.trials]
    metric, scored = search.metric_name, [each for each in standings if each.values]
    wins = has_winner(standings, search.metric)
    tiles = [
        (
            f"Leader's {metric}" if wins else f"Best {metric}".replace(" best", ""),
            figure(scored[0].mean) if scored else "none",
        ),
        ("Settings", str(len(standings))),
        ("Trials", str(len(trials))),
        ("Minutes of training", f"{sum(trial.outcome.seconds for trial in trials) / 60:.1f}"),
    ]
    headings, *rows = ranking(standings, search)
    spread = "The spread is the standard deviation over seeds." if "spread" in headings else ""
    return page(
        title,
        tag("h1", title),
        figures(tiles),
        section("Result", "", *(tag("p", text) for text in findings), id="verdict"),
        section(
            "Ranking", spread, table(headings, rows, id="ranking", class_="won" if wins else None)
        ),
        _curves(standings, search),
        _effects(scored, search) if scored else "",
        section("Trials", tally(trials), _trials(standings, search)),
        style=_STYLE,
    )


def _curves(standings: Sequence[Standing], search: Search) -> Html:
    def lines(points: Callable[[TrialResult], Sequence[Point]], dots: bool) -> list[Series]:
        """The leaders are drawn last, and each is named once in the legend."""
        leaders, others = [], []
        for place, standing in enumerate(standings[:MOST_CURVES]):
            for index, trial in enumerate(standing.trials):
                curve = points(trial.outcome)
                if place < len(_COLOURS) and standing.values:
                    name = "" if index else f"rank {place + 1}"
                    leaders.append(Series(name, curve, _COLOURS[place], dots=dots))
                else:
                    name = f"{trial.folder}: {search.describe(trial.setting)}"
                    others.append(Series(name, curve, "grey", dots=len(curve) == 1, faint=True))
        return others + leaders

    across, metric = Axis("iteration", 0), search.metric_name
    scores = chart(lines(lambda outcome: outcome.scores, True), across, Axis(metric))
    down = Axis("loss", high=_highest_sound_loss(standings), log=True)
    losses = chart(lines(lambda outcome: outcome.losses, False), across, down)
    note = "A line for each trial. Grey ones are named under the pointer."
    return tag(
        "div",
        section("Scores", note, scores),
        section("Training loss", "Averaged. A key that weighs the loss shifts its curve.", losses),
        class_="columns",
        id="curves",
    )


def _highest_sound_loss(standings: Sequence[Standing]) -> float | None:
    """A diverging trial would flatten every other curve, so it is cut off there."""
    curves = (trial.outcome.losses for standing in standings for trial in standing.finished)
    return 1.2 * max((loss for curve in curves for _, loss in curve), default=0) or None


def _effects(scored: Sequence[Standing], search: Search) -> Html:
    note = "Finished trials only. A mean is over all the values of the other keys that were tried."
    varied = (index for index, dimension in enumerate(search.dimensions) if dimension.size > 1)
    charts = (_effect(scored, search, index) for index in varied)
    return section("Effect of each key", note, tag("div", *charts, class_="columns"), id="effects")


def _effect(scored: Sequence[Standing], search: Search, index: int) -> Html:
    dimension, name, key = search.dimensions[index], search.names[index], ""
    labels = dimension.labels() if isinstance(dimension, Categorical) else []
    if not isinstance(dimension, Categorical):
        across = Axis(name, log=dimension.log)
    elif len(labels) * (max(map(len, labels)) + 1) <= _ROOM_FOR_LABELS:
        across = Axis(name, -0.5, len(labels) - 0.5, names=labels)
    else:
        numbers = [f"#{number}" for number in range(1, len(labels) + 1)]
        across = Axis(name, -0.5, len(labels) - 0.5, names=numbers)
        key = "; ".join(f"{a} is {b}" for a, b in zip(numbers, labels, strict=True))
    points: list[Point] = []
    tips = []
    for standing in scored:
        label = standing.setting[index]
        place = labels.index(label) if labels else float(label)
        points += [(place, value) for value in standing.values]
        tips += [f"{t.folder}: {search.describe(t.setting)}" for t in standing.finished]
    series = [Series("trial", points, "blue", line=False, dots=True, tips=tips)]
    if labels:
        places = sorted({x for x, _ in points})
        means = [(p, statistics.fmean(y for x, y in points if x == p)) for p in places]
        series.append(Series("mean", means, "red", dots=True, tips=[figure(y) for _, y in means]))
    picture = chart(series, across, Axis(search.metric_name), height=280)
    return tag("div", picture, key and tag("p", key, class_="note"))


def _trials(standings: Sequence[Standing], search: Search) -> Html:
    trials = sorted((t for each in standings for t in each.trials), key=lambda t: t.number)
    measures = "seed", search.metric_name, "iterations", "seconds", "state"
    rows = (
        (
            trial.folder,
            *trial.setting,
            str(trial.seed),
            figure(trial.outcome.value),
            str(trial.outcome.iterations),
            f"{trial.outcome.seconds:.0f}",
            ": ".join(filter(None, (trial.outcome.state, trial.outcome.cause))),
        )
        for trial in trials
    )
    return table(("folder", *search.names, *measures), rows, id="trials")
