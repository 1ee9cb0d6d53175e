from itertools import combinations

from workerplan.views.figures.chart import Chart
from workerplan.views.figures.labels import Label, label_offsets


def test_the_labels_of_points_in_one_place_cover_neither_each_other_nor_a_level():
    points = [Label(250, 100, 120)] * 6
    offsets = label_offsets(points, [130], 290, 240)
    placed = [Label(250 + right, 100 + up, 120) for right, up in offsets]
    assert not any(first.covers(second) for first, second in combinations(placed, 2))
    assert all(abs(each.y - 130) > 8 and each.x + 60 <= 290 for each in placed)


def test_an_edge_is_labelled_above_the_plot_and_away_from_the_range():
    chart = Chart("A range")
    panel = chart.panel("Time")
    panel.xaxis["range"] = [0, 100]
    panel.edge(50, "under 50: too slow", "left")
    panel.edge(90, "over 90: throttled", "right")
    title, under, over = chart.annotations
    assert (under["x"], under["xanchor"]) == (0.5, "right")
    assert (over["x"], over["xanchor"]) == (1, "right")
    assert title["yshift"] > under["yshift"] > over["yshift"] > 0
