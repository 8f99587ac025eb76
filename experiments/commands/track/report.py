"""The report of `track`."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from engagement.bearings.results import MonteCarlo
from experiments.commands.track.result import TrackResult
from experiments.views import style
from experiments.views.page import Chart, Page
from experiments.views.table import Table, concatenate_columns
from tuner.statistics.confidence_intervals import format_number

OBSERVER_COLOR, EMITTER_COLOR, ESTIMATE_COLOR, CONTROL_COLOR = style.SERIES_COLORS[:4]
ELLIPSE_COUNT, BEARING_LINE_COUNT = 4, 7
ANGLES = np.linspace(0, math.tau, 121)
UNIT_CIRCLE = np.array([np.cos(ANGLES), np.sin(ANGLES)])


def build_page(result: TrackResult) -> Page:
    """Build the report: the final estimate, its Cramér-Rao bound, and any consistency test."""
    bearings_only_km = result.bounds.bearings_alone_km[-1]
    process_noise_clause = ""
    if result.config.tracker.process_noise:
        process_noise_clause = (
            f" {'with' if result.bound_has_process_noise else 'without'} this process noise"
        )
    summary = [
        f"√tr P ends at {format_number(result.position_sigma_km)} km, after "
        f"{result.exposure_s:.0f} s "
        f"inside the {result.config.emitter.ring_km:g} km ring.",
        "The Cramér-Rao bound, the minimum RMS error that any estimator can "
        f"reach{process_noise_clause}, is {format_number(result.bounds.with_prior_km[-1])} km.",
        f"The prior accounts for {result.bounds.prior_share[-1]:.0%} of the bound's variance. "
        + (
            f"The bearings alone would give {format_number(bearings_only_km)} km."
            if math.isfinite(bearings_only_km)
            else "The bearings alone leave the position unobservable."
        ),
    ]
    major, minor = result.ellipse_km
    final_row = {
        "position_sigma_km": result.position_sigma_km,
        "semi_major_km": major,
        "semi_minor_km": minor,
        "position_error_km": result.position_error_km,
        "exposure_s": result.exposure_s,
    }
    tables = [Table("last-estimate", "At the last bearing.", [final_row])]
    charts = [build_route_chart(result), build_bounds_chart(result)]
    if result.ghosts:
        charts.append(build_ghost_chart(result))
    if errors := result.monte_carlo:
        summary += [f"The EKF {errors.ekf.conclusion}", f"Batch MAP {errors.batch_map.conclusion}"]
        tables.append(
            Table("error-bars", "Monte Carlo, at the last bearing.", build_accuracy_rows(errors))
        )
        charts.append(build_consistency_chart(errors))
    return Page("Bearings-only track", summary, tables, charts)


def build_accuracy_rows(errors: MonteCarlo) -> list[dict[str, Any]]:
    """Return a row of Monte Carlo accuracy for the EKF, and one for batch MAP."""
    estimators = {"EKF": errors.ekf, "batch MAP": errors.batch_map}
    return [{"estimator": name, **dict(accuracy)} for name, accuracy in estimators.items()]


def draw_ellipse(axes: Any, mean: ArrayLike, covariance: ArrayLike, **line_style: Any) -> None:
    """Draw the one-sigma position ellipse, with east on the x axis and north on the y axis."""
    variances, directions = np.linalg.eigh(np.asarray(covariance)[:2, :2])
    north, east = directions * np.sqrt(np.abs(variances)) @ UNIT_CIRCLE + np.asarray(mean)[:2, None]
    axes.plot(east, north, **line_style)


def draw_bearings(axes: Any, observer: Any, offsets: Any) -> None:
    """Draw evenly spaced lines of bearing, each from `observer` along its [N, E] offset."""
    for k in np.linspace(0, len(observer) - 1, BEARING_LINE_COUNT).astype(int):
        north, east = np.transpose([observer[k], observer[k] + offsets[k]])
        axes.plot(east, north, color="0.6", linewidth=0.6, zorder=1, label="lines of bearing")


def draw_estimate(axes: Any, means: Any) -> None:
    """Draw the estimated path, with hollow markers that stay visible over the true path."""
    marker_indices = np.unique(np.linspace(0, len(means) - 1, 8).astype(int)).tolist()
    marker_style = {
        "marker": "D",
        "markerfacecolor": "none",
        "markersize": 6,
        "markevery": marker_indices,
    }
    axes.plot(
        means[:, 1],
        means[:, 0],
        color=CONTROL_COLOR,
        linewidth=0.8,
        zorder=5,
        label="estimate",
        **marker_style,
    )


def configure_map_axes(axes: Any) -> None:
    """Label `axes` as east and north, with equal scales."""
    axes.set(xlabel="east (km)", ylabel="north (km)")
    axes.set_aspect("equal", "datalim")


def build_route_chart(result: TrackResult) -> Chart:
    """Plot the route, the emitter, its ring, and the error ellipses over time."""
    observer, emitter, means = map(np.array, (result.observer_km, result.emitter_km, result.means))

    def draw(figure: Any) -> None:
        overview, closeup = figure.create_panels(2, 2)
        _draw_path(
            overview,
            observer,
            color=OBSERVER_COLOR,
            label="observer (dot: at the end)",
            linestyle="-.",
        )
        draw_bearings(overview, observer, emitter - observer)
        ring_covariance = result.config.emitter.ring_km**2 * np.eye(2)
        draw_ellipse(
            overview,
            emitter[-1],
            ring_covariance,
            label="ring, at the end",
            **style.REFERENCE_LINE_STYLE,
        )
        for axes in (overview, closeup):
            for k in np.linspace(0, len(means) - 1, ELLIPSE_COUNT).astype(int):
                line_style = {"color": ESTIMATE_COLOR, "alpha": 0.3 + 0.7 * (k + 1) / len(means)}
                draw_ellipse(axes, means[k], result.covariances[k], **line_style)
            axes.lines[-1].set_label("1σ ellipses, darker later" if axes is overview else None)
            _draw_path(
                axes, emitter, color=EMITTER_COLOR, label="emitter" if axes is overview else None
            )
            configure_map_axes(axes)
        draw_estimate(closeup, means)
        closeup.set_title("near the emitter")
        figure.add_legend()

    positions = {"observer": observer, "emitter": emitter, "estimate": means}
    data: dict[str, Any] = {"time_s": result.times_s}
    for name, rows in positions.items():
        data |= {f"{name}_north_km": rows[:, 0], f"{name}_east_km": rows[:, 1]}
    return Chart("route", "The route and the estimate.", data, draw, (9.4, 4.8))


def build_bounds_chart(result: TrackResult) -> Chart:
    """Plot the filter's sigma, the Cramér-Rao bound, and the prior's share of the bound."""
    times, bounds = result.times_s, result.bounds
    sigma = np.sqrt(np.trace(np.array(result.covariances)[:, :2, :2], axis1=1, axis2=2))

    def draw(figure: Any) -> None:
        sigma_axes, share_axes = figure.create_panels(2, 2)
        sigma_axes.plot(times, sigma, color=ESTIMATE_COLOR, linewidth=3, label="the filter's √tr P")
        sigma_axes.plot(
            times, bounds.with_prior_km, color=OBSERVER_COLOR, linestyle="--", label="bound"
        )
        infinite_note = "" if np.isfinite(bounds.bearings_alone_km).any() else " (infinite)"
        name = f"bound from the bearings alone{infinite_note}"
        sigma_axes.plot(
            times, bounds.bearings_alone_km, color=EMITTER_COLOR, linestyle=":", label=name
        )
        sigma_axes.set(xlabel="time (s)", ylabel="position sigma (km)", ylim=(0, 2 * sigma.max()))
        share_axes.plot(times, 100 * np.array(bounds.prior_share), color=OBSERVER_COLOR)
        share_axes.set(xlabel="time (s)", ylabel="prior's fraction of the bound's variance (%)")
        share_axes.set_ylim(0, 103)
        figure.add_legend()

    data = {
        "time_s": times,
        "position_sigma_km": sigma,
        "bound_km": bounds.with_prior_km,
        "bearings_alone_km": bounds.bearings_alone_km,
        "prior_share": bounds.prior_share,
    }
    return Chart("bound", "The Cramér-Rao bound along the route.", data, draw, (9.4, 4))


def build_ghost_chart(result: TrackResult) -> Chart:
    """Plot the ghost tracks, which match the true bearings on the first leg, and their bearings."""
    observer, emitter = np.array(result.observer_km), np.array(result.emitter_km)
    offsets = emitter - observer
    true_bearings_deg = np.degrees(np.unwrap(np.arctan2(offsets[:, 1], offsets[:, 0])))

    def draw(figure: Any) -> None:
        map_axes, bearing_axes = figure.create_panels(2, 2)
        _draw_path(map_axes, observer, color=OBSERVER_COLOR, linestyle="-.", label="observer")
        _draw_path(map_axes, emitter, color=EMITTER_COLOR, label="emitter")
        draw_bearings(map_axes, observer, offsets * max(ghost.scale for ghost in result.ghosts))
        bearing_axes.plot(result.times_s, true_bearings_deg, color=EMITTER_COLOR, linewidth=3)
        for k, ghost in enumerate(result.ghosts):
            line_style = style.get_series_style(k + 2) | {"linestyle": "--", "linewidth": 1}
            _draw_path(map_axes, np.array([ghost.start_km, ghost.end_km]), **line_style)
            name, marker_spacing = f"ghost at {ghost.scale:g} times the range", (0.05 * k, 0.2)
            bearing_axes.plot(
                result.times_s,
                true_bearings_deg + ghost.mismatch_deg,
                label=name,
                markevery=marker_spacing,
                **line_style,
            )
        bearing_axes.set(xlabel="time (s)", ylabel="bearing that each track gives (°)")
        configure_map_axes(map_axes)
        figure.add_legend()

    data = concatenate_columns(
        {"scale": ghost.scale, "time_s": result.times_s, "mismatch_deg": ghost.mismatch_deg}
        for ghost in result.ghosts
    )
    return Chart(
        "ghosts",
        "Ghost tracks. They give the true bearings, and so are indistinguishable, until "
        "the observer turns.",
        data,
        draw,
        (9.4, 4.8),
    )


def build_consistency_chart(errors: MonteCarlo) -> Chart:
    """Plot the EKF's RMS error against its reported sigma, and its mean NEES."""
    times, batch_map = errors.times_s, errors.batch_map

    def draw(figure: Any) -> None:
        error_axes, nees_axes = figure.create_panels(2, 2)
        marker_style = {"color": CONTROL_COLOR, "marker": "D", "markersize": 7, "linestyle": ""}
        error_axes.plot(times, errors.rms_error_km, color=OBSERVER_COLOR, marker=".", label="EKF")
        error_axes.plot(
            times,
            errors.sigma_km,
            color=ESTIMATE_COLOR,
            linestyle="--",
            label="the EKF's own √tr P",
        )
        error_axes.plot(times[-1], batch_map.rms_error_km, label="batch MAP", **marker_style)
        error_axes.set(xlabel="time (s)", ylabel="RMS position error (km)", ylim=(0, None))
        nees_axes.plot(times, errors.nees, color=OBSERVER_COLOR, marker=".")
        nees_axes.plot(times[-1], batch_map.nees, **marker_style)
        nees_axes.axhline(batch_map.ideal_nees, label="ideal NEES", **style.REFERENCE_LINE_STYLE)
        nees_axes.set(xlabel="time (s)", ylabel="mean NEES")
        style.apply_log_scale(nees_axes.yaxis)
        figure.add_legend()

    data = {"time_s": times} | errors.model_dump(include={"rms_error_km", "sigma_km", "nees"})
    caption = (
        f"Actual errors over {errors.ekf.runs:,} noisy tracks, against the filter's predicted "
        "error."
    )
    return Chart("error-bars-plot", caption, data, draw, (9.4, 4))


def _draw_path(axes: Any, points: Any, **line_style: Any) -> None:
    axes.plot(points[:, 1], points[:, 0], **{"marker": "o", "markevery": [-1]} | line_style)
