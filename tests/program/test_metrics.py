"""stats, metrics and the alert rules."""

import json
import os
import re

from arrays import BLOCK, record_events
from harness import KIB, MIB, OK, ROOT
from volumes import tool
from wire import EIO, READ

ALERTS = ROOT / "conf/alerts.yml"
NAME = re.compile(r"gpuraid_\w+")


class Metrics:
    """The text of `metrics`, read back. Calling it gives the one sample that has those labels."""

    def __init__(self, site):
        self.text = site.text("metrics", expect=OK).stdout
        self.names = set(re.findall(r"^# TYPE (\w+)", self.text, re.MULTILINE))
        self.series = re.findall(r"^(gpuraid_\w+)(.*) (\S+)$", self.text, re.MULTILINE)
        assert len({each[:2] for each in self.series}) == len(self.series)

    def __call__(self, name, **wanted):
        found = []
        for each, labels, value in self.series:
            labels = {key: json.loads(text, strict=False)
                      for key, text in re.findall(r'(\w+)=("(?:\\.|[^"\\])*")', labels)}
            if each == f"gpuraid_{name}" and wanted.items() <= labels.items():
                found.append(float(value))
        assert len(found) == 1, (name, wanted, found)
        return found[0]

    def check(self):
        tool("promtool", "check", "metrics", input=self.text.encode())


def test_members_bytes_latency_repairs_and_ages_are_counted(site, array):
    site.start_daemon()
    array.rot("data2", 3, 4)
    before = site.ask("stats")["arrays"][0]
    assert before["scrub_age_seconds"] is None and before["sync_age_seconds"] >= 0
    array.run("scrub", "--repair")
    array.lose("data3")
    array.run("rebuild")
    after = site.ask("stats")["arrays"][0]
    data1, data2, data3 = after["members"][:3]
    assert (data2["damaged_blocks"], data2["repaired_blocks"]) == (2, 2)
    assert (data2["written_bytes"], after["repaired_blocks"]) == (2 * BLOCK, 2)
    assert (data3["rebuilt_blocks"], data3["repaired_blocks"]) == (16, 0)
    assert data1["latency"]["read"]["count"] > 0 == data1["latency"]["write"]["count"]
    assert re.search(r"2 blocks repaired(.|\n)*stages: read \d", site.text("stats").stdout)

    metrics = Metrics(site)
    mended = {"array": "a", "member": "data2"}
    assert metrics("member_repaired_blocks_total", **mended) == 2
    assert metrics("member_written_bytes_total", **mended) == 2 * BLOCK
    assert metrics("member_latency_seconds_bucket", operation="write", le="+Inf", **mended) \
        == data2["latency"]["write"]["count"] > 0
    assert metrics("array_last_scrub_timestamp_seconds") == array.status()["last_scrub"]
    assert 0 <= metrics("array_scrub_age_seconds") <= metrics("array_sync_age_seconds")
    assert metrics("array_stage_seconds_total", stage="read") > 0
    assert metrics("engine_errors_total", engine="cpu") == 0
    assert metrics("jobs_total", kind="rebuild", result="finished") == 1
    assert [metrics("array_state", state=state) for state in ("healthy", "degraded")] == [1, 0]


def test_clients_requests_errors_and_repairs_are_counted(site, empty):
    with empty.export.connect() as client:
        empty.export.write(0, 192 * KIB, client)
        for disk in empty.disks:
            empty.rot(disk, 1)
        empty.rot("disk3", 0)
        assert client.read(0, 4 * KIB) + client.read(64 * KIB, 4 * KIB) \
            + client.read(128 * KIB, 4 * KIB) == b"".join(
                empty.export.content[at:][:4 * KIB] for at in (0, 64 * KIB, 128 * KIB))
        metrics = Metrics(site)
        assert metrics("client_connections") == 1
        assert metrics("client_bytes_total", operation="write") == 192 * KIB
        assert metrics("client_bytes_total", operation="read") == 12 * KIB
        assert metrics("client_latency_seconds_count", operation="read") == 3
        assert metrics("member_repaired_blocks_total", member="disk3") == 1
        assert client.command(READ, 4 * KIB, 4 * KIB) == EIO
    metrics = Metrics(site)
    assert metrics("client_errors_total", operation="read") == 1
    assert metrics("array_lost_bytes") == 12 * KIB


def test_odd_characters_stay_text_and_no_daemon_means_no_counters(site):
    name, path = 'é"}\\n{a=\u009b', b'x\\"} 1\t\xff'
    section = site.add_array(sizes=[KIB], parity=1)
    section["data1"] = section["data1"].rename(site.folder / os.fsdecode(path))
    site.arrays = {name: section}
    site.write_config()
    site.ok("create", name)
    section["parity1"].unlink()
    section["data1"].unlink()
    events = record_events(site)
    metrics = Metrics(site)
    assert metrics("member_info", array=name, path=f'{site.folder}/x\\"}} 1\t\\xff') == 1
    assert metrics("daemon_up") == 0 and "_total" not in metrics.text and events() == []
    assert "\u009b" not in site.text("status").stdout
    metrics.check()


def test_the_text_and_the_rules_pass_promtool_and_agree_with_each_other_and_the_manual(
        site, new_array, new_volume, tmp_path):
    array = new_array(sizes=[MIB] * 2).protect()
    array.run("scrub")
    array.configure(sync_every="1d", scrub_every="30d", rate_limit="1K")
    new_volume(clients="vmhost1").serve()
    array.run("scrub", "--background")
    array.wait_for_progress(0.01)
    metrics = Metrics(site)
    watched = set(NAME.findall(ALERTS.read_text()))
    assert watched <= metrics.names
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert set(NAME.findall(manual)) == metrics.names
    assert all(alert in manual for alert in re.findall(r"alert: (\w+)", ALERTS.read_text()))
    metrics.check()
    tool("promtool", "check", "rules", ALERTS)

    # Real series, held: nothing fires while all is well, and then the right things do.
    array.run("cancel")
    array.lose("data1", "parity1")
    new_array("new", sizes=[KIB])
    site.ok("reload")
    troubled = ["ArrayDegraded", "MemberOut", "NoRedundancy", "NoLabel"]

    def case(sample, firing, time="1h", uptime="0+300x12", **others):
        values = {"uptime_seconds": uptime, **others}
        return {
            "interval": "5m",
            "input_series": [
                {"series": name + labels,
                 "values": values.get(name.removeprefix("gpuraid_") + labels)
                 or values.get(name.removeprefix("gpuraid_"), f"{value}+0x12")}
                for name, labels, value in sample.series if name in watched],
            "promql_expr_test": [{
                "expr": 'group by (alertname) (ALERTS{alertstate="firing"})',
                "eval_time": time,
                "exp_samples": [{"labels": f'{{alertname="Gpuraid{each}"}}', "value": 1}
                                for each in firing],
            }],
        }

    def refused(reason, step):
        return {f'tcp_refused_total{{reason="{reason}"}}': f"0+{step}x12"}

    tests = [
        case(metrics, []),
        case(metrics, ["ClientsRefused"], **refused("key", 1)),
        case(metrics, [], **refused("no_tls", 1)),
        case(metrics, ["ClientsRefused"], **refused("no_tls", 20)),
        case(Metrics(site), troubled),
        case(metrics, ["MetricsStale"], uptime="7+0x12"),
        case(metrics, ["ExportsOff", "HookFailing"], array_exports_off="1+0x12",
             hook_failures_total="0+1x12"),
        case(metrics, ["BytesUnprotected", "MemberMounted"], member_mounted="1+0x12",
             member_unprotected_bytes="512+0x12"),
        case(metrics, ["MetricsMissing", "NeverSynced"], time="25h",
             array_last_sync_timestamp_seconds="0+0x300"),
    ]
    (tmp_path / "rules").write_text(
        json.dumps({"rule_files": [str(ALERTS)], "evaluation_interval": "15m", "tests": tests}))
    tool("promtool", "test", "rules", tmp_path / "rules")
