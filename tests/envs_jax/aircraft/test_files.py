import re
from pathlib import Path

import psutil
import pytest

from envs_jax import InputError
from envs_jax.aircraft import load_aircraft
from envs_jax.aircraft.compiler import document
from envs_jax.aircraft.compiler.document import aircraft_file, as_one_file
from envs_jax.aircraft.simulator import open_jsbsim
from tests.support import ROOT

TRAINER = (ROOT / "tests" / "fixtures" / "trainer.xml").read_text()
DAMPER = '<pure_gain name="fcs/damper">'
BODIES = [
    "<avg><v>1</v><p>velocities/mach</p><pi/></avg>",
    "<max><v>-1</v><pow><p>velocities/mach</p><v>1.5</v></pow></max>",
    "<sum><sqrt><p>aero/qbar-psf</p></sqrt><ln><p>aero/Re</p></ln><log10><v>5</v></log10></sum>",
    "<atan2><asin><p>velocities/mach</p></asin><acos><p>-velocities/mach</p></acos></atan2>",
    "<sum><integer><p>-aero/qbar-psf</p></integer><fraction><p>-aero/qbar-psf</p></fraction></sum>",
    "<product><mod><v>-7.5</v><v>4</v></mod><fmod><p>-aero/qbar-psf</p><v>4</v></fmod></product>",
    "<ifthen><and><gt><pi/><v>3</v></gt><not><eq><pi/><v>3</v></eq></not></and><v>2</v><v>5</v></ifthen>",
    "<switch><product><v>10</v><p>velocities/mach</p></product><v>3</v><v>4</v><v>5</v></switch>",
    "<interpolate1d><p>velocities/mach</p><v>0</v><v>1</v><v>0.1</v><v>3</v><v>1</v><v>2</v></interpolate1d>",
]


def changed(*pairs, name="plane.xml"):
    text = TRAINER
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert text.count(old) == 1
        text = text.replace(old, new)
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return name


def line_of(text):
    return TRAINER[: TRAINER.index(text)].count("\n") + 1


def trimmed(model, name="fcs/throttle-cmd-norm"):
    aircraft = load_aircraft(model)
    return aircraft.read(aircraft.trimmer(3000, 80).at(0).state, name)


def test_functions_have_jsbsims_values():
    functions = [f'<function name="test/f{n}">{one}</function>' for n, one in enumerate(BODIES)]
    path = changed("<aerodynamics>", "<aerodynamics>" + "".join(functions))
    aircraft = load_aircraft(path)
    state = aircraft.trimmer(3000, 80).at(0).state
    with open_jsbsim(Path(path), flat_earth=True) as fdm:
        fdm["ic/h-sl-ft"], fdm["ic/vc-kts"] = 3000, 80
        fdm.run_ic()
        for name in (f"test/f{n}" for n in range(len(BODIES))):
            assert aircraft.read(state, name) == pytest.approx(fdm[name], rel=1e-6), name


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("<v>0.03</v>", "<random/>", "<random> is not supported"),
        ("<v>0.03</v>", "<p>aero/typo</p>", "<p> reads 'aero/typo'"),
        ("<v>0.03</v>", "<v>0,03</v>", "<v> should have a number, and has '0,03'"),
        ("<v>0.03</v>", "<pow><v>1</v></pow>", "<pow> needs 2 arguments, and has 1"),
        ("<lag>30</lag>", "<noise>0.1</noise>", "<noise> of a sensor is not supported"),
        (DAMPER, "<mixer/>" + DAMPER, "<mixer> is not a component"),
        ('<channel name="yaw">', '<channel execrate="2">', "<channel> has an execrate"),
        ('<chord unit="M">', '<chord unit="YD">', "<chord> has the unit 'YD'"),
        ("<ground_reactions/>", '<system file="lost"/>', "<system> names the file 'lost.xml'"),
        ("<ground_reactions/>", "<buoyant_forces><gas_cell/></buoyant_forces>", "<buoyant_forces>"),
        ("<engine>", "<engine><rocket_engine/>", "<rocket_engine> is not supported"),
        (
            DAMPER,
            DAMPER + "<output>atmosphere/wind-down-fps</output>",
            "<pure_gain> writes atmosphere/wind-down-fps",
        ),
    ],
)
def test_what_would_change_the_flight_is_refused_by_its_line(old, new, cause):
    with pytest.raises(InputError, match=re.escape(f"plane.xml, line {line_of(old)}: {cause}")):
        load_aircraft(changed(old, new))


def test_what_the_flight_does_not_depend_on_is_left_out():
    idle = '<gyro name="fcs/spare"/><summer name="fcs/log"><input>radio/level</input></summer>'
    switched_off = "<sum><v>0.03</v><product><p>gear/wow</p><p>fcs/spare</p></product></sum>"
    path = changed(DAMPER, idle + DAMPER, "<v>0.03</v>", switched_off)
    assert "fcs/log" not in load_aircraft(path).property_names
    assert trimmed(path) == pytest.approx(trimmed(changed(name="plain.xml")))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<fdm_config>" + "<a>" * 70 + "</a>" * 70 + "</fdm_config>", "nested deeper"),
        ("<fdm_config>" + "<a/>" * 1001 + "</fdm_config>", "limit of 1,000 elements"),
        ('<!DOCTYPE a [<!ENTITY b SYSTEM "b.txt">]><fdm_config>&b;</fdm_config>', "another file"),
        ("<fdm_config><metrics></fdm_config>", "not well-formed XML: mismatched tag: line 1"),
        ("<runscript/>", "is not a JSBSim aircraft"),
        ("<fdm_config/>", "needs a <metrics>"),
    ],
    ids=range(6),
)
def test_files_beyond_the_limits_or_of_another_kind_are_refused(text, message, monkeypatch):
    monkeypatch.setattr(document, "MAX_ELEMENTS", 1000)
    Path("plane.xml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_aircraft("plane.xml")


def test_included_files_are_found_and_kept_in_one_copy():
    motor = re.search("<electric_engine.*</electric_engine>", TRAINER)[0]
    system = '<system file="extra"><property value="7">fcs/mine</property></system>'
    path = changed(
        "<engine>", '<engine file="motor">', motor, "", "<ground_reactions/>", system,
        name="hangar/aircraft/plane/plane.xml",
    )  # fmt: skip
    Path("hangar/engine").mkdir()
    Path("hangar/engine/motor.xml").write_text(motor)
    Path("hangar/aircraft/plane/Systems").mkdir()
    Path("hangar/aircraft/plane/Systems/extra.xml").write_text(
        '<system><property value="2">fcs/mine</property></system>'
    )
    Path("copy.xml").write_bytes(as_one_file(Path(path)))
    for model in (path, "hangar/aircraft/plane", "copy.xml"):
        assert trimmed(model, "fcs/mine") == 7
        assert trimmed(model) == pytest.approx(trimmed(changed(name="plain.xml")))


@pytest.mark.parametrize("model", ["737", "c172x"])
def test_jsbsim_opens_no_socket_and_writes_no_file(model):
    assert re.search(r"<(input port|output name)", aircraft_file(model).read_text())
    sockets = psutil.Process().net_connections()
    with open_jsbsim(aircraft_file(model)) as fdm:
        fdm.run_ic()
        fdm.run()
        assert psutil.Process().net_connections() == sockets
        written = [*Path(fdm.get_root_dir()).iterdir(), *Path().iterdir()]
        assert [path.name for path in written] == ["copy.xml"]
