"""Labels of points that lie close together."""

import itertools

from genesis_lab.report import point_labels, style
from genesis_lab.studies.ablation.report import quality_plot
from scripts import recorded


def label_boxes(ax):
    style.figure_of(ax).draw_without_rendering()
    return {text.get_text(): text.get_window_extent() for text in ax.texts if text.get_text()}


def assert_apart_and_inside(boxes, ax):
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes.values(), 2))
    assert all(ax.bbox.contains(*box.min) and ax.bbox.contains(*box.max) for box in boxes.values())


def test_the_arms_of_a_recorded_run_can_all_be_read():
    run = recorded.ablation("cache-quality")
    (ax,) = quality_plot.draw(run).axes
    boxes = label_boxes(ax)
    assert boxes.keys() == set(run.experiment.servers)
    assert_apart_and_inside(boxes, ax)
    points = ax.transData.transform(quality_plot.points(run)[["speed", "quality"]].to_numpy())
    assert not any(box.count_contains(points) for box in boxes.values())


def test_labels_of_one_point_in_a_corner_fan_out():
    ax = style.new_figure(5).add_subplot(xlim=(0, 1), ylim=(0, 1))
    point_labels.add(ax, [(f"arm {number}", 0.99, 0.97) for number in range(8)])
    boxes = label_boxes(ax)
    assert len(boxes) == 8
    assert_apart_and_inside(boxes, ax)


def test_every_point_keeps_its_label_where_there_is_no_room():
    ax = style.new_figure(1).add_subplot(xlim=(0, 1), ylim=(0, 1))
    point_labels.add(ax, [(f"arm {number}", 0.5, 0.5) for number in range(20)])
    assert len(label_boxes(ax)) == 20
