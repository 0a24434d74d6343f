"""Rank candidate actions on a recorded graph, or propose the loop closures with the highest information gain."""

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from cbsp_ros.cli.arguments import InputPath, add_examples, add_output_arguments, parse_positive_int
from cbsp_ros.cli.output import print_json, print_lines, print_table, show_progress
from cbsp_ros.cli.source import GraphSource, add_source_arguments, format_graph_summary, load_source, summarize_graph
from cbsp_ros.config import Config
from cbsp_ros.config.decision import METHODS, OBJECTIVES
from cbsp_ros.errors import InvalidInput, format_key

if TYPE_CHECKING:
    from cbsp_ros.linalg.arrays import IntArray
    from cbsp_ros.planning.decision import Decision
    from cbsp_ros.scoring.batch import ActionBatch

EXAMPLES = """examples:
  cbsp plan intel.g2o --plot plan.png
  cbsp plan intel.g2o --select 5 --focus current
  cbsp plan intel.g2o --candidates actions.yaml --json"""
MAX_LISTED_REJECTIONS = 20
MIN_RADIUS = 1e-6
MAX_RADIUS = 1e12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `cbsp plan`."""
    add_examples(parser, EXAMPLES)
    parser.add_argument(
        "--candidates", type=InputPath, metavar="FILE", help="YAML or JSON actions (default: propose loop closures)"
    )
    parser.add_argument(
        "--top", type=parse_positive_int, default=10, metavar="N", help="number of actions to list (default: 10)"
    )
    parser.add_argument(
        "--select", type=parse_positive_int, metavar="K", help="select K actions, each given the earlier ones"
    )
    parser.add_argument("--method", choices=METHODS, help="scoring method (default: auto, which is always exact)")
    parser.add_argument("--objective", choices=OBJECTIVES, help="what a score measures (default: gain)")
    parser.add_argument("--focus", metavar="KEYS", help="count only the gain about these, such as 12,l3 or current")
    add_output_arguments(parser, "the map, its uncertainty, the candidates and the selection")
    group = parser.add_argument_group("proposing loop closures")
    group.add_argument(
        "--radius",
        type=float,
        metavar="METRES",
        help=f"maximum distance between the poses (default: {Config.closure_range:g}, or two typical steps if longer)",
    )
    group.add_argument(
        "--min-age",
        type=parse_positive_int,
        metavar="N",
        help=f"minimum number of poses between the two (default: {Config.closure_min_age})",
    )
    group.add_argument(
        "--sigmas",
        type=float,
        nargs=2,
        metavar=("METRES", "RADIANS"),
        help=f"a closure's noise (default: {Config.closure_sigma:g} {Config.closure_heading_sigma:g})",
    )
    add_source_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    """Score the candidates, print the report and draw the plot."""
    _apply_options(arguments, Config())  # validate the options before the graph is loaded
    source = load_source(arguments)
    config = _apply_options(arguments, source.config or Config())
    with show_progress("Scoring the candidates"):
        from cbsp_ros.planning.decision import Status

        decision = _compute_decision(arguments, source, config)
    if decision.candidates is None:
        raise InvalidInput(decision.reason)
    if 0 < len(decision.chosen) < config.count:
        source.notes.append(f"only {len(decision.chosen):,} candidates can be selected")
    if disconnected_count := int((~source.estimate.anchored_mask).sum()):
        source.notes.append(
            f"{disconnected_count:,} variables are not connected to the current pose (--current) and do not count"
        )

    report = _build_report(source, decision, config, arguments.top)
    if arguments.json:
        print_json(report)
    else:
        _print_report(arguments.graph, report)
    if arguments.plot:
        with show_progress("Drawing"):
            from cbsp_ros.plots.graph import draw_decision

            draw_decision(arguments.plot, decision)
    if decision.status == Status.ALL_REJECTED:
        raise InvalidInput(decision.reason)
    return 0


def _has_closure_options(arguments: argparse.Namespace) -> bool:
    return bool(arguments.radius or arguments.min_age or arguments.sigmas)


def _apply_options(arguments: argparse.Namespace, config: Config) -> Config:
    """Validate the options, and return `config` with those that were given."""
    if arguments.radius is not None and not MIN_RADIUS <= arguments.radius <= MAX_RADIUS:
        raise InvalidInput(f"--radius must be from {MIN_RADIUS:g} to {MAX_RADIUS:g} metres, got {arguments.radius:g}")
    if (arguments.select or 1) > 1 and arguments.objective not in (None, "gain"):
        raise InvalidInput(f"--select sums gains, so it needs --objective gain, got {arguments.objective}")
    if arguments.candidates and _has_closure_options(arguments):
        raise InvalidInput("--radius, --min-age and --sigmas apply to proposed closures, not to --candidates")
    closure_sigma, closure_heading_sigma = arguments.sigmas or (None, None)
    overrides = {
        "method": arguments.method,
        "objective": arguments.objective,
        "focus": arguments.focus,
        "count": arguments.select,
        "closure_min_age": arguments.min_age,
        "closure_sigma": closure_sigma,
        "closure_heading_sigma": closure_heading_sigma,
    }
    return replace(config, **{name: value for name, value in overrides.items() if value is not None})


def _compute_decision(arguments: argparse.Namespace, source: GraphSource, config: Config) -> "Decision":
    """Decide among the first available of: --candidates, recorded candidates, paths on a recorded map, closures."""
    from cbsp_ros.planning.planner import decide_among_candidates, plan

    estimate = source.estimate
    if arguments.candidates:
        from cbsp_ros.formats.candidates import read_candidates
        from cbsp_ros.planning.scene import Scene
        from cbsp_ros.planning.supplied import predict_specs

        frame_id = None if source.graph_file else estimate.frame_id  # a graph file names no frame
        candidates = predict_specs(
            Scene(estimate, config, source.grid), read_candidates(arguments.candidates, frame_id)
        )
    elif source.candidates is not None and not _has_closure_options(arguments):
        candidates = source.candidates
    elif source.grid is not None and not _has_closure_options(arguments):
        source.notes.append("the candidates are paths on the recorded map; a cost is travel less the value of new area")
        return plan(estimate, config, source.grid).decision
    else:
        candidates = _propose_closures(source, config, arguments.radius)
    return decide_among_candidates(estimate, candidates, config)


def _propose_closures(source: GraphSource, config: Config, requested_radius: float | None) -> "ActionBatch":
    from cbsp_ros.planning.closures import (
        create_closure_candidates,
        find_closures_from_current_pose,
        find_missing_closures,
    )

    index_pairs, radius = find_missing_closures(source.estimate, config, requested_radius)
    index_pairs = _drop_pairs_with_tags(source, index_pairs)
    criterion = f"non-adjacent poses within {radius:.3g} m and at least {config.closure_min_age} poses apart"
    note = f"the candidates are loop closures between {criterion}"
    if not len(index_pairs) and not requested_radius:
        index_pairs = _drop_pairs_with_tags(source, find_closures_from_current_pose(source.estimate))
        note = f"there are no {criterion}, so the candidates close a loop from the current pose, at any distance"
    if not len(index_pairs):
        raise InvalidInput(f"there are no {criterion}; raise --radius, lower --min-age or give --candidates")
    source.notes.append(f"{note}, with σ = {config.closure_sigma:g} m and {config.closure_heading_sigma:g} rad")
    return create_closure_candidates(source.estimate, index_pairs, config)


def _drop_pairs_with_tags(source: GraphSource, index_pairs: "IntArray") -> "IntArray":
    import numpy as np

    if source.graph_file is None:
        return index_pairs
    model = source.graph_file.model
    return index_pairs[~np.isin(source.estimate.keys[index_pairs], model.keys[model.is_tag]).any(axis=1)]


def _build_report(source: GraphSource, decision: "Decision", config: Config, ranking_length: int) -> dict[str, Any]:
    assert decision.candidates is not None
    ids = decision.candidates.ids
    # The selected action comes first, also when it ties with another.
    order = dict.fromkeys([*decision.chosen[:1], *(-decision.utilities).argsort(kind="stable").tolist()])
    ranked_indices = [index for index in order if not decision.rejections[index]][:ranking_length]
    ranking = [
        {
            "id": ids[index],
            "gain": decision.gains[index] if len(decision.gains) else None,
            "score": decision.scores[index],
            "cost": decision.candidates.costs[index],
            "utility": decision.utilities[index],
        }
        for index in ranked_indices
    ]
    return {
        "graph": summarize_graph(source.estimate),
        "current": format_key(source.estimate.current_key),
        "candidates": len(ids),
        "method": decision.method,
        "objective": decision.objective,
        "focus": config.focus or None,
        "exact": decision.exact,
        "status": decision.status.name.lower(),
        "reason": decision.reason,
        "best": decision.action_id or None,
        "gain": decision.chosen_gains[0] if decision.chosen else 0.0,
        "selected": [{"id": ids[index], "gain": gain} for index, gain in zip(decision.chosen, decision.chosen_gains)],
        "ranking": ranking,
        "rejected": [{"id": name, "reason": reason} for name, reason in zip(ids, decision.rejections) if reason],
        "seconds": decision.seconds,
        "notes": source.notes,
    }


def _print_report(path: str, report: dict[str, Any]) -> None:
    selected = report["selected"]
    rejected = report["rejected"]
    print_lines(format_graph_summary(path, report["graph"]), notes=report["notes"])
    if report["ranking"]:
        _print_ranking(report)
    if len(selected) > 1:
        rows = [[number, action["id"], action["gain"]] for number, action in enumerate(selected, 1)]
        print_table("Selected together, each given those above it", ["#", "action", "gain (nats)"], rows)
    if rejected:
        rows = [[action["id"], action["reason"]] for action in rejected[:MAX_LISTED_REJECTIONS]]
        print_table(f"Rejected: {len(rejected):,}", ["action", "reason"], rows)

    focus_text = f" about {report['focus']}" if report["focus"] else ""
    if len(selected) > 1:
        total_gain = sum(action["gain"] for action in selected)
        print_lines("", f"These {len(selected)} gain {total_gain:.4g} nats{focus_text} in all.")
    elif selected:
        print_lines("", f"Best: {report['best']}, which gains {report['gain']:.4g} nats{focus_text}.")
    elif report["ranking"]:
        print_lines("", f"Nothing was selected: {report['reason']}.")
    if not report["exact"]:
        print_lines("The conservative method can order these actions wrongly, and its scores are not nats.")


def _print_ranking(report: dict[str, Any]) -> None:
    ranking = report["ranking"]
    headings = {"id": "action"}
    if ranking[0]["gain"] is not None:
        headings["gain"] = "gain (nats)"
    if any(action["score"] != action["gain"] for action in ranking):
        headings["score"] = f"score ({report['objective']}, {report['method']})"
    if any(action["cost"] for action in ranking):
        headings |= {"cost": "cost", "utility": "score - cost"}
    rows = [[number, *(action[name] for name in headings)] for number, action in enumerate(ranking, 1)]
    title = f"The best {len(rows):,} of {report['candidates']:,} candidates, each taken alone"
    print_table(title, ["#", *headings.values()], rows)
