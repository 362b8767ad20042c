"""An export is delivered once, and only from a model that was whole while it ran."""

import base64
import hmac
import re
from datetime import date
from pathlib import Path
from urllib.parse import urlencode

import httpx
import pytest

from orchestrator.errors import UserError
from orchestrator.services.base import Context
from orchestrator.services.export.blob import Container
from orchestrator.services.mail.mailer import Mailer
from orchestrator.services.mail.message import File
from orchestrator.services.transport import http
from orchestrator.tools.simulator.base import Response
from tests.support.world import World

MAIL = {"sender": "bi@example.com", "to": "board@example.com"}


def morning(size=0, **keys):
    world = World(dedicated=True)
    world.model("Sales", after="DWH")
    report = world.sim.powerbi.reports.add("Pack", world.workspace)
    report.size = size
    world.add(report, after="Sales", owners="finance", **({"mail": MAIL} | keys))
    return world


def three_loads(world):
    for hour in ("01", "03", "05"):
        world.load("DWH", f"{hour}:00", f"{hour}:10")
    return world.at("07:00").sim.destinations.mails


def test_one_mail_a_day_after_its_model():
    world = morning()
    (mail,) = three_loads(world)
    assert (mail.subject, list(mail.files)) == ("Pack 2026-03-02", ["Pack 2026-03-02.pdf"])
    assert world.sim.runs("Pack")[0].started_at >= world.sim.runs("Sales")[0].ended_at
    assert len(world.load("DWH", "01:00", "01:10").at("02:00").sim.destinations.mails) == 2
    assert (world.state("Pack"), world.why("Pack")[:5], world.alerts) == ("fresh", "Sent ", [])


def test_a_backfill_needs_the_day_in_the_report_and_not_only_in_the_subject():
    days, mail = (date(2026, 2, 1), date(2026, 2, 2)), MAIL | {"subject": "Sales {{day}}"}
    with pytest.raises(UserError, match="nothing in the plan says how dates apply to 'Pack'"):
        morning(mail=mail).app.backfills.start("Pack", *days, by="ana")

    world = morning(mail=mail, parameters={"date": "{{day}}"})
    assert world.app.backfills.start("Pack", *days, by="ana").batches == 2


@pytest.mark.parametrize("glitch", ["lost_reply", "error_after"])
def test_a_mail_in_doubt_is_not_sent_again(glitch):
    world = morning()
    world.sim.inject(glitch, path="sendMail")
    assert len(three_loads(world)) == 1
    assert "may have been sent" in world.why("Pack")
    assert ("refresh_failed", "Pack") in world.alerts
    assert len(world.load("DWH", "01:00", "01:10").at("02:00").sim.destinations.mails) == 2


def test_a_mail_whose_instance_dies_is_not_sent_again(monkeypatch):
    world, send = morning(), Mailer.send

    def die(self, mail):
        send(self, mail)
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Mailer, "send", die)
        world.load("DWH", "00:10", "00:20").at("00:50")
    assert len(three_loads(world.restart())) == 1
    assert "may have been sent" in world.why("Pack")


@pytest.mark.parametrize(("glitch", "path"), [("no_connection", "sendMail"), ("lost_reply", "ExportTo")])
def test_what_surely_sent_nothing_is_tried_again(glitch, path):
    world = morning()
    world.sim.inject(glitch, path=path)
    assert (len(three_loads(world)), world.alerts) == (1, [])


def test_a_file_too_large_is_refused():
    world = morning(size=3_000_001)
    assert three_loads(world) == []
    assert "over 3 MB" in world.why("Pack")


def test_a_file_too_large_to_download_is_refused(monkeypatch):
    monkeypatch.setattr(http, "REPLY_BYTES_MAX", 100_000)
    world = morning(size=100_001)
    assert three_loads(world) == []
    assert "so it was not delivered" in world.why("Pack")


@pytest.mark.parametrize("key", ["code", "message"])
def test_a_services_own_words_cannot_make_a_file_too_large(key):
    world = morning()
    world.sim.inject(Response(503, {"error": {key: "ReplyTooLarge"}}), path="/file")
    assert (len(three_loads(world)), world.alerts) == (1, [])


def test_a_value_stays_text():
    texts = {"file": "{{who}}", "mail": MAIL | {"subject": "{{who}}"}}
    (mail,) = three_loads(morning(parameters={"who": "../a\r\nBcc: b"}, **texts))
    assert (mail.subject, list(mail.files)) == ("../a Bcc: b", ["_a Bcc_ b.pdf"])


def test_a_file_reaches_real_blob_storage(azurite_server, azurite, clock):
    parts = dict(part.split("=", 1) for part in azurite.split(";"))
    log = Path(azurite_server._folder.name, "output.log").read_text()
    host = re.search(r"Blob service is successfully listening at (\S+)", log)[1]
    sas = {"sp": "rwc", "ss": "b", "srt": "co", "se": "2999-01-01T00:00:00Z", "sv": "2019-12-12"}
    signed = f"{parts['AccountName']}\nrwc\nb\nco\n\n{sas['se']}\n\n\n{sas['sv']}\n"
    digest = hmac.digest(base64.b64decode(parts["AccountKey"]), signed.encode(), "sha256")
    url, query = f"{host}/{parts['AccountName']}/packs", urlencode(sas | {"sig": base64.b64encode(digest)})
    context = Context({"ORCHESTRATOR_SECRET_PACKS": f"{url}?{query}"}, clock)
    with httpx.Client(trust_env=False) as client:
        client.put(f"{url}?restype=container&{query}").raise_for_status()
        Container(context, "ORCHESTRATOR_SECRET_PACKS", 10).send(File("2026/Año #1.pdf", "text/x", b"%PDF"))
        assert client.get(f"{url}/2026/A%C3%B1o%20%231.pdf?{query}").content == b"%PDF"
