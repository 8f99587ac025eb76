"""Config files in the forms that users save them, and the errors for invalid ones."""

from pathlib import Path

import numpy as np
import pytest

from experiments.config.loader import parse_assignments
from kftune import InputError, configs, load_config, sweep, track, tune

CANONICAL_CONFIG = '[scenario]\nrange_km = 40.0\n[guidance]\nlaw = "pn"\n[simulation]\nruns = 20\n'


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + CANONICAL_CONFIG.encode(),
        CANONICAL_CONFIG.replace("\n", "\r\n").encode(),
        CANONICAL_CONFIG.replace('"pn"', '" PN"').encode(),
        CANONICAL_CONFIG.replace("40.0", "40").encode(),
        CANONICAL_CONFIG.replace("40.0", '"40"').encode(),
        CANONICAL_CONFIG.replace("20", "20.0").encode(),
        f"# étude n° 1\n{CANONICAL_CONFIG}".encode(),
    ],
)
def test_encoding_and_formatting_variants_give_the_same_config(content):
    Path("clean.toml").write_text(CANONICAL_CONFIG, encoding="utf-8")
    saved = Path("mes études/cas é.toml")
    saved.parent.mkdir()
    saved.write_bytes(content)
    assert load_config(saved).model_dump_json() == load_config("clean.toml").model_dump_json()


@pytest.mark.parametrize("name", list(configs()))
def test_a_printed_preset_loads_as_the_preset(name):
    Path("mine.toml").write_text(configs(name)[name], encoding="utf-8")
    Path(name).mkdir()  # A directory of the same name does not shadow the preset.
    assert load_config("mine.toml") == load_config(name)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "[sensor]\nnoise_facter = 2",
            "study.toml: sensor.noise_facter is not a setting. Did you mean sensor.noise_factor?",
        ),
        ("[sensors]\nnoise_factor = 2", "Did you mean sensor.noise_factor?"),
        ("[ga]\nseed = 2", "Did you mean simulation.seed?"),
        (
            "[sensor]\nnoise_factor = -1",
            "sensor.noise_factor is -1, but it must be greater than or equal to 0",
        ),
        (
            "[sensor]\nnoise_factor = nan",
            "sensor.noise_factor is nan, but it must be a finite number",
        ),
        ("[scenario]\nrange_km = inf", "scenario.range_km is inf"),
        ('[scenario]\nrange_km = "1,5"', "scenario.range_km is '1,5'"),
        ("[simulation]\nruns = true", "simulation.runs is True"),
        ("[simulation]\nruns = 2.5", "simulation.runs is 2.5"),
        ("[simulation]\nruns = 1000001", "simulation.runs is 1000001"),
        ("[simulation]\ntime_step_s = 1e-5", "simulation.time_limit_s / time_step_s is 30,000,000"),
        ("[ga]\npopulation = 100001", "ga.population"),
        ("[ga]\ngenerations = 100001", "ga.generations"),
        ('[guidance]\nlaw = "apn"', "it must be 'pn' or 'dg'"),
        ("[guidance.factors]\nlos_rate = [1.3, 1]", "guidance.factors.los_rate.0 is 1.3"),
        ("[guidance.factors]\nlos_rate = [1]", "guidance.factors.los_rate is [1], but needs two"),
        ("[guidance.factors]\nlos_rate = 1.1", "guidance.factors.los_rate is 1.1"),
        (
            "[guidance.factors]\ntarget_lead_angle = [1, 1.1]",
            "guidance.factors.target_lead_angle has no effect",
        ),
        ("[interceptor]\nparasitic_drag_per_m = 1", "Lower simulation.time_step_s"),
        ("sensor = 2", "sensor is 2, but must be a table"),
        ("", "study.toml: has no settings"),
        ("[ga]\nbits =\xa05", r"(at line 2, column 7): 'bits =\xa05'"),
        ("[sensor\n", "study.toml: is not valid TOML"),
        ("[[route.legs]]\n[[route.legs]]\n", "route.legs.0 needs a duration_s"),
        ("[[route.legs]]\nduration_s = 10\n", "route.legs end at 10 s"),
        ("[[route.legs]]\nheading = 10\n", "Did you mean route.legs.0.heading_deg?"),
        ("[emitter]\nmoving = false\nvelocity_mps = [1, 0]", "emitter.velocity_mps must be [0, 0]"),
    ],
)
def test_a_bad_file_names_the_cause(content, message):
    Path("study.toml").write_text(content, encoding="utf-8")
    with pytest.raises(InputError) as error:
        load_config("study.toml")
    assert message in str(error.value)


def test_an_unreadable_file_is_reported():
    Path("wide.toml").write_bytes(CANONICAL_CONFIG.encode("utf-16"))
    cases = {
        "wide.toml": "not UTF-8",
        "none.toml": "no such file",
        ".": "cannot be read",
        "pn-30-nf3": "Did you mean pn-30",
    }
    for source, message in cases.items():
        with pytest.raises(InputError, match=message):
            load_config(source)


def test_assignments_are_toml_values_or_bare_words():
    texts = ["a=1", "b = dg", 'c="x"', "d=[1, 2.5]", "e=[pn, dg]", "f=true", "g=.5"]
    expected = {"a": 1, "b": "dg", "c": "x", "d": [1, 2.5], "e": ["pn", "dg"], "f": True, "g": ".5"}
    assert parse_assignments(texts) == expected
    with pytest.raises(InputError, match="not an assignment"):
        parse_assignments(["sensor.noise_factor"])


def test_overrides_can_index_lists():
    assert (
        load_config("lesson-dogleg", {"route.legs.1.heading_deg": 45}).route.legs[1].heading_deg
        == 45
    )
    factors = load_config("pn-30-nf2", {"guidance.factors.los_rate.1": 0.9}).guidance.factors
    assert factors.los_rate == (1, 0.9)
    with pytest.raises(InputError, match="has 2 entries"):
        load_config("lesson-dogleg", {"route.legs.2.heading_deg": 45})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"ga.population": 10_000, "simulation.runs": 10_000}, "ga.population x simulation.runs"),
        ({"ga.population": 10_000, "ga.generations": 10_000}, "ga.population x ga.generations"),
        ({"search.repeats": 100, "validation.runs": 1_000_000}, "validation.runs x"),
    ],
)
def test_combined_size_limits_are_checked_before_any_work(overrides, message):
    with pytest.raises(InputError, match=message):
        tune(load_config("pn-30-nf2", overrides), out="never")
    assert not Path("never").exists()


@pytest.mark.parametrize(
    ("over", "message"),
    [
        ({"simulation.seed": range(1000), "ga.bits": range(1000)}, "1,000,000 cells"),
        ({"ga.bits": []}, "empty list"),
        ({"ga.bits": 5}, "not a list"),
        ({"ga.bits": [5, 0]}, "ga.bits is 0"),
        ({}, "needs a setting"),
        ({"guidance.factors.los_rate.0": [1, 1.1]}, "does not read it"),
        ({"sensor.noise_factor": [1, 50], "sensor": [{"noise_factor": 2}]}, "overlap"),
        ({"ga": [{"bits": 3}], "ga.bits": [4]}, "ga and ga.bits overlap"),
    ],
)
def test_an_invalid_grid_is_rejected_before_any_cell_runs(over, message):
    with pytest.raises(InputError, match=message):
        sweep("tune", load_config("pn-30-nf2"), over, out="never")
    assert not Path("never").exists()


def test_a_wrong_config_type_and_an_unknown_argument_are_rejected():
    with pytest.raises(InputError, match="needs a config like lesson"):
        track(load_config("pn-30-nf2"))
    with pytest.raises(TypeError, match="'job'"):
        tune(load_config("pn-30-nf2"), job=2)


def test_a_table_as_a_value_changes_only_what_it_names():
    table = load_config("dg-180-nf1", {"guidance": {"navigation_constant": 4}})
    assert table == load_config("dg-180-nf1", {"guidance.navigation_constant": 4})
    assert table.guidance.law == "dg"


def test_a_route_through_the_emitter_is_rejected_before_any_cell_runs():
    with pytest.raises(InputError, match=r"600.*on top of the emitter"):
        sweep(
            "track", load_config("lesson-dead-ahead"), {"bearings.duration_s": [9, 600]}, out="no"
        )
    assert not Path("no").exists()


def test_a_list_and_a_key_inside_it_overlap_but_two_keys_of_one_table_do_not():
    config = load_config("lesson-dogleg")
    with pytest.raises(InputError, match="overlap"):
        sweep("track", config, {"route.legs.0.heading_deg": [9], "route.legs": [[{}]]})
    over = {
        "tracker": [{"position_sigma_km": np.int64(8)}],
        "tracker.velocity_sigma_mps": np.array([60]),
    }
    (cell,) = sweep("track", config, over, out="numpy").cells
    assert cell.settings == {"tracker": {"position_sigma_km": 8}, "tracker.velocity_sigma_mps": 60}
    doubled = {"tracker.position_sigma_km": np.array(8.0), "tracker.velocity_sigma_mps": 60}
    assert cell.results == track(load_config("lesson-dogleg", doubled)).get_headline()
    with pytest.raises(InputError, match="duration_s is '5 minutes'"):
        load_config("lesson-dogleg", {"bearings.duration_s": np.timedelta64(5, "m")})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("my drive.CSV", "value\n1\n".encode("utf-16")),
        ("my drive.txt", b"# logger 2, rate=10\n\ntime;north\n0;1,5\n"),
        ("my drive", b"time\tnorth\n" + b"0\t1\n" * 300_000),
    ],
    ids=["suffix", "after a comment", "over the size limit"],
)
def test_a_data_file_is_directed_to_fit(name, content):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=f"is a data file.*kftune fit '{name}'$"):
        load_config(name)


@pytest.mark.parametrize("first_line", ["[\tga]  # a, b", "search.controls = ['random', 'cmaes']"])
def test_toml_with_a_delimiter_on_its_first_line_is_not_a_data_file(first_line):
    Path("study.toml").write_text(f"{first_line}\n[simulation]\nruns = 7", encoding="utf-8")
    assert load_config("study.toml").simulation.runs == 7


def test_a_fits_config_names_its_data_file():
    Path("config.toml").write_text('[needs]\nproblem = "x"\nfit = "drive.csv"', encoding="utf-8")
    with pytest.raises(InputError, match=r"is from a fit of drive\.csv\. Run kftune fit"):
        load_config("config.toml")
