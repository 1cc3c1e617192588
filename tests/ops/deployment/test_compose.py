import base64
import json
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest
import yaml

from combk.ops.cli.main import main
from tests.support.tools import ROOT, compose_config

MONITORING = ROOT / "ops" / "monitoring"


@pytest.fixture(scope="module")
def services():
    return compose_config()["services"]


def _variables(command):
    return {param.envvar for param in main.get_command(click.Context(main), command).params}


def test_ports_are_on_loopback(services):
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert {port["published"] for port in ports} == {"3000", "8040", "8050", "9090", "9092"}
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_the_console_has_a_sign_in_that_outlasts_its_container_and_no_password_that_clones_share(services):
    console = services["console"]
    settings, [volume], [port] = console["environment"], console["volumes"], console["ports"]
    assert (volume["type"], str(port["target"])) == ("volume", settings["COMBK_PORT"])
    assert Path(settings["COMBK_CONSOLE_DIR"]).is_relative_to(volume["target"])
    # The documented `cat accounts.toml.first-password` runs in the image's working directory.
    workdir = re.findall("^WORKDIR (.*)", _dockerfile(), re.MULTILINE)[-1]
    assert settings["COMBK_ACCOUNTS"] == f"{volume['target']}/accounts.toml" == f"{workdir}/accounts.toml"
    assert {"COMBK_ACCOUNTS", "COMBK_CONSOLE_DIR", "COMBK_HOST", "COMBK_PORT"} <= _variables("console")
    assert not [name for name in settings if "PASSWORD" in name]


def test_workers_can_be_scaled(services):
    assert not {"ports", "volumes", "container_name"} & services["worker"].keys()


def test_all_but_the_replay_have_a_health_check_and_restart(services):
    for wanted in ("healthcheck", "restart"):
        assert [name for name, service in services.items() if wanted not in service] == ["replay"]


def test_every_variable_is_a_setting_of_some_service(services):
    ours = [service for service in services.values() if "build" in service]
    known = set().union(*(_variables(service["command"][0]) for service in ours))
    assert {name for service in ours for name in service["environment"]} <= known


def test_a_setting_reaches_every_service():
    services = compose_config(COMBK_PERIOD="24h")["services"]
    periods = {
        name: each["environment"]["COMBK_PERIOD"] for name, each in services.items() if "build" in each
    }
    assert periods == dict.fromkeys(["api", "console", "replay", "selector", "trainer", "worker"], "24h")


@pytest.mark.parametrize("given", ["clicks.csv", "./logs", "/data/my clicks.parquet"])
def test_one_variable_replays_a_log(given):
    replay = compose_config(COMBK_LOG=given)["services"]["replay"]
    [mount] = replay["volumes"]
    assert replay["command"] == ["replay", mount["target"]]
    assert (Path(mount["source"]), mount["read_only"]) == (ROOT / given, True)


def test_the_default_needs_no_file_but_those_of_a_clone(services):
    mounts = [mount for service in services.values() for mount in service.get("volumes", ())]
    assert all(Path(mount["source"]).exists() for mount in mounts if mount["type"] == "bind")
    assert re.search(
        f"^RUN combk simulate .* {services['replay']['command'][1]}$", _dockerfile(), re.MULTILINE
    )


def test_the_image_does_not_run_as_root():
    assert re.findall("^USER (.*)", _dockerfile(), re.MULTILINE)[-1] == "1000"


def test_any_user_may_write_wherever_the_services_do(services):
    [writable] = re.findall(r"^RUN .*chmod --recursive a\+rwX (.*)", _dockerfile(), re.MULTILINE)
    written = [
        *re.findall(r"\b(?:NUMBA_CACHE_DIR|HOME)=(\S+)", _dockerfile()),
        re.findall("^WORKDIR (.*)", _dockerfile(), re.MULTILINE)[-1],
        services["worker"]["environment"]["COMBK_STATE"],
        services["api"]["command"][-1],
        *map(services["console"]["environment"].get, ("COMBK_ACCOUNTS", "COMBK_CONSOLE_DIR")),
    ]
    assert [path for path in written if not any(map(Path(path).is_relative_to, writable.split()))] == []


def test_the_images_warm_up_imports_the_services():
    steps = re.findall('^RUN python -c "(.*)"$', _dockerfile(), re.MULTILINE)
    code = "\n".join([*steps, "import sys; print(*sys.modules)"])
    modules = subprocess.run(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    for service in ("api.service", "live_admin", "selector", "trainer", "worker.service"):
        assert f"combk.streams.services.{service}" in modules.split()


def test_no_two_builds_race_for_one_image_name(services):
    names = [each["image"] for each in services.values() if {"build", "image"} <= each.keys()]
    assert len(names) == len(set(names))


def test_kafka_keeps_its_data_in_the_volume_under_a_valid_id(services):
    settings, [volume] = services["kafka"]["environment"], services["kafka"]["volumes"]
    assert settings["KAFKA_LOG_DIRS"] == volume["target"]
    assert len(base64.urlsafe_b64decode(settings["CLUSTER_ID"] + "==")) == 16


def test_prometheus_looks_for_every_service_on_its_port(services):
    jobs = yaml.safe_load((MONITORING / "prometheus" / "prometheus.yml").read_text())["scrape_configs"]
    scraped = {(*lookup["names"], lookup["port"]) for job in jobs for lookup in job["dns_sd_configs"]}
    lasting = {name: each for name, each in services.items() if {"build", "restart"} <= each.keys()}
    del lasting["console"]  # it has no metrics
    assert scraped == {(name, int(each["environment"]["COMBK_PORT"])) for name, each in lasting.items()}


def test_grafana_finds_the_dashboard_and_its_data_source(services):
    mounts = {mount["target"]: Path(mount["source"]) for mount in services["grafana"]["volumes"]}
    dashboards, sources = (
        mounts[f"/etc/grafana/provisioning/{name}"] for name in ("dashboards", "datasources")
    )
    [provider] = yaml.safe_load((dashboards / "provider.yml").read_text())["providers"]
    home = Path(services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert provider["options"]["path"] == str(home.parent)
    panels = json.loads((mounts[str(home.parent)] / home.name).read_text())["panels"]
    [source] = yaml.safe_load((sources / "prometheus.yml").read_text())["datasources"]
    used = {target["datasource"]["uid"] for panel in panels for target in panel.get("targets", ())}
    assert used == {source["uid"]}


def _dockerfile():
    return (ROOT / "Dockerfile").read_text()
